#include "nn/layers/attention.h"

#include <ATen/ops/stack.h>

#include <cmath>
#include <memory>

#include "nn/layers/attention_options.h"
#include "nn/layers/positions.h"
#include "nn/nodes/operands.h"

namespace rtrain {

AttentionModule::AttentionModule(std::string class_name, const Options& options, const Inherited& parent)
    : Module(std::move(class_name)), with_bias_(options.get("with_bias", true)) {
  const Inherited own = parent.with_attention_options(options);
  const int64_t head_dim = options.find("head_dim") ? options.at_least("head_dim", 1) : even_head_dim(own);
  settings_ = read_heads(options, own.num_heads, head_dim);
  dropout_ = {own.att_dropout};
}

const Linear* AttentionModule::add_linear(std::string name, int64_t in_dim, int64_t out_dim, double init_scale) {
  return add_child(std::move(name), std::make_unique<Linear>(in_dim, out_dim, with_bias_, init_scale));
}

const Linear* AttentionModule::add_keys(const Options& options, int64_t in_dim) {
  return add_child(
      "k", std::make_unique<Linear>(in_dim, key_dim(), options.get("key_with_bias", with_bias_), std::sqrt(0.5)));
}

void AttentionModule::add_output_projection(const Options& options, int64_t dim) {
  proj_ = add_child("proj", std::make_unique<Linear>(query_dim(), dim, options.get("proj_with_bias", with_bias_)));
}

SelfAttention::SelfAttention(const Options& options, const Inherited& parent, const std::string& default_class,
                             const SelfAttention* first)
    : AttentionModule(options.choice("class",
                                     {"self_attention", "causal_self_attention", "rotary_pos_self_attention",
                                      "rotary_pos_causal_self_attention", "rel_pos_self_attention"},
                                     default_class),
                      options, parent) {
  settings_.window = read_window(options, is_causal());
  if (class_name().starts_with("rotary_pos")) {
    settings_.rotary = read_rotary(options.child_or_empty("rotary"), settings_.heads, settings_.head_dim);
  }
  add_input_projections(options, parent.dim);
  add_output_projection(options, parent.dim);

  if (options.find("relative_bias")) {
    const Options bias = options.child("relative_bias");
    if (bias.get("shared", true) && first != nullptr) {
      relative_bias_ = first->relative_bias_;
      // The first layer has read these.
      options.skip("relative_bias");
    } else {
      relative_bias_ = add_child("relative_bias", std::make_unique<RelativeBias>(bias, settings_.heads, is_causal()));
    }
  }
  if (class_name() == "rel_pos_self_attention") {
    relative_positions_ =
        add_child("", std::make_unique<RelativePositions>(options, parent.dim, settings_.heads, settings_.head_dim));
  }
}

void SelfAttention::add_input_projections(const Options& options, int64_t dim) {
  const bool normalizes = options.find("qk_norm").has_value();
  const bool needs_separate = normalizes || settings_.kv_heads != settings_.heads;
  if (!options.get("separate_qkv", needs_separate)) {
    if (needs_separate) {
      throw options.error("separate_qkv", "{} needs separate projections; remove this",
                          normalizes ? "qk_norm" : "a num_kv_heads below num_heads");
    }
    qkv_ = add_linear("qkv", dim, 3 * query_dim());
    return;
  }
  // With equal sizes they start as large as the parts of a fused projection.
  const double init_scale = std::sqrt(0.5);
  q_ = add_linear("q", dim, query_dim(), init_scale);
  k_ = add_keys(options, dim);
  v_ = add_linear("v", dim, key_dim(), init_scale);
  if (normalizes) {
    q_norm_ = add_child("q_norm", std::make_unique<Norm>(options.child("qk_norm"), settings_.head_dim));
    k_norm_ = add_child("k_norm", std::make_unique<Norm>(options.child("qk_norm"), settings_.head_dim));
  }
}

ops::Qkv SelfAttention::project(const at::Tensor& x, Context& context) const {
  if (qkv_ != nullptr) {
    return ops::Qkv::fused(qkv_->forward(x, context));
  }
  const auto heads = [&](const Linear& linear, const Norm* norm, int64_t count) {
    const at::Tensor y = linear.forward(x, context);
    return norm != nullptr ? norm->forward(y.unflatten(1, {count, settings_.head_dim}), context).flatten(1) : y;
  };
  const at::Tensor q = heads(*q_, q_norm_, settings_.heads);
  const at::Tensor k = heads(*k_, k_norm_, settings_.kv_heads);
  return ops::Qkv::separate(q, k, v_->forward(x, context));
}

ops::Attention SelfAttention::settings_for(const Layout& keys) const {
  ops::Attention settings = settings_;
  if (relative_bias_ != nullptr) {
    settings.distance_bias = relative_bias_->for_keys(keys);
  }
  return settings;
}

at::Tensor SelfAttention::forward(const Sequences& x, const Residual& residual, Context& context) const {
  return context.within(*this, [&] {
    ops::Attention settings = settings_for(*x.layout);
    settings.dropout = dropout_.in(context);
    if (relative_positions_ != nullptr) {
      settings.relative = relative_positions_->for_sequences(*x.layout, context);
    }
    return proj_->forward(ops::attention(project(x.values, context), x.layout, x.layout, settings), residual, context);
  });
}

at::Tensor SelfAttention::advance(const at::Tensor& x, ops::KvCache& cache, const ops::CacheLookup& lookup,
                                  const Residual& residual, Context& context) const {
  return context.within(*this, [&] {
    const at::Tensor attended = cache.append_and_attend(project(x, context), lookup, settings_for(*lookup.keys));
    return proj_->forward(attended, residual, context);
  });
}

CrossAttention::CrossAttention(const Options& options, const Inherited& parent, int64_t encoder_dim)
    : AttentionModule(options.choice("class", {"cross_attention"}, "cross_attention"), options, parent),
      q_(add_linear("q", parent.dim, query_dim(), std::sqrt(0.5))) {
  if (options.get("separate_qkv", false)) {
    k_ = add_keys(options, encoder_dim);
    v_ = add_linear("v", encoder_dim, key_dim(), std::sqrt(0.5));
  } else {
    kv_ = add_linear("kv", encoder_dim, 2 * key_dim(), std::sqrt(0.75));
  }
  add_output_projection(options, parent.dim);
}

at::Tensor CrossAttention::forward(const Sequences& x, const Sequences& encoder, const Residual& residual,
                                   Context& context) const {
  return context.within(*this, [&] {
    const at::Tensor q = q_->forward(x.values, context);
    const auto project = [&](const Linear* linear) { return linear->forward(encoder.values, context); };
    const ops::Qkv qkv =
        kv_ != nullptr ? ops::Qkv::with_fused_kv(q, project(kv_)) : ops::Qkv{{q}, {project(k_)}, {project(v_)}};
    ops::Attention settings = settings_;
    settings.dropout = dropout_.in(context);
    return proj_->forward(ops::attention(qkv, x.layout, encoder.layout, settings), residual, context);
  });
}

ops::KvCache CrossAttention::start(const Sequences& encoder, Context& context) const {
  if (kv_ != nullptr) {
    return ops::KvCache(kv_->forward(encoder.values, context));
  }
  const auto heads = [&](const Linear* linear) {
    return linear->forward(encoder.values, context).unflatten(1, {settings_.kv_heads, settings_.head_dim});
  };
  return ops::KvCache(at::stack({heads(k_), heads(v_)}, 2).flatten(1));
}

at::Tensor CrossAttention::advance(const at::Tensor& x, const ops::KvCache& cache, const ops::CacheLookup& lookup,
                                   const Residual& residual, Context& context) const {
  return context.within(*this, [&] {
    return proj_->forward(cache.attend(q_->forward(x, context), lookup, settings_), residual, context);
  });
}

LayoutPtr queries_by_source(const LayoutPtr& queries, const Layout& keys, int levels) {
  const std::vector<int64_t> sources = owners_in(keys, *queries, levels);
  if (levels == 0) {
    return queries;
  }
  Lengths rows(keys.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    rows.at(sources[i]) += queries->lengths()[i];
  }
  return Layout::make(std::move(rows), keys.device());
}

}  // namespace rtrain
