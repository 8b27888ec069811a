#pragma once

#include "graph/node.h"

namespace rtrain {

// It may be called again in the backward pass, so it must capture by value.
using Layer = std::function<Outputs(const Inputs& inputs, Context& context)>;

// layer(inputs, context). If the context recomputes layers, only the inputs are kept for the backward pass, which runs
// the layer again with the same random numbers.
Outputs run_layer(const Layer& layer, const Inputs& inputs, Context& context);

}  // namespace rtrain
