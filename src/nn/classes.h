#pragma once

#include "graph/node.h"

namespace rtrain {

// Adds every layer, encoder, decoder and loss.
void register_nn_classes(Registry& registry);

}  // namespace rtrain
