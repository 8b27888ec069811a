#include "ops/cross_entropy.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>

#include "kernels/cpu/cross_entropy.h"
#include "kernels/cpu/rows.h"
#include "ops/differentiable.h"
#include "ops/labels.h"
#include "ops/paths.h"
#include "ops/product.h"

namespace rtrain::ops {
namespace {

kernels::LabelWeights label_weights(double smoothing, int64_t classes) {
  if (classes == 1) {
    return {1, 0};
  }
  return {static_cast<float>(1 - smoothing), static_cast<float>(smoothing / static_cast<double>(classes - 1))};
}

at::Tensor checked_targets(const at::Tensor& targets, int64_t rows, int64_t classes) {
  TORCH_CHECK(targets.numel() == rows, "cross entropy got ", targets.numel(), " targets for ", rows, " frames");
  return checked_labels(targets, classes);
}

at::Tensor plain_loss(const at::Tensor& log_probs, const at::Tensor& targets, kernels::LabelWeights weights) {
  const at::Tensor loss = log_probs.gather(1, targets.unsqueeze(1)).sum() * (weights.other - weights.target);
  return weights.other == 0 ? loss : loss - log_probs.sum() * weights.other;
}

// The loss without autograd. Its gradient is written too, unless that is undefined; it may replace the logits.
at::Tensor loss_and_gradient(const at::Tensor& logits, const at::Tensor& targets, kernels::LabelWeights weights,
                             const at::Tensor& gradient) {
  if (takes_fast_path(logits)) {
    return at::scalar_tensor(
        kernels::cross_entropy(matrix_of(logits), targets.const_data_ptr<int64_t>(), weights, matrix_of(gradient)),
        at::kFloat);
  }
  const at::Tensor log_probs = at_least_float32(logits).log_softmax(1);
  at::Tensor loss = plain_loss(log_probs, targets, weights);
  if (gradient.defined()) {
    const at::Tensor extra = log_probs.new_full({targets.size(0), 1}, weights.other - weights.target);
    gradient.copy_(log_probs.exp_().sub_(weights.other).scatter_add_(1, targets.unsqueeze(1), extra));
  }
  return loss;
}

// The gradients were found together with the loss, and need only its weight in the objective.
Tensors scale_gradients(const at::Tensor& weight, const Tensors& saved) {
  Tensors gradients(saved.size());
  std::ranges::transform(saved, gradients.begin(), [&](const at::Tensor& x) { return x.defined() ? x * weight : x; });
  return gradients;
}

// Each chunk reads the whole weight three times, so it should not be small; on the CPU it should stay in the cache.
int64_t rows_per_chunk(const at::Tensor& x, int64_t classes) {
  const int64_t logits = x.is_cpu() ? 1 << 22 : 1 << 26;
  const int64_t chunks = 1 + (x.size(0) - 1) / std::max<int64_t>(logits / classes, 256);
  return 1 + (x.size(0) - 1) / chunks;
}

// The gradients of the output layer, gathered chunk by chunk. The sums over chunks are at least float32.
class OutputGradients {
 public:
  OutputGradients(const at::Tensor& x, const Projection& output) : output_(output) {
    const at::ScalarType sum_type = c10::promoteTypes(x.scalar_type(), at::kFloat);
    if (needs_gradient({x})) {
      x_ = x.new_empty(x.sizes());
      matrix_ = output.matrix(x.scalar_type());
    }
    if (needs_gradient({output.weight})) {
      weight_ = x.new_empty(output.weight.sizes(), sum_type);
    }
    if (needs_gradient({output.bias})) {
      bias_ = x.new_zeros(output.bias.sizes(), sum_type);
    }
  }

  bool wanted() const { return x_.defined() || weight_.defined() || bias_.defined(); }
  Tensors all() const { return {x_, weight_, bias_}; }

  void add(int64_t first_row, const at::Tensor& x, const at::Tensor& gradient) const {
    if (x_.defined()) {
      write_product(x_.narrow(0, first_row, x.size(0)), gradient, matrix_.t());
    }
    if (weight_.defined()) {
      const auto [left, right] = output_.transposed ? std::pair(gradient.t(), x) : std::pair(x.t(), gradient);
      first_row == 0 ? write_product(weight_, left, right) : add_product(weight_, left, right);
    }
    if (bias_.defined()) {
      bias_.add_(takes_fast_path(gradient) ? gradient_like(bias_, kernels::sum_masked_rows(matrix_of(gradient), {}, {}))
                                           : gradient.sum(0, false, bias_.scalar_type()));
    }
  }

 private:
  const Projection& output_;
  at::Tensor matrix_;
  at::Tensor x_;
  at::Tensor weight_;
  at::Tensor bias_;
};

}  // namespace

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& targets, double smoothing) {
  const at::Tensor labels = checked_targets(targets, logits.size(0), logits.size(1));
  const kernels::LabelWeights weights = label_weights(smoothing, logits.size(1));
  if (!takes_fast_path(logits)) {
    return plain_loss(at_least_float32(logits).log_softmax(1), labels, weights);
  }
  const at::Tensor gradient = needs_gradient({logits}) ? logits.new_empty(logits.sizes()) : at::Tensor();
  return differentiable({logits}, [&]() -> ForwardResult {
    return {loss_and_gradient(logits.contiguous(), labels, weights, gradient), {gradient}, scale_gradients};
  });
}

at::Tensor linear_cross_entropy(const at::Tensor& x, const Projection& output, const at::Tensor& targets,
                                double smoothing) {
  // The gradients are found here before the loss scale is known, and float16 would lose the small ones.
  if (plain_paths_wanted() || x.numel() == 0 || x.scalar_type() == at::kHalf || output.low_rank) {
    return cross_entropy(linear(x, output), targets, smoothing);
  }
  const int64_t classes = output.out_size();
  const at::Tensor labels = checked_targets(targets, x.size(0), classes);
  const OutputGradients gradients(x, output);
  return differentiable({x, output.weight, output.bias}, [&]() -> ForwardResult {
    const int64_t chunk_size = rows_per_chunk(x, classes);
    at::Tensor total;
    for (int64_t first = 0; first < x.size(0); first += chunk_size) {
      const int64_t rows = std::min(chunk_size, x.size(0) - first);
      const at::Tensor chunk = x.narrow(0, first, rows);
      const at::Tensor logits = linear(chunk, output);
      const at::Tensor loss =
          loss_and_gradient(logits, labels.narrow(0, first, rows), label_weights(smoothing, classes),
                            gradients.wanted() ? logits : at::Tensor());
      total = first == 0 ? loss : total + loss;
      gradients.add(first, chunk, logits);
    }
    return {total, gradients.all(), scale_gradients};
  });
}

}  // namespace rtrain::ops
