#pragma once

#include "graph/node.h"

namespace rtrain {

// Adds every search and the nodes for rescoring.
void register_search_classes(Registry& registry);

}  // namespace rtrain
