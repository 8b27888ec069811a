#include "nn/layers/norm.h"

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
  return context.within(*this, [&] { return ops::normalize(x, settings()); });
}

ops::Norm Norm::settings() const {
  return {scale_->value, bias_ != nullptr ? bias_->value : at::Tensor(), eps_, centers_};
}

}  // namespace rtrain
