#pragma once

#include <optional>
#include <string>

#include "config/options.h"
#include "graph/context.h"
#include "graph/module.h"
#include "graph/node.h"
#include "ops/layout.h"
#include "ops/spread.h"

namespace rtrain {

// What `same` means at this behavior version.
ops::Padding same_padding(const Behavior& behavior);
// The key `padding`; required if there is no fallback.
ops::Padding read_padding(const Options& options, const Behavior& behavior,
                          const std::optional<std::string>& fallback = std::nullopt);

// A convolution over time.
class Conv final : public Module {
 public:
  Conv(int64_t in_dim, int64_t out_dim, const ops::Window& window, int64_t groups, bool with_bias,
       bool weight_norm = false);

  // If it is `gated`, x has twice in_dim features, and first goes through a GLU.
  Sequences forward(const Sequences& x, Context& context, bool gated = false) const;
  const ops::Window& window() const { return window_; }

 private:
  at::Tensor filter_for(const at::Tensor& x, Context& context) const;

  ops::Window window_;
  int64_t groups_;
  const Parameter* filter_;
  const Parameter* bias_ = nullptr;
  // With weight normalization (Salimans and Kingma, 2016): the norm that the filter has at each place of the window.
  const Parameter* gain_ = nullptr;
};

}  // namespace rtrain
