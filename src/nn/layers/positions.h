#pragma once

#include <ATen/core/Tensor.h>

#include "config/options.h"
#include "graph/context.h"
#include "graph/module.h"
#include "nn/layers/dropout.h"
#include "nn/layers/linear.h"
#include "ops/attention.h"
#include "ops/layout.h"

namespace rtrain {

// Scales the input of an encoder or decoder, and adds the absolute positions that its `pos_enc` names.
class AbsolutePositions {
 public:
  // `parent` holds the key pos_enc, where null means none.
  AbsolutePositions(const Options& parent, int64_t dim, bool on_by_default);

  bool enabled() const { return enabled_; }
  // scale * x + the code of each row's position, in the type of x.
  at::Tensor add_to(const Sequences& x, double scale) const;
  // The same where all rows are at one position.
  at::Tensor add_to(const at::Tensor& x, int64_t position, double scale) const;

 private:
  at::Tensor codes(int64_t first, int64_t count, const at::Tensor& like) const;

  int64_t dim_;
  bool enabled_;
};

// The parameters of rel_pos_self_attention beyond those of plain attention.
class RelativePositions final : public Module {
 public:
  RelativePositions(const Options& options, int64_t dim, int64_t num_heads);

  ops::RelativePositions for_sequences(const Layout& layout, Context& context) const;

 private:
  class LearnedCodes;

  at::Tensor codes(const at::Tensor& distances) const;

  int64_t code_dim_;
  Dropout dropout_;
  const Parameter* bias_u_ = nullptr;
  const Parameter* bias_v_ = nullptr;
  const Linear* linear_pos_ = nullptr;
  const LearnedCodes* learned_ = nullptr;
};

}  // namespace rtrain
