#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "base/value.h"
#include "config/options.h"

// What happens to gradients between the backward pass and the optimizer. Nothing here waits for the device, except to
// save. A list has an entry for each parameter, which is undefined if no gradient has reached it.
namespace rtrain {

// Adds `gradients` to `sums`. If it runs out of memory, `sums` is unchanged, so the batch can be tried again in parts.
void accumulate_gradients(std::vector<at::Tensor>& sums, std::vector<at::Tensor> gradients);

// The Euclidean norm of all of them together, as a float32 scalar on `device`.
at::Tensor gradient_norm(const std::vector<at::Tensor>& gradients, at::Device device);

// The top-level options gradient_clip and gradient_clip_global_norm. 0 turns either off.
struct GradientClipping {
  static GradientClipping read(const Options& root);

  // Takes gradients that are `scale` times the true ones, and their norm. Clips their values in place, and gives what
  // they must be divided by to remove the scale and to limit the norm.
  at::Tensor apply(const std::vector<at::Tensor>& gradients, const at::Tensor& norm, const at::Tensor& scale) const;

  double max_value = 0;
  double max_norm = 0;
};

// The factor on the loss that keeps float16 gradients from vanishing. It adapts as PyTorch's GradScaler does.
class LossScale {
 public:
  explicit LossScale(at::Device device);

  const at::Tensor& value() const { return scale_; }
  // Whether it is so small that an overflow must have another cause.
  at::Tensor is_exhausted() const;
  // Halves it after an update whose gradients overflowed, and doubles it after many that did not.
  void update(const at::Tensor& overflowed);

  Value save() const;
  void load(const Value& saved);

 private:
  at::Tensor scale_, steps_at_scale_;
};

}  // namespace rtrain
