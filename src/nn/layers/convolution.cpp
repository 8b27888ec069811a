#include "nn/layers/convolution.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "nn/class_groups.h"
#include "ops/conv.h"
#include "ops/pool.h"

namespace rtrain {
namespace {

class ConvNode final : public Node, public Stepwise {
 public:
  ConvNode(const Options& options, NodeBuilder& build) {
    const Spec input = build.dense_sequence_input("from");
    const int64_t out_dim = options.at_least("out_dim", 1);
    const int64_t groups = options.at_least("groups", 1, 1);
    if (input.dim() % groups != 0 || out_dim % groups != 0) {
      throw options.error("groups",
                          "{} groups cannot share {} input and {} output features evenly; use a divisor of both",
                          groups, input.dim(), out_dim);
    }
    const ops::Window window{.size = options.at_least("filter_size", 1),
                             .stride = options.at_least("strides", 1, 1),
                             .dilation = options.at_least("dilation_rate", 1, 1),
                             .padding = read_padding(options, build.behavior())};
    conv_ = add_child("", std::make_unique<Conv>(input.dim(), out_dim, window, groups, options.get("with_bias", true),
                                                 options.get("weight_norm", false)));
    build.output(input.with_dim(out_dim));
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    return {conv_->forward(inputs[0], context)};
  }

  bool is_causal() const override {
    return conv_->window().padding == ops::Padding::causal && conv_->window().stride == 1;
  }

  // The state is the earlier frames that the window reaches.
  at::Tensor step(const at::Tensor& frames, State& state, Context& context) const override {
    const int64_t count = frames.size(0);
    const int64_t reach = conv_->window().reach();
    const at::Tensor earlier = state.empty() ? frames.new_zeros({count, reach, frames.size(1)}) : state[0];
    const at::Tensor seen = at::cat({earlier, frames.unsqueeze(1)}, 1);
    state = {seen.slice(1, 1)};
    const Sequences windows{seen.flatten(0, 1), Layout::make(Lengths(count, reach + 1), frames.device())};
    return conv_->forward(windows, context).values.unflatten(0, {count, reach + 1}).select(1, reach).contiguous();
  }

 private:
  const Conv* conv_;
};

class PoolNode final : public Node {
 public:
  PoolNode(const Options& options, NodeBuilder& build)
      : takes_maximum_(options.choice("mode", {"max", "avg"}) == "max") {
    const Spec input = build.dense_sequence_input("from");
    window_.size = options.at_least("pool_size", 1);
    window_.stride = options.at_least("strides", 1, window_.size);
    window_.padding = read_padding(options, build.behavior(), "valid");
    build.output(input.with_dim(input.dim()));
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    return {takes_maximum_ ? ops::max_pool(inputs[0], window_) : ops::average_pool(inputs[0], window_)};
  }

 private:
  bool takes_maximum_;
  ops::Window window_;
};

}  // namespace

ops::Padding same_padding(const Behavior& behavior) {
  constexpr int64_t kFirstVersionWithFixedPadding = 24;
  return behavior.version < kFirstVersionWithFixedPadding ? ops::Padding::tight_same : ops::Padding::same;
}

ops::Padding read_padding(const Options& options, const Behavior& behavior,
                          const std::optional<std::string>& fallback) {
  const std::string name = options.choice("padding", {"same", "valid", "causal"}, fallback);
  return name == "same" ? same_padding(behavior) : name == "valid" ? ops::Padding::valid : ops::Padding::causal;
}

Conv::Conv(int64_t in_dim, int64_t out_dim, const ops::Window& window, int64_t groups, bool with_bias, bool weight_norm)
    : Module("conv"),
      window_(window),
      groups_(groups),
      filter_(add_parameter("filter", {out_dim, in_dim / groups, window.size}, init::glorot())) {
  if (with_bias) {
    bias_ = add_parameter("bias", {out_dim}, init::zeros());
  }
  if (weight_norm) {
    gain_ = add_parameter("gain", {1, 1, window.size}, init::ones());
  }
}

at::Tensor Conv::filter_for(const at::Tensor& x, Context& context) const {
  const at::Tensor& filter = filter_->value;
  if (gain_ != nullptr) {
    return filter * (gain_->value * filter.square().sum(at::IntArrayRef{0, 1}, /*keepdim=*/true).rsqrt());
  }
  // A GPU's depthwise kernels read the parameter itself, which saves casting it and its gradient.
  return x.is_cuda() && groups_ > 1 ? filter : context.weight(*filter_);
}

Sequences Conv::forward(const Sequences& x, Context& context, bool gated) const {
  return context.within(*this, [&] {
    return ops::convolve(
        x.with_values(x.values.to(context.compute_type)),
        {filter_for(x.values, context), bias_ != nullptr ? bias_->value : at::Tensor(), window_, groups_, gated});
  });
}

void register_convolution_classes(Registry& registry) {
  registry.add<NodeClass>("conv", maker_of<ConvNode>());
  registry.add<NodeClass>("pool", maker_of<PoolNode>());
}

}  // namespace rtrain
