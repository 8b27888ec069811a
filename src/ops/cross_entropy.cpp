#include "ops/cross_entropy.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "kernels/cpu/cross_entropy.h"
#include "kernels/tiles.h"
#include "ops/branch.h"
#include "ops/differentiable.h"
#include "ops/labels.h"
#include "ops/paths.h"
#include "ops/product.h"
#include "ops/run_task.h"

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

at::Tensor plain_cross_entropy(const at::Tensor& logits, const at::Tensor& targets, kernels::LabelWeights weights) {
  const at::Tensor log_probs = at_least_float32(logits).log_softmax(1);
  const at::Tensor loss = log_probs.gather(1, targets.unsqueeze(1)).sum() * (weights.other - weights.target);
  return weights.other == 0 ? loss : loss - log_probs.sum() * weights.other;
}

// The loss without autograd. The gradient, which may replace the logits, and the statistics are written unless they
// are undefined.
at::Tensor loss_and_gradient(const at::Tensor& logits, const at::Tensor& targets, kernels::LabelWeights weights,
                             const at::Tensor& gradient, const at::Tensor& statistics = {}) {
  at::Tensor loss = logits.new_empty({}, at::kFloat);
  const at::Tensor of_rows = logits.is_cpu() ? at::Tensor() : loss.new_empty({logits.size(0)});
  run_task(kernels::CrossEntropyTask{matrix_of(logits),
                                     targets.const_data_ptr<int64_t>(),
                                     weights,
                                     matrix_of(gradient),
                                     {floats_of(loss), floats_of(of_rows)},
                                     floats_of(statistics)},
           logits.device());
  return loss;
}

// A GPU finds the gradient in the backward pass, where its weight is known. That saves a pass, and float16 needs the
// loss scale before it rounds.
at::Tensor cuda_cross_entropy(const at::Tensor& logits, const at::Tensor& targets, kernels::LabelWeights weights) {
  const auto backward = [weights](const at::Tensor& loss_gradient, const Tensors& saved) -> Tensors {
    const auto& [logits, targets, statistics] = unpack<3>(saved);
    const at::Tensor gradient = logits.new_empty(logits.sizes());
    const kernels::CrossEntropyTask forward{
        matrix_of(logits), targets.const_data_ptr<int64_t>(), weights, matrix_of(gradient), {}, floats_of(statistics)};
    launch(kernels::CrossEntropyBackwardTask{forward, floats_of(loss_gradient)}, logits.device());
    return {gradient};
  };
  return differentiable({logits}, [&]() -> ForwardResult {
    const at::Tensor statistics = logits.new_empty({logits.size(0), 2}, at::kFloat);
    return {loss_and_gradient(logits, targets, weights, {}, statistics), {logits, targets, statistics}, backward};
  });
}

// The gradients were found together with the loss, and need only its weight in the objective.
Tensors scale_gradients(const at::Tensor& weight, const Tensors& saved) {
  Tensors gradients(saved.size());
  std::ranges::transform(saved, gradients.begin(), [&](const at::Tensor& x) { return x.defined() ? x * weight : x; });
  return gradients;
}

// Each chunk reads the whole weight three times and adds to its gradient, so it should not be small. On the CPU it
// should stay in the cache, and on a GPU take at most 512 MiB.
int64_t rows_per_chunk(const at::Tensor& x, int64_t classes) {
  const int64_t logits = x.is_cpu() ? 1 << 22 : (1 << 29) / x.element_size();
  const int64_t chunks = 1 + (x.size(0) - 1) / std::max<int64_t>(logits / classes, 256);
  return 1 + (x.size(0) - 1) / chunks;
}

// cuBLAS has its fastest kernels only for rows that start at multiples of 16 bytes, so a GPU leaves gaps between the
// rows. With a bias it needs them contiguous.
at::Tensor chunk_logits(const at::Tensor& x, const Projection& output) {
  if (x.is_cpu() || output.packed || output.bias.defined()) {
    return linear(x, output);
  }
  const int64_t classes = output.out_size();
  at::Tensor logits =
      x.new_empty({x.size(0), kernels::divide_up(classes, kernels::kPack) * kernels::kPack}).narrow(1, 0, classes);
  write_product(logits, x, output.matrix(x.scalar_type()));
  return logits;
}

// The gradients of the output layer, gathered chunk by chunk. The sums over chunks are float32.
class OutputGradients {
 public:
  OutputGradients(const at::Tensor& x, const Projection& output) : output_(output) {
    if (needs_gradient({x})) {
      x_ = x.new_empty(x.sizes());
      matrix_ = output.matrix(x.scalar_type());
    }
    if (needs_gradient({output.trained_weight()})) {
      weight_ = x.new_empty(output.weight.sizes(), at::kFloat);
    }
    if (needs_gradient({output.bias})) {
      bias_ = x.new_zeros(output.bias.sizes(), at::kFloat);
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
      bias_.add_(bias_gradient(gradient, bias_));
    }
  }

 private:
  const Projection& output_;
  at::Tensor matrix_;
  at::Tensor x_;
  at::Tensor weight_;
  at::Tensor bias_;
};

// Sums loss(logits, labels, gradient) over chunks of x, which has `passes` rows in a row for each label.
template <typename Loss>
at::Tensor output_layer_loss(const at::Tensor& x, int64_t passes, const Projection& output, const at::Tensor& targets,
                             const Loss& loss) {
  const at::Tensor labels = checked_targets(targets, x.size(0) / passes, output.out_size());
  const OutputGradients gradients(x, output);
  return differentiable({x, output.trained_weight(), output.bias}, [&]() -> ForwardResult {
    const int64_t chunk_size = rows_per_chunk(x, output.out_size());
    const int64_t step = kernels::divide_up(chunk_size, passes) * passes;
    at::Tensor total;
    for (int64_t first = 0; first < x.size(0); first += step) {
      const int64_t rows = std::min(step, x.size(0) - first);
      const at::Tensor chunk = x.narrow(0, first, rows);
      const at::Tensor logits = chunk_logits(chunk, output);
      const at::Tensor sum =
          loss(logits, labels.narrow(0, first / passes, rows / passes), gradients.wanted() ? logits : at::Tensor());
      total = first == 0 ? sum : total + sum;
      gradients.add(first, chunk, logits);
    }
    return {total, gradients.all(), scale_gradients};
  });
}

// From logits, in rows of two warps that start at odd addresses, and from an output layer with and without a bias.
Tensors cross_entropy_trial(const at::TensorOptions& options) {
  const auto input = [&](at::IntArrayRef sizes, const at::TensorOptions& its_options, uint64_t seed) {
    return (trial_input(sizes, its_options, seed) * 2).requires_grad_();
  };
  const at::Tensor targets = at::arange(1, 15, 3, options.dtype(at::kLong));
  const at::Tensor logits = input({5, 1101}, options, 1);
  // The target's gradient would hide those of the other labels, and these would be too small to count.
  Tensors all = with_gradients(cross_entropy(logits, targets, 0.999) * 1000, {logits});
  const at::Tensor x = (trial_input({5, 8}, options, 2) * 0.25).requires_grad_();
  const at::Tensor weight = input({19, 8}, options.dtype(at::kFloat), 3);
  for (const at::Tensor& bias : {at::Tensor(), input({19}, options.dtype(at::kFloat), 4)}) {
    Projection output = Projection::from_float32(weight, x.scalar_type());
    output.bias = bias;
    output.transposed = true;
    append(all,
           with_gradients(linear_cross_entropy(x, output, targets, 0.25) * 10, {x, weight, bias.defined() ? bias : x}));
  }
  return all;
}

const CudaPath kCrossEntropyPath("cross_entropy", &cross_entropy_trial);

}  // namespace

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& targets, double smoothing) {
  const at::Tensor labels = checked_targets(targets, logits.size(0), logits.size(1));
  const kernels::LabelWeights weights = label_weights(smoothing, logits.size(1));
  if (kCrossEntropyPath.takes(logits)) {
    return cuda_cross_entropy(logits.contiguous(), labels, weights);
  }
  if (!takes_fast_path(logits)) {
    return plain_cross_entropy(logits, labels, weights);
  }
  const at::Tensor gradient = needs_gradient({logits}) ? logits.new_empty(logits.sizes()) : at::Tensor();
  return differentiable({logits}, [&]() -> ForwardResult {
    return {loss_and_gradient(logits.contiguous(), labels, weights, gradient), {gradient}, scale_gradients};
  });
}

at::Tensor linear_cross_entropy(const at::Tensor& x, const Projection& output, const at::Tensor& targets,
                                double smoothing) {
  // The gradients are found here before the loss scale is known, and float16 would lose the small ones.
  if (x.scalar_type() == at::kHalf || output.low_rank || !(takes_fast_path(x) || kCrossEntropyPath.takes(x))) {
    return cross_entropy(linear(x, output), targets, smoothing);
  }
  const kernels::LabelWeights weights = label_weights(smoothing, output.out_size());
  return output_layer_loss(x, 1, output, targets,
                           [&](const at::Tensor& logits, const at::Tensor& labels, const at::Tensor& gradient) {
                             return loss_and_gradient(logits, labels, weights, gradient);
                           });
}

at::Tensor consistent_cross_entropy(const at::Tensor& first, const at::Tensor& second, const at::Tensor& targets,
                                    double smoothing, double consistency) {
  const at::Tensor log_p = at_least_float32(first).log_softmax(1);
  const at::Tensor log_q = at_least_float32(second).log_softmax(1);
  const at::Tensor divergences = ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum();
  return (cross_entropy(first, targets, smoothing) + cross_entropy(second, targets, smoothing) +
          (divergences - divergences.detach()) * consistency) /
         2;
}

at::Tensor consistent_linear_cross_entropy(const at::Tensor& first, const at::Tensor& second, const Projection& output,
                                           const at::Tensor& targets, double smoothing, double consistency) {
  if (output.low_rank || !takes_fast_path(first)) {
    return consistent_cross_entropy(linear(first, output), linear(second, output), targets, smoothing, consistency);
  }
  const kernels::LabelWeights weights = label_weights(smoothing, output.out_size());
  return output_layer_loss(
      at::stack({first, second}, 1).flatten(0, 1), 2, output, targets,
      [&](const at::Tensor& logits, const at::Tensor& labels, const at::Tensor& gradient) {
        at::Tensor loss = logits.new_empty({}, at::kFloat);
        kernels::run_on_pairs(
            {matrix_of(logits), labels.const_data_ptr<int64_t>(), weights, matrix_of(gradient), {floats_of(loss)}},
            static_cast<float>(consistency));
        return loss;
      });
}

}  // namespace rtrain::ops
