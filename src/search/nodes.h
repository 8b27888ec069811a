#pragma once

#include <string>
#include <vector>

#include "graph/node.h"
#include "search/hypotheses.h"
#include "search/scorer.h"

// What the source files of the search nodes share.
namespace rtrain {

// How many labels a search adds to a prompt at most, unless max_seq_len or an encoder says otherwise.
constexpr int64_t kDefaultMaxNewLabels = 100;

// A search's outputs: its labels, one sequence for each hypothesis; `score`; if the score has parts, `scores` with all
// of them and `scores.PART` with each; and the others that `search` says. Reads the option `vocab_of`.
void declare_search_outputs(NodeBuilder& build, int64_t classes, Spec::Search search);
// For a running search that has `frames` and `confidences`: whether anything reads them.
bool frames_are_read(const Context& context);
// Gives hypotheses, in the order of a search's outputs, what these two pairs of its outputs hold.
void read_spans(const Sequences& frames, const Sequences& confidences, NBestList& hypotheses);
void read_words(const Sequences& text, const Sequences& word_ends, NBestList& hypotheses);
// `sources` has one sequence for each list.
Outputs search_outputs(const std::vector<NBestList>& lists, const Spec::Search& search, const LayoutPtr& sources);
// Notes that the option `max_seq_len`, or its default, can cut a hypothesis before its end.
void note_length_limit(Spec::Search& search, const Options& options);

// Each sequence's labels, on the host.
LabelSequences read_labels(const Sequences& labels);

void register_beam_search(Registry& registry);
void register_ctc_align(Registry& registry);
void register_ctc_search(Registry& registry);
void register_choose_labels(Registry& registry);
void register_prior_classes(Registry& registry);
void register_rerank_classes(Registry& registry);
void register_rescoring_classes(Registry& registry);
void register_sampling_classes(Registry& registry);
void register_transducer_search(Registry& registry);

}  // namespace rtrain
