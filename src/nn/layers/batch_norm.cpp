#include "nn/layers/batch_norm.h"

#include <ATen/ops/cat.h>

#include "nn/class_groups.h"
#include "ops/batch_norm.h"

namespace rtrain {
namespace {

class BatchNormNode final : public FrameNode {
 public:
  BatchNormNode(const Options& options, NodeBuilder& build) {
    const Spec input = build.dense_input("from");
    norm_ = add_child("", std::make_unique<BatchNorm>(options, input.dim()));
    build.output(input.with_dim(input.dim()));
  }

  at::Tensor apply(const at::Tensor& frames, Context& context) const override {
    return norm_->forward(frames, /*then_swish=*/false, context);
  }

 private:
  const BatchNorm* norm_;
};

// Batch norm with each sequence as a batch of its own (Ulyanov et al., 2016).
class InstanceNorm final : public Node {
 public:
  InstanceNorm(const Options& options, NodeBuilder& build) : eps_(options.between("eps", 0, 1, 1e-5)) {
    const Spec input = build.dense_sequence_input("from");
    if (options.get("affine", true)) {
      scale_ = add_parameter("scale", {input.dim()}, init::ones());
      bias_ = add_parameter("bias", {input.dim()}, init::zeros());
    }
    build.output(input);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    std::vector<at::Tensor> sequences = inputs[0].values.split_with_sizes(inputs[0].layout->lengths());
    for (at::Tensor& x : sequences) {
      if (x.size(0) > 0) {
        x = ops::batch_norm(x, {.moments = ops::batch_moments(x),
                                .from_batch = true,
                                .gamma = scale_ != nullptr ? scale_->value : at::Tensor(),
                                .beta = bias_ != nullptr ? bias_->value : at::Tensor(),
                                .eps = eps_});
      }
    }
    return {inputs[0].with_values(at::cat(sequences))};
  }

 private:
  double eps_;
  const Parameter* scale_ = nullptr;
  const Parameter* bias_ = nullptr;
};

}  // namespace

BatchNorm::BatchNorm(const Options& options, int64_t dim)
    : Module(kClassName),
      eps_(options.between("eps", 0, 1, 1e-3)),
      momentum_(options.between("momentum", 0, 1, 0.1)),
      running_mean_(add_buffer("running_mean", {dim}, init::zeros())),
      running_variance_(add_buffer("running_variance", {dim}, init::ones())) {
  if (options.get("affine", true)) {
    gamma_ = add_parameter("gamma", {dim}, init::ones());
    beta_ = add_parameter("beta", {dim}, init::zeros());
  }
}

at::Tensor BatchNorm::forward(const at::Tensor& x, bool then_swish, Context& context) const {
  return context.within(*this, [&] {
    ops::BatchNorm norm{
        .moments = {running_mean_->value, running_variance_->value}, .eps = eps_, .then_swish = then_swish};
    if (gamma_ != nullptr) {
      norm.gamma = gamma_->value;
      norm.beta = beta_->value;
    }
    // A batch without frames has no statistics.
    if (context.training && x.size(0) > 0 && !running_mean_->is_frozen && !running_variance_->is_frozen) {
      norm.moments = ops::batch_moments(x, context.real_rows);
      norm.from_batch = true;
      norm.real_rows = context.real_rows;
      context.buffer_updates.push_back({running_mean_->value, norm.moments.mean, momentum_});
      context.buffer_updates.push_back({running_variance_->value, norm.moments.variance, momentum_});
    }
    return ops::batch_norm(x, norm);
  });
}

void register_batch_norm_class(Registry& registry) {
  registry.add<NodeClass>(BatchNorm::kClassName, maker_of<BatchNormNode>());
  registry.add<NodeClass>("instance_norm", maker_of<InstanceNorm>());
}

}  // namespace rtrain
