#pragma once

#include "search/ctc_frame_search.h"
#include "search/lexicon.h"

namespace rtrain {

// The names of the parts of the score that follow that of CTC.
std::vector<std::string> word_score_parts(const WordOptions& words);

// CTC prefix search along a lexicon's tree, frame by frame. The list is sorted, and has each sequence of words once.
NBestList word_search(const FrameScores& scores, const Lexicon& lexicon, const WordOptions& words,
                      const FrameBeamOptions& beam);

}  // namespace rtrain
