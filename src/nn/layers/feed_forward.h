#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "config/options.h"
#include "graph/context.h"
#include "graph/module.h"
#include "nn/layers/dropout.h"
#include "nn/layers/functions.h"
#include "nn/layers/inherited.h"
#include "nn/layers/linear.h"

namespace rtrain {

// feed_forward, conformer_positionwise_feed_forward or feed_forward_gated.
class FeedForward final : public Module {
 public:
  // Pass options.child_or_empty("ff").
  FeedForward(const Options& options, const Inherited& parent, const std::string& default_class);

  at::Tensor forward(const at::Tensor& x, const Residual& residual, Context& context) const;

 private:
  Function activation_;
  std::optional<ops::Activation> gate_;
  Dropout dropout_;
  const Linear* linear_ff_;
  const Linear* linear_out_;
};

}  // namespace rtrain
