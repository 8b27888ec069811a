#include "nn/layers/attention.h"

#include <ATen/ops/constant_pad_nd.h>

#include <cmath>
#include <memory>

#include "base/error.h"
#include "nn/layers/positions.h"
#include "ops/attention.h"

namespace rtrain {
namespace {

// A beam search copies the whole cache in every step, so it should have little room to spare.
constexpr int64_t kCacheGrowth = 8;

Inherited read_heads(const Options& options, const Inherited& parent) {
  Inherited own = parent.with_attention_options(options);
  if (own.dim % own.num_heads != 0) {
    throw InputError("{}: {} heads cannot share the size {} evenly; use a divisor of {}", own.num_heads_where,
                     own.num_heads, own.dim, own.dim);
  }
  return own;
}

}  // namespace

void KeyValueCache::select(const at::Tensor& rows) {
  if (frames_.defined()) {
    frames_ = frames_.index_select(0, rows);
  }
}

void KeyValueCache::grow(const at::Tensor& qkv) {
  if (!frames_.defined()) {
    frames_ = qkv.new_zeros({qkv.size(0), kCacheGrowth, qkv.size(1) / 3 * 2});
  } else if (length_ == frames_.size(1)) {
    frames_ = at::constant_pad_nd(frames_, {0, 0, 0, kCacheGrowth});
  }
}

SelfAttention::SelfAttention(const Options& options, const Inherited& parent, const std::string& default_class)
    : Module(options.choice("class",
                            {"self_attention", "causal_self_attention", "rotary_pos_self_attention",
                             "rotary_pos_causal_self_attention", "rel_pos_self_attention"},
                            default_class)),
      causal_(class_name().ends_with("causal_self_attention")),
      rotary_(class_name().starts_with("rotary_pos")) {
  const Inherited own = read_heads(options, parent);
  num_heads_ = own.num_heads;
  dropout_ = own.att_dropout;
  if (rotary_ && own.dim / num_heads_ % 2 != 0) {
    throw InputError("{}: rotary positions turn pairs of features, but {} heads have {} each; make that number even",
                     own.num_heads_where, num_heads_, own.dim / num_heads_);
  }

  const bool with_bias = options.get("with_bias", true);
  qkv_ = add_child("qkv", std::make_unique<Linear>(own.dim, 3 * own.dim, with_bias));
  proj_ = add_child("proj", std::make_unique<Linear>(own.dim, own.dim, with_bias));
  if (class_name() == "rel_pos_self_attention") {
    relative_ = add_child("", std::make_unique<RelativePositions>(options, own.dim, num_heads_));
  }
}

at::Tensor SelfAttention::forward(const Sequences& x, const Residual& residual, Context& context) const {
  return context.within(*this, [&] {
    ops::Attention attention = {
        .heads = num_heads_, .dropout = Dropout{dropout_}.in(context), .causal = causal_, .rotary = rotary_};
    if (relative_ != nullptr) {
      attention.relative = relative_->for_sequences(*x.layout, context);
    }
    const Sequences qkv = x.with_values(qkv_->forward(x.values, context));
    return proj_->forward(ops::self_attention(qkv, attention), residual, context);
  });
}

at::Tensor SelfAttention::step(const at::Tensor& x, KeyValueCache& cache, const Residual& residual,
                               Context& context) const {
  return context.within(*this, [&] {
    const at::Tensor qkv = qkv_->forward(x, context);
    cache.grow(qkv);
    const ops::Attention attention = {.heads = num_heads_, .causal = true, .rotary = rotary_};
    return proj_->forward(ops::self_attention_step(qkv, cache.frames_, cache.length_++, attention), residual, context);
  });
}

CrossAttention::CrossAttention(const Options& options, const Inherited& parent, int64_t encoder_dim)
    : Module(options.choice("class", {"cross_attention"}, "cross_attention")) {
  const Inherited own = read_heads(options, parent);
  num_heads_ = own.num_heads;
  dropout_ = own.att_dropout;

  const bool with_bias = options.get("with_bias", true);
  q_ = add_child("q", std::make_unique<Linear>(own.dim, own.dim, with_bias, std::sqrt(0.5)));
  kv_ = add_child("kv", std::make_unique<Linear>(encoder_dim, 2 * own.dim, with_bias, std::sqrt(0.75)));
  proj_ = add_child("proj", std::make_unique<Linear>(own.dim, own.dim, with_bias));
}

Sequences CrossAttention::project(const Sequences& encoder, Context& context) const {
  return encoder.with_values(kv_->forward(encoder.values, context));
}

at::Tensor CrossAttention::forward(const at::Tensor& x, const Memory& memory, const Residual& residual,
                                   Context& context) const {
  return context.within(*this, [&] {
    const Sequences q = {q_->forward(x, context), memory.queries};
    const ops::Attention attention = {.heads = num_heads_, .dropout = Dropout{dropout_}.in(context)};
    return proj_->forward(ops::cross_attention(q, memory.keys_and_values, attention), residual, context);
  });
}

}  // namespace rtrain
