#pragma once

#include <ATen/core/Tensor.h>

#include "config/options.h"
#include "graph/context.h"
#include "graph/module.h"
#include "nn/layers/dropout.h"
#include "nn/layers/linear.h"
#include "ops/attention.h"
#include "ops/layout.h"

// The ways in which a model is told where a frame is.
namespace rtrain {

// Scales the input of an encoder or decoder, and adds the absolute positions that its `pos_enc` names.
class AbsolutePositions final : public Module {
 public:
  // `parent` holds the key pos_enc, where null means none.
  AbsolutePositions(const Options& parent, int64_t dim, bool on_by_default);

  bool enabled() const { return enabled_; }
  // scale * x + the code of each row's position, in the type of x.
  at::Tensor add_to(const Sequences& x, double scale) const;
  // The same for rows at `positions`, in sequences of at most `longest` frames.
  at::Tensor add_to(const at::Tensor& x, const at::Tensor& positions, int64_t longest, double scale) const;

 private:
  int64_t dim_;
  bool enabled_;
  double base_ = ops::kSinusoidBase;
  // Null for sinusoids.
  const Parameter* learned_ = nullptr;
};

// Reads base, pairing, fraction, scaling and max_length.
ops::Rotary read_rotary(const Options& options, int64_t num_heads, int64_t head_dim);

// A learned number for each head and each bucket of distances, which is added to the attention scores, as in T5
// (Raffel et al., 2020). Short distances have a bucket each, and longer ones share buckets of growing width.
class RelativeBias final : public Module {
 public:
  // A causal model spends no buckets on later keys.
  RelativeBias(const Options& options, int64_t num_heads, bool causal);

  // As ops::Attention::distance_bias, for these keys.
  at::Tensor for_keys(const Layout& keys) const;

 private:
  struct Buckets {
    int64_t count;
    int64_t max_distance;
    bool causal;

    int64_t per_direction() const { return causal ? count : count / 2; }
    // `distance` is the key's position less the query's.
    int64_t of(int64_t distance) const;
  };

  Buckets buckets_;
  const Parameter* weight_;
};

// The parameters of rel_pos_self_attention beyond those of plain attention.
class RelativePositions final : public Module {
 public:
  RelativePositions(const Options& options, int64_t dim, int64_t num_heads, int64_t head_dim);

  ops::RelativePositions for_sequences(const Layout& layout, Context& context) const;

 private:
  class LearnedCodes;

  // A row for each distance from 1 - longest to longest - 1.
  at::Tensor codes(int64_t longest, at::Device device, at::ScalarType type) const;

  int64_t code_dim_;
  Dropout dropout_;
  const Parameter* bias_u_ = nullptr;
  const Parameter* bias_v_ = nullptr;
  const Linear* linear_pos_ = nullptr;
  const LearnedCodes* learned_ = nullptr;
};

}  // namespace rtrain
