#include <ATen/TensorOperators.h>
#include <ATen/ops/_assert_async.h>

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

  void add_logits_and_labels(const Options& options, NodeBuilder& build) {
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
      has_positions_ = true;
    }
  }

  // Those frames of `all` that the target has a partner for.
  at::Tensor paired_frames(const Sequences& all, const Inputs& inputs) const {
    const auto [x, layout] = has_positions_ ? frames_at(all, inputs[2]) : all;
    require_same_lengths(*layout, has_positions_ ? "positions" : from_, *inputs[1].layout, target_);
    return x;
  }

  // `sum` is not called without frames.
  template <typename Sum>
  LossValue over_frames(const Inputs& inputs, const Sum& sum) const {
    const at::Tensor x = paired_frames(inputs[0], inputs);
    const int64_t frames = x.size(0);
    return {frames == 0 ? x.new_zeros({}, at::kFloat) : sum(x, inputs[1].values), frames};
  }

  std::string from_;
  std::string target_;
  bool has_positions_ = false;
};

class CrossEntropy final : public FrameLoss, public LogitsConsumer<LossValue> {
 public:
  CrossEntropy(const Options& options, NodeBuilder& build)
      : FrameLoss(options),
        smoothing_(options.between("label_smoothing", 0, 1, 0)),
        consistency_(options.between("consistency", 0, 1000, 0)) {
    add_logits_and_labels(options, build);
  }

  bool compares_two_passes() const override { return consistency_ > 0; }

  LossValue forward(const Inputs& inputs, Context& context) const override {
    return over_frames(inputs, [&](const at::Tensor& logits, const at::Tensor& labels) {
      if (context.training && compares_two_passes()) {
        return ops::consistent_cross_entropy(logits, paired_frames(inputs.back(), inputs), labels, smoothing_,
                                             consistency_);
      }
      return ops::cross_entropy(logits, labels, smoothing_);
    });
  }

  LossValue forward_from_hidden(const Inputs& inputs, const OutputLayer& layer, Context& context) const override {
    return over_frames(inputs, [&](const at::Tensor& hidden, const at::Tensor& labels) {
      // The output layer takes the time, and only it can make a finite hidden state give inf or nan.
      return context.within(layer, [&] {
        const at::Tensor first = hidden.to(context.compute_type);
        if (context.training && compares_two_passes()) {
          const at::Tensor second = paired_frames(inputs.back(), inputs).to(context.compute_type);
          return ops::consistent_linear_cross_entropy(first, second, layer.projection(context), labels, smoothing_,
                                                      consistency_);
        }
        return ops::linear_cross_entropy(first, layer.projection(context), labels, smoothing_);
      });
    });
  }

 private:
  double smoothing_;
  double consistency_;
};

// The cross entropy with a distribution for each frame, or the Kullback-Leibler divergence from it, which is that less
// the target's own entropy.
class DistributionLoss final : public FrameLoss {
 public:
  DistributionLoss(const Options& options, NodeBuilder& build, bool is_divergence)
      : FrameLoss(options),
        is_divergence_(is_divergence),
        target_is_logits_(options.choice("target_type", {"probabilities", "logits"}, "probabilities") == "logits"),
        trains_target_(options.get("train_target", false)),
        temperature_(options.between("temperature", 1e-3, 1e3, 1)) {
    const Spec logits = build.dense_input("from");
    const Spec target = build.dense_input("target");
    require_same_nesting(options.at("target"), target, logits);
    if (target.dim() != logits.dim()) {
      throw options.error("target", "'{}' is {}, but '{}' scores {} labels", target_, target.describe(), from_,
                          logits.dim());
    }
    if (temperature_ != 1 && !target_is_logits_) {
      throw options.error("temperature", "divides the logits of both sides, so it needs `target_type: logits`");
    }
  }

  LossValue forward(const Inputs& inputs, Context& /*context*/) const override {
    return over_frames(inputs, [&](const at::Tensor& logits, const at::Tensor& given) {
      const at::Tensor target = (trains_target_ ? given : given.detach()).to(at::kFloat);
      const at::Tensor probs = target_is_logits_ ? (target / temperature_).softmax(1) : checked(target);
      at::Tensor terms = -(logits.to(at::kFloat) / temperature_).log_softmax(1);
      if (is_divergence_) {
        terms = terms + (target_is_logits_ ? (target / temperature_).log_softmax(1) : probs.clamp_min(1e-37).log());
      }
      // The factor keeps the gradient's size at any temperature (Hinton et al., 2015).
      return (probs * terms.masked_fill(probs == 0, 0)).sum() * (temperature_ * temperature_);
    });
  }

 private:
  at::Tensor checked(const at::Tensor& probs) const {
    // Rounding to 16 bits moves the sum by less.
    const at::Tensor is_wrong = ((probs.sum(1) - 1).abs() > 0.02).any() | (probs < 0).any();
    if (!probs.is_cpu()) {
      at::_assert_async(is_wrong.logical_not(), "a target is no distribution");
    } else if (is_wrong.item<bool>()) {
      throw Error("'{}' holds no probabilities that add up to 1; for logits, say `target_type: logits`", target_);
    }
    return probs;
  }

  bool is_divergence_;
  bool target_is_logits_;
  bool trains_target_;
  double temperature_;
};

std::unique_ptr<Loss> make_cross_entropy(const Options& options, NodeBuilder& build) {
  if (build.peek(options.at("target")).kind == Spec::Kind::real) {
    return std::make_unique<DistributionLoss>(options, build, /*is_divergence=*/false);
  }
  return std::make_unique<CrossEntropy>(options, build);
}

// Minimises the sum of a node's numbers, and counts its frames.
class ValueLoss final : public Loss {
 public:
  ValueLoss(const Options& options, NodeBuilder& build) {
    if (build.input("from").kind != Spec::Kind::real && !options.get("as_error", false)) {
      throw options.error("from",
                          "'{}' holds no floats, so it has no gradient; to only report it, say `as_error: true`",
                          options.get<std::string>("from"));
    }
  }

  LossValue forward(const Inputs& inputs, Context& /*context*/) const override {
    return {inputs[0].values.sum(at::kFloat), inputs[0].layout->rows()};
  }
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
  registry.add<LossClass>("cross_entropy", make_cross_entropy);
  registry.add<LossClass>("kl_divergence", maker_of<DistributionLoss>(true));
  registry.add<LossClass>("frame_error", maker_of<FrameError>());
  registry.add<LossClass>("mse", maker_of<MeanSquaredError>());
  registry.add<LossClass>("value", maker_of<ValueLoss>());
}

}  // namespace rtrain
