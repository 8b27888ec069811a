#pragma once

#include <ATen/core/Tensor.h>

#include "ops/layout.h"
#include "ops/spread.h"

// Pooling without dilation. Padding never wins a maximum.
namespace rtrain::ops {

// Over the time axis of [rows, ...].
Sequences max_pool(const Sequences& x, const Window& window);
// A window is divided by the number of its real frames, except that with Padding::same an even one is divided by its
// size.
Sequences average_pool(const Sequences& x, const Window& window);

// Over the features of [rows, features, channels].
at::Tensor max_pool_features(const at::Tensor& x, const Window& window);

}  // namespace rtrain::ops
