#pragma once

#include <vector>

#include "config/options.h"
#include "graph/context.h"
#include "graph/module.h"
#include "graph/node.h"
#include "ops/layout.h"

namespace rtrain {

// conformer_conv_subsample: 2-D convolutions and pools that treat the input as an image of time by features.
class ConvSubsample final : public Module {
 public:
  static constexpr const char* kClassName = "conformer_conv_subsample";

  ConvSubsample(const Options& options, int64_t in_dim, const Behavior& behavior);

  int64_t out_dim() const { return out_dim_; }
  Sequences forward(const Sequences& x, Context& context) const;

 private:
  class Stage;

  std::vector<const Stage*> stages_;
  int64_t out_dim_;
};

}  // namespace rtrain
