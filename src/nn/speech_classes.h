#pragma once

#include "graph/node.h"

namespace rtrain {

// Adds convolution, pooling, batch norm, audio features, the Conformer and the CTC loss.
void register_speech_classes(NodeRegistry& registry);

}  // namespace rtrain
