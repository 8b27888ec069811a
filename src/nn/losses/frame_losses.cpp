#include <ATen/TensorOperators.h>
#include <string>

#include "graph/logits.h"
#include "nn/class_groups.h"
#include "ops/cross_entropy.h"

namespace rtrain {
namespace {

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
  }

  // `sum` is not called without frames.
  template <typename Sum>
  LossValue over_frames(const Inputs& inputs, const Sum& sum) const {
    require_same_lengths(*inputs[0].layout, from_, *inputs[1].layout, target_);
    const int64_t frames = inputs[0].layout->rows();
    const at::Tensor& x = inputs[0].values;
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
