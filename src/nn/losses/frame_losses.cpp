#include <ATen/TensorOperators.h>
#include <string>

#include "graph/logits.h"
#include "nn/class_groups.h"
#include "nn/nodes/operands.h"
#include "ops/cross_entropy.h"

namespace rtrain {
namespace {

// The host does not wait for a GPU, which itself fails at a position outside its sequence.
Sequences frames_at(const Sequences& x, const Sequences& positions) {
  require_same_sequences(*x.layout, *positions.layout);
  const at::Tensor& sequence = positions.layout->sequence_of_row();
  const at::Tensor is_outside =
      positions.values.lt(0).logical_or(positions.values.ge(x.layout->lengths_on_device().index_select(0, sequence)));
  if (is_outside.is_cpu() && is_outside.any().item<bool>()) {
    throw Error("`positions` names a frame outside its sequence");
  }
  const at::Tensor rows = x.layout->offsets_on_device().index_select(0, sequence) + positions.values;
  return positions.with_values(x.values.index_select(0, rows.masked_fill(is_outside, -1)));
}

// A loss that pairs `from` and `target` frame by frame.
class FrameLoss : public Loss {
 protected:
  explicit FrameLoss(const Options& options)
      : from_(options.get<std::string>("from")), target_(options.get<std::string>("target")) {}

  void add_logits_and_labels(const Options& options, NodeBuilder& build) const {
    const Spec logits = build.dense_input("from");
    const Spec labels = build.input("target");
    if (labels.kind != Spec::Kind::integer || !labels.frame_shape.empty()) {
      throw options.error("target", "'{}' is {}, but labels are needed", target_, labels.describe());
    }
    require_same_nesting(options.at("target"), labels, logits);
    if (labels.classes > logits.dim()) {
      throw options.error("from", "'{}' scores {} labels, but '{}' has {}; give it that size", from_, logits.dim(),
                          target_, *labels.classes);
    }
    if (const std::optional<Setting> setting = options.find("positions")) {
      const Spec positions = build.input(*setting);
      if (positions.kind != Spec::Kind::integer || !positions.frame_shape.empty()) {
        throw setting->error("this is {}, but whole numbers are needed", positions.describe());
      }
      require_same_nesting(*setting, positions, logits);
    }
  }

  // `sum` is not called without frames.
  template <typename Sum>
  LossValue over_frames(const Inputs& inputs, const Sum& sum) const {
    const auto [x, layout] = inputs.size() > 2 ? frames_at(inputs[0], inputs[2]) : inputs[0];
    require_same_lengths(*layout, inputs.size() > 2 ? "positions" : from_, *inputs[1].layout, target_);
    const int64_t frames = layout->rows();
    return {frames == 0 ? x.new_zeros({}, at::kFloat) : sum(x, inputs[1].values), frames};
  }

  std::string from_;
  std::string target_;
};

class CrossEntropy final : public FrameLoss, public LogitsConsumer<LossValue> {
 public:
  CrossEntropy(const Options& options, NodeBuilder& build)
      : FrameLoss(options), smoothing_(options.between("label_smoothing", 0, 1, 0)) {
    add_logits_and_labels(options, build);
  }

  LossValue forward(const Inputs& inputs, Context& /*context*/) const override {
    return over_frames(inputs, [&](const at::Tensor& logits, const at::Tensor& labels) {
      return ops::cross_entropy(logits, labels, smoothing_);
    });
  }

  LossValue forward_from_hidden(const Inputs& inputs, const OutputLayer& layer, Context& context) const override {
    return over_frames(inputs, [&](const at::Tensor& hidden, const at::Tensor& labels) {
      // The output layer takes the time, and only it can make a finite hidden state give inf or nan.
      return context.within(layer, [&] {
        return ops::linear_cross_entropy(hidden.to(context.compute_type), layer.projection(context), labels,
                                         smoothing_);
      });
    });
  }

 private:
  double smoothing_;
};

class FrameError final : public FrameLoss {
 public:
  FrameError(const Options& options, NodeBuilder& build) : FrameLoss(options) {
    add_logits_and_labels(options, build);
    build.count_as_error();
  }

  LossValue forward(const Inputs& inputs, Context& /*context*/) const override {
    return over_frames(inputs, [](const at::Tensor& logits, const at::Tensor& labels) {
      return logits.argmax(1).ne(labels).sum().to(at::kFloat);
    });
  }
};

class MeanSquaredError final : public FrameLoss {
 public:
  MeanSquaredError(const Options& options, NodeBuilder& build) : FrameLoss(options) {
    const Spec from = build.input("from");
    const Spec target = build.input("target");
    require_same_nesting(options.at("target"), target, from);
    features_ = element_count(from.frame_shape);
    if (from.kind != Spec::Kind::real || target.classes || element_count(target.frame_shape) != features_) {
      throw options.error("target", "'{}' is {} and '{}' is {}, but floats with the same features are needed", from_,
                          from.describe(), target_, target.describe());
    }
  }

  LossValue forward(const Inputs& inputs, Context& /*context*/) const override {
    return over_frames(inputs, [&](const at::Tensor& x, const at::Tensor& target) {
      return (x.to(at::kFloat).flatten() - target.to(at::kFloat).flatten()).square().sum() / features_;
    });
  }

 private:
  int64_t features_;
};

}  // namespace

void register_frame_losses(Registry& registry) {
  registry.add<LossClass>("cross_entropy", maker_of<CrossEntropy>());
  registry.add<LossClass>("frame_error", maker_of<FrameError>());
  registry.add<LossClass>("mse", maker_of<MeanSquaredError>());
}

}  // namespace rtrain
