#include "ops/joint.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/List.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <limits>

#include "kernels/cpu/transducer.h"
#include "ops/differentiable.h"
#include "ops/labels.h"
#include "ops/paths.h"
#include "ops/product.h"
#include "ops/run_task.h"
#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

// For some pairs, all int64: the rows of the two inputs, and the next label.
struct JointPairs {
  at::Tensor frame_rows, history_rows, labels;

  int64_t size() const { return labels.size(0); }
  JointPairs at(const at::Tensor& index) const {
    return {frame_rows.index_select(0, index), history_rows.index_select(0, index), labels.index_select(0, index)};
  }
  JointPairs slice(int64_t begin, int64_t end) const {
    return {frame_rows.slice(0, begin, end), history_rows.slice(0, begin, end), labels.slice(0, begin, end)};
  }
};

// The next label for each row of the history. After the last it is the blank, whose arc leads nowhere.
Sequences next_labels(const JointInputs& inputs, const Layout& targets, int64_t classes) {
  Lengths lengths = targets.lengths();
  for (int64_t& length : lengths) {
    ++length;
  }
  const at::Tensor labels = labels_without_blank(inputs.labels, classes, inputs.blank);
  const at::Tensor rows = at::arange(targets.rows(), labels.options()) + targets.sequence_of_row();
  return {labels.new_full({targets.rows() + targets.size()}, inputs.blank).index_copy_(0, rows, labels),
          targets.with_lengths(std::move(lengths))};
}

JointPairs pairs_of(const Bands& bands, const Sequences& next) {
  const at::Tensor history_rows =
      next.layout->offsets_on_device().index_select(0, bands.pairs->sequence_of_row()) + bands.positions();
  return {bands.frame_rows(), history_rows, next.values.index_select(0, history_rows)};
}

// On a GPU index_add_ would use atomics, whose order varies.
void add_to_rows(const at::Tensor& sums, const at::Tensor& rows, const at::Tensor& terms) {
  if (sums.is_cpu()) {
    sums.index_add_(0, rows, terms);
  } else {
    sums.index_put_(c10::List<std::optional<at::Tensor>>({rows}), terms, /*accumulate=*/true);
  }
}

// All of joint_scores but its tensors, so that the backward pass can keep it.
class JointPass {
 public:
  JointPass(Activation activation, int64_t blank, bool has_kernels)
      : activation_(activation), blank_(blank), has_kernels_(has_kernels) {}

  // `inputs` are the acoustic side, the history, the weight and the bias.
  ForwardResult forward(const Tensors& inputs, const JointPairs& pairs) const {
    const auto& [acoustic, history, weight, bias] = unpack<4>(inputs);
    const at::Tensor scores = weight.new_empty({pairs.size(), 2}, at::kFloat);
    const at::Tensor normalizers = scores.new_empty({pairs.size()});
    for_chunks(pairs, weight, [&](const JointPairs& chunk, int64_t first) {
      const at::Tensor hidden = activate(joined(acoustic, history, chunk), activation_);
      write_scores(product(hidden, weight, bias), chunk.labels, scores.narrow(0, first, chunk.size()),
                   normalizers.narrow(0, first, chunk.size()));
    });
    Tensors saved = inputs;
    append(saved, {pairs.frame_rows, pairs.history_rows, pairs.labels, normalizers});
    return {scores, saved, std::bind_front(&JointPass::backward, *this)};
  }

 private:
  Tensors backward(const at::Tensor& all_gradients, const Tensors& saved) const {
    const auto& [acoustic, history, weight, bias, frame_rows, history_rows, labels, all_normalizers] = unpack<8>(saved);
    const at::Tensor used = pairs_that_count(all_gradients);
    const at::Tensor gradients = all_gradients.index_select(0, used);
    const at::Tensor normalizers = all_normalizers.index_select(0, used);
    Tensors sums;
    for (const at::Tensor& input : {acoustic, history, weight, bias}) {
      sums.push_back(input.defined() ? input.new_zeros(input.sizes(), at::kFloat) : input);
    }
    for_chunks(JointPairs{frame_rows, history_rows, labels}.at(used), weight,
               [&](const JointPairs& chunk, int64_t first) {
                 const at::Tensor x = joined(acoustic, history, chunk).requires_grad_();
                 const at::Tensor hidden = with_gradient_of(x);
                 const at::Tensor logits = product(hidden.detach(), weight, bias);
                 replace_by_gradient(logits, chunk.labels, normalizers.narrow(0, first, chunk.size()),
                                     gradients.narrow(0, first, chunk.size()));
                 hidden.backward(product(logits, weight.t()));
                 const at::Tensor of_x = x.grad().to(at::kFloat);
                 add_to_rows(sums[0], chunk.frame_rows, of_x);
                 add_to_rows(sums[1], chunk.history_rows, of_x);
                 add_product(sums[2], hidden.detach().t(), logits);
                 if (bias.defined()) {
                   sums[3].add_(logits.sum(0, /*keepdim=*/false, at::kFloat));
                 }
               });
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i] = sums[i].defined() ? sums[i].to(saved[i].scalar_type()) : sums[i];
    }
    return sums;
  }

  at::Tensor with_gradient_of(const at::Tensor& x) const {
    const at::AutoGradMode with_gradients(true);
    return activate(x, activation_);
  }

  // Hardly any path goes through most pairs. The CPU leaves out those whose gradient is lost in the rounding of the
  // largest; a GPU would have to wait for their number.
  at::Tensor pairs_that_count(const at::Tensor& gradients) const {
    if (!gradients.is_cpu() || !has_kernels_) {
      return at::arange(gradients.size(0), gradients.options().dtype(at::kLong));
    }
    const at::Tensor sizes = gradients.abs().sum(1);
    return (sizes < sizes.max() * std::numeric_limits<float>::epsilon()).logical_not().nonzero().squeeze(1);
  }

  // On the CPU a chunk's logits should stay in the cache, and on a GPU take at most 256 MiB.
  template <typename Body>
  static void for_chunks(const JointPairs& pairs, const at::Tensor& weight, const Body& body) {
    const int64_t numbers = weight.is_cpu() ? 1 << 21 : (1 << 28) / weight.element_size();
    const int64_t size = std::max<int64_t>(numbers / std::max(weight.size(0), weight.size(1)), 256);
    for (int64_t first = 0; first < pairs.size(); first += size) {
      body(pairs.slice(first, first + size), first);
    }
  }

  static at::Tensor joined(const at::Tensor& acoustic, const at::Tensor& history, const JointPairs& pairs) {
    return acoustic.index_select(0, pairs.frame_rows).add_(history.index_select(0, pairs.history_rows));
  }

  at::Tensor both_classes(const at::Tensor& labels) const {
    return at::stack({labels.new_full(labels.sizes(), blank_), labels}, 1);
  }

  void write_scores(const at::Tensor& logits, const at::Tensor& labels, const at::Tensor& scores,
                    const at::Tensor& normalizers) const {
    if (has_kernels_) {
      run_task(kernels::PairScoresTask{matrix_of(logits), labels.const_data_ptr<int64_t>(), blank_, floats_of(scores),
                                       floats_of(normalizers)},
               logits.device());
      return;
    }
    const at::Tensor wide = at_least_float32(logits);
    normalizers.copy_(wide.logsumexp(1));
    scores.copy_(wide.gather(1, both_classes(labels)) - normalizers.unsqueeze(1));
  }

  void replace_by_gradient(const at::Tensor& logits, const at::Tensor& labels, const at::Tensor& normalizers,
                           const at::Tensor& gradients) const {
    if (has_kernels_) {
      run_task(kernels::PairGradientTask{matrix_of(logits), labels.const_data_ptr<int64_t>(), blank_,
                                         floats_of(normalizers), floats_of(gradients)},
               logits.device());
      return;
    }
    const at::Tensor probabilities = (at_least_float32(logits) - normalizers.unsqueeze(1)).exp();
    logits.copy_(
        (probabilities * -gradients.sum(1, /*keepdim=*/true)).scatter_add_(1, both_classes(labels), gradients));
  }

  Activation activation_;
  int64_t blank_;
  bool has_kernels_;
};

Tensors joint_trial(const at::TensorOptions& options) {
  const at::Device device = options.device();
  const Bands bands = Bands::whole(Layout::make({3, 2}, device), Layout::make({2, 0}, device), false);
  const Tensors inputs{trial_input({5, 8}, options, 1).requires_grad_(),
                       trial_input({4, 8}, options, 2).requires_grad_(),
                       trial_input({8, 43}, options, 3).requires_grad_()};
  const JointInputs sides{inputs[0], inputs[1], to_device({7, 41}, device), 42};
  return with_gradients(joint_scores(sides, Activation::tanh, inputs[2], {}, bands), inputs);
}

const CudaPath kJointPath("joint", &joint_trial);

}  // namespace

at::Tensor joint_scores(const JointInputs& inputs, Activation activation, const at::Tensor& weight,
                        const at::Tensor& bias, const Bands& bands) {
  // The self-check waits for the device, so it comes before the assertion about the labels.
  const JointPass pass(activation, inputs.blank, kJointPath.takes(inputs.acoustic) || takes_fast_path(inputs.acoustic));
  const JointPairs pairs = pairs_of(bands, next_labels(inputs, *bands.targets, weight.size(1)));
  const Tensors tensors{inputs.acoustic, inputs.history, weight, bias};
  return differentiable(tensors, [&] { return pass.forward(tensors, pairs); });
}

at::Tensor additive_scores(const JointInputs& inputs, const Bands& bands) {
  // Each factor keeps at least this log share of its largest class, so that no product is 0 or denormal.
  constexpr double kLeastLogShare = -40;
  const auto relative = [](const at::Tensor& logits, const Layout& layout) {
    const at::Tensor wide = at_least_float32(logits);
    return layout.padded((wide - wide.detach().amax(1, /*keepdim=*/true)).clamp_min(kLeastLogShare));
  };
  const Sequences next = next_labels(inputs, *bands.targets, inputs.acoustic.size(1));
  const at::Tensor acoustic = relative(inputs.acoustic, *bands.frames);
  const at::Tensor history = relative(inputs.history, *next.layout);
  const at::Tensor labels = next.layout->padded(next.values);

  // These are [sequences, frames, positions].
  const at::Tensor normalizers = acoustic.exp().bmm(history.exp().transpose(1, 2)).log();
  const at::Tensor blank = acoustic.narrow(2, inputs.blank, 1) + history.select(2, inputs.blank).unsqueeze(1);
  const at::Tensor label = acoustic.gather(2, labels.unsqueeze(1).expand_as(normalizers)) +
                           history.gather(2, labels.unsqueeze(2)).transpose(1, 2);
  const at::Tensor places =
      bands.frames->padded_places().index_select(0, bands.frame_rows()) * normalizers.size(2) + bands.positions();
  return at::stack({blank - normalizers, label - normalizers}, 3).flatten(0, 2).index_select(0, places);
}

}  // namespace rtrain::ops
