#include "nn/layers/positions.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>
#include <memory>

namespace rtrain {
namespace {

// float32 [positions, dim]: the sines and then the cosines of position * 10000^(-n / divisor).
at::Tensor sinusoids(const at::Tensor& positions, int64_t dim, int64_t divisor) {
  const at::Tensor n = at::arange(dim / 2, positions.options().dtype(at::kFloat));
  const at::Tensor angles = positions.to(at::kFloat).outer((n * (-std::log(1e4) / static_cast<double>(divisor))).exp());
  return at::cat({angles.sin(), angles.cos()}, 1);
}

}  // namespace

AbsolutePositions::AbsolutePositions(const Options& parent, int64_t dim, bool on_by_default)
    : dim_(dim), enabled_(parent.has("pos_enc") ? parent.find("pos_enc").has_value() : on_by_default) {
  if (parent.find("pos_enc")) {
    parent.child("pos_enc").choice("class", {"sinusoidal_positional_encoding"});
  }
  if (enabled_ && dim % 2 != 0) {
    throw parent.error("pos_enc", "sines and cosines cannot fill the odd size {}; use an even size or pos_enc: null",
                       dim);
  }
}

at::Tensor AbsolutePositions::add_to(const Sequences& x, double scale) const {
  if (!enabled_) {
    return add_to(x.values, 0, scale);
  }
  return codes(0, x.layout->max_length(), x.values).index_select(0, x.layout->positions()).add_(x.values, scale);
}

at::Tensor AbsolutePositions::add_to(const at::Tensor& x, int64_t position, double scale) const {
  if (!enabled_) {
    return scale == 1 ? x : x * scale;
  }
  return codes(position, 1, x).add(x, scale);
}

at::Tensor AbsolutePositions::codes(int64_t first, int64_t count, const at::Tensor& like) const {
  const at::Tensor positions = at::arange(first, first + count, like.options().dtype(at::kLong));
  return sinusoids(positions, dim_, std::max<int64_t>(dim_ / 2 - 1, 1)).to(like.scalar_type());
}

class RelativePositions::LearnedCodes final : public Module {
 public:
  LearnedCodes(int64_t clipping, int64_t dim)
      : Module("learned_relative_positional_encoding"),
        clipping_(clipping),
        table_(add_parameter("pos_emb", {2 * clipping + 1, dim}, init::zeros())) {}

  at::Tensor rows_for(const at::Tensor& distances) const {
    return table_->value.index_select(0, distances.clamp(-clipping_, clipping_) + clipping_);
  }

 private:
  int64_t clipping_;
  const Parameter* table_;
};

RelativePositions::RelativePositions(const Options& options, int64_t dim, int64_t num_heads)
    : Module("rel_pos_self_attention"), dropout_{read_dropout_rate(options, "pos_emb_dropout", 0)} {
  const int64_t head_dim = dim / num_heads;
  if (options.get("with_pos_bias", true)) {
    bias_u_ = add_parameter("pos_bias_u", {num_heads, head_dim}, init::glorot());
    bias_v_ = add_parameter("pos_bias_v", {num_heads, head_dim}, init::glorot());
  }

  const int64_t table_dim = options.get("separate_pos_emb_per_head", true) ? dim : head_dim;
  code_dim_ = table_dim;
  if (options.get("with_linear_pos", true)) {
    code_dim_ = dim;
    linear_pos_ = add_child("linear_pos", std::make_unique<Linear>(dim, table_dim, false));
  }

  const int64_t clipping = options.at_least("learnable_pos_emb_clipping", 0, 16);
  if (options.get("learnable_pos_emb", false)) {
    learned_ = add_child("learned_pos_emb", std::make_unique<LearnedCodes>(clipping, code_dim_));
  } else if (options.find("learnable_pos_emb_clipping")) {
    throw options.error("learnable_pos_emb_clipping", "has no effect without learnable_pos_emb: true");
  } else if (code_dim_ % 2 != 0) {
    throw options.error("learnable_pos_emb",
                        "sines and cosines cannot fill the odd size {}; use an even size or learnable_pos_emb: true",
                        code_dim_);
  }
}

ops::RelativePositions RelativePositions::for_sequences(const Layout& layout, Context& context) const {
  const int64_t longest = std::max<int64_t>(layout.max_length(), 1);
  const at::Tensor distances = at::arange(1 - longest, longest, at::TensorOptions(layout.device()).dtype(at::kLong));
  const at::Tensor code = dropout_(codes(distances).to(context.compute_type), context);

  ops::RelativePositions result = {.table = linear_pos_ != nullptr ? linear_pos_->forward(code, context) : code};
  if (bias_u_ != nullptr) {
    result.bias_u = bias_u_->value;
    result.bias_v = bias_v_->value;
  }
  return result;
}

at::Tensor RelativePositions::codes(const at::Tensor& distances) const {
  return learned_ != nullptr ? learned_->rows_for(distances) : sinusoids(distances, code_dim_, code_dim_ / 2);
}

}  // namespace rtrain
