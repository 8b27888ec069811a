#include "nn/layers/norm.h"

#include "ops/norm.h"

namespace rtrain {

Norm::Norm(const Options& options, int64_t dim)
    : Module(options.choice("class", {"layer_norm", "rms_norm"}, "layer_norm")),
      eps_(options.get("eps", 1e-6)),
      centers_(class_name() == "layer_norm"),
      scale_(add_parameter("scale", {dim}, init::ones())) {
  if (!(eps_ >= 0)) {
    throw options.error("eps", "{} is not a possible eps; use a small positive number", eps_);
  }
  if (options.get("with_bias", centers_)) {
    bias_ = add_parameter("bias", {dim}, init::zeros());
  }
}

at::Tensor Norm::forward(const at::Tensor& x, Context& context) const {
  return context.within(*this, [&] {
    const at::Tensor bias = bias_ != nullptr ? bias_->value : at::Tensor();
    return centers_ ? ops::layer_norm(x, scale_->value, bias, eps_) : ops::rms_norm(x, scale_->value, bias, eps_);
  });
}

}  // namespace rtrain
