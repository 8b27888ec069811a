#include "ops/cross_entropy.h"

#include <ATen/TensorOperators.h>

#include "ops/paths.h"

namespace rtrain::ops {

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& targets, double smoothing) {
  const at::Tensor log_probs = widened(logits).log_softmax(1);
  const at::Tensor of_targets = log_probs.gather(1, targets.to(at::kLong).unsqueeze(1)).sum();
  if (smoothing == 0 || logits.size(1) == 1) {
    return -of_targets;
  }
  const double other = smoothing / static_cast<double>(logits.size(1) - 1);
  return of_targets * (other + smoothing - 1) - log_probs.sum() * other;
}

at::Tensor linear_cross_entropy(const at::Tensor& x, const Projection& output, const at::Tensor& targets,
                                double smoothing) {
  return cross_entropy(linear(x, output), targets, smoothing);
}

}  // namespace rtrain::ops
