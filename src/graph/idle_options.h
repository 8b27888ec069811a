#pragma once

#include "config/options.h"
#include "graph/graph.h"

namespace rtrain {

// Warns of the options that every node or loss has, where they have no effect, and of augmentation that nothing reads.
void warn_of_idle_options(const Graph& graph, const Options& root);

}  // namespace rtrain
