#include "nn/layers/feed_forward.h"

#include <memory>

#include "ops/linear.h"

namespace rtrain {
namespace {

// Two thirds of the plain block's size, for about as many parameters (Shazeer, 2020).
int64_t default_gated_dim(int64_t dim) { return (8 * dim / 3 + 255) / 256 * 256; }

}  // namespace

FeedForward::FeedForward(const Options& options, const Inherited& parent, const std::string& default_class)
    : Module(options.choice("class", {"feed_forward", "conformer_positionwise_feed_forward", "feed_forward_gated"},
                            default_class)),
      dropout_{read_dropout_rate(options, "dropout", parent.dropout.rate), parent.dropout.broadcast} {
  const bool gated = class_name() == "feed_forward_gated";
  const Function default_activation(class_name() == "feed_forward" ? "relu" : "swish");
  activation_ = Function::read(options, "activation", parent.ff_activation.value_or(default_activation));
  if (gated) {
    gate_ = Function::read(options, "gate_activation", Function()).activation();
  }

  const int64_t default_dim = gated ? default_gated_dim(parent.dim) : 4 * parent.dim;
  const int64_t ff_dim = options.at_least("ff_dim", 1, parent.ff_dim.value_or(default_dim));
  const bool with_bias = options.get("with_bias", !gated);
  linear_ff_ = add_child("linear_ff", std::make_unique<Linear>(parent.dim, gated ? 2 * ff_dim : ff_dim, with_bias));
  linear_out_ = add_child("linear_out", std::make_unique<Linear>(ff_dim, parent.dim, with_bias));
}

at::Tensor FeedForward::forward(const at::Tensor& x, const Residual& residual, Context& context) const {
  return context.within(*this, [&] {
    const ops::FeedForward block = {.in = linear_ff_->projection(context),
                                    .out = linear_out_->projection(context),
                                    .activation = activation_.activation(),
                                    .gate = gate_,
                                    .dropout = dropout_.in(context)};
    return ops::feed_forward(x.to(context.compute_type), block, residual.in(context));
  });
}

}  // namespace rtrain
