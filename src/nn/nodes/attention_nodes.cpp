#include <memory>
#include <vector>

#include "nn/class_groups.h"
#include "nn/layers/attention.h"
#include "nn/layers/attention_options.h"
#include "nn/layers/positions.h"
#include "nn/nodes/operands.h"

// Attention and rotary positions without their projections, so that a block can build a layer from them.
namespace rtrain {
namespace {

int64_t read_head_dim(const Options& options, int64_t dim) {
  return even_head_dim(
      {.dim = dim, .num_heads = options.at_least("num_heads", 1), .num_heads_where = options.where("num_heads")});
}

Spec read_projection(const Setting& reference, NodeBuilder& build) {
  Spec spec = build.input(reference);
  if (spec.kind != Spec::Kind::real || spec.frame_shape.size() != 1 || !spec.has_time) {
    throw reference.error("expected floats [T, F], but this is {}", spec.describe());
  }
  return spec;
}

class AttentionNode final : public Node {
 public:
  AttentionNode(const Options& options, NodeBuilder& build) : dropout_{read_dropout_rate(options, "att_dropout", 0)} {
    const std::vector<Setting> from = options.at("from").one_or_many();
    if (from.size() != 3) {
      throw options.error("from", "expected [queries, keys, values], but found {} inputs", from.size());
    }
    const Spec q = read_projection(from[0], build);
    const Spec k = read_projection(from[1], build);
    const Spec v = read_projection(from[2], build);
    build.output(q.with_dim(q.dim()));

    const int64_t head_dim = read_head_dim(options, q.dim());
    settings_ = read_heads(options, q.dim() / head_dim, head_dim);
    require_kv_heads(from[1], k);
    require_kv_heads(from[2], v);
    const bool causal = options.get("causal", false);
    settings_.window = read_window(options, causal);
    if (options.find("relative_bias")) {
      relative_bias_ = add_child(
          "relative_bias", std::make_unique<RelativeBias>(options.child("relative_bias"), settings_.heads, causal));
    }

    require_same_nesting(from[2], v, k);
    if (k.nesting > q.nesting || uses_positions()) {
      require_same_nesting(from[1], k, q);
    }
    levels_below_keys_ = q.nesting - k.nesting;
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    const LayoutPtr& keys = inputs[1].layout;
    const LayoutPtr queries = queries_by_source(inputs[0].layout, *keys, levels_below_keys_);
    require_same_sequences(*keys, *inputs[2].layout);
    require_same_lengths(*keys, "keys", *inputs[2].layout, "values");
    if (uses_positions()) {
      require_same_lengths(*queries, "queries", *keys, "keys");
    }

    ops::Attention settings = settings_;
    settings.dropout = dropout_.in(context);
    if (relative_bias_ != nullptr) {
      settings.distance_bias = relative_bias_->for_keys(*keys);
    }
    const auto input = [&](size_t i) { return inputs[i].values.to(context.compute_type); };
    const ops::Qkv qkv = ops::Qkv::separate(input(0), input(1), input(2));
    return {inputs[0].with_values(ops::attention(qkv, queries, keys, settings))};
  }

 private:
  bool uses_positions() const { return settings_.uses_positions() || relative_bias_ != nullptr; }

  void require_kv_heads(const Setting& reference, const Spec& spec) const {
    if (spec.dim() != settings_.kv_heads * settings_.head_dim) {
      throw reference.error("has {} features, but {} heads of size {} need {}; change its size or num_kv_heads",
                            spec.dim(), settings_.kv_heads, settings_.head_dim,
                            settings_.kv_heads * settings_.head_dim);
    }
  }

  ops::Attention settings_;
  Dropout dropout_;
  const RelativeBias* relative_bias_ = nullptr;
  int levels_below_keys_ = 0;
};

class RotaryNode final : public Node {
 public:
  RotaryNode(const Options& options, NodeBuilder& build) {
    const Spec input = build.dense_sequence_input("from");
    head_dim_ = read_head_dim(options, input.dim());
    rotary_ = read_rotary(options, input.dim() / head_dim_, head_dim_);
    build.output(input.with_dim(input.dim()));
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    const auto& [values, layout] = inputs[0];
    const at::Tensor heads = values.unflatten(1, {values.size(1) / head_dim_, head_dim_});
    return {{ops::rotate(heads, layout->positions(), layout->max_length(), rotary_).flatten(1), layout}};
  }

 private:
  int64_t head_dim_;
  ops::Rotary rotary_;
};

}  // namespace

void register_attention_nodes(Registry& registry) {
  registry.add<NodeClass>("attention", maker_of<AttentionNode>());
  registry.add<NodeClass>("rotary", maker_of<RotaryNode>());
}

}  // namespace rtrain
