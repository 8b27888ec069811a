#pragma once

#include <vector>

#include "search/frame_scores.h"
#include "search/prefixes.h"

namespace rtrain {

struct FrameBeamOptions {
  // The options beam_size, beam_threshold and weight.
  static FrameBeamOptions read(const Options& options, double default_threshold);

  int64_t size;
  // What scores so much less than the best is dropped.
  double threshold;
  // Of the search's own model.
  double weight;
};

// CTC prefix search, frame by frame (Hannun et al., 2014). It gives the last beam of each source, unsorted, as
// Prefixes::finished does; the score is the log-probability of the alignments that stayed in the beam.
std::vector<NBestList> ctc_frame_search(const std::vector<FrameScores>& sources, Prefixes& prefixes,
                                        const FrameBeamOptions& options);

}  // namespace rtrain
