#pragma once

#include <string>
#include <vector>

#include "graph/node.h"
#include "search/hypotheses.h"

// What the source files of the search nodes share.
namespace rtrain {

// A search's outputs: its labels, one sequence for each hypothesis; `score`; and, if the score has parts, `scores` with
// all of them and `scores.PART` with each. Reads the option `vocab_of`.
void declare_search_outputs(NodeBuilder& build, int64_t classes, const std::vector<std::string>& parts);
// `sources` has one sequence for each list.
Outputs search_outputs(const std::vector<NBestList>& lists, size_t parts, const LayoutPtr& sources);

// Each sequence's labels, on the host.
std::vector<std::vector<int32_t>> read_labels(const Sequences& labels);

void register_beam_search_classes(Registry& registry);
void register_prior_classes(Registry& registry);
void register_rerank_classes(Registry& registry);
void register_rescoring_classes(Registry& registry);
void register_sampling_classes(Registry& registry);

}  // namespace rtrain
