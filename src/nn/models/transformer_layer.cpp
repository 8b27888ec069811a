#include "nn/models/transformer_layer.h"

#include <memory>
#include <string>

namespace rtrain {
namespace {

std::string read_class(const Options& layer, bool in_decoder) {
  const std::string name = in_decoder ? "transformer_decoder_layer" : "transformer_encoder_layer";
  return layer.choice("class", {name}, name);
}

Options own_or_parents(const Options& own, const Options& parent, std::string_view key) {
  return own.find(key) ? own.child(key) : parent.child_or_empty(key);
}

}  // namespace

TransformerLayer::TransformerLayer(const Options& parent, const Inherited& inherited, const Role& role)
    : Module(read_class(parent.child_or_empty("layer"), role.in_decoder)) {
  const Options options = parent.child_or_empty("layer");
  Inherited own = inherited.with_layer_options(options);
  if (role.in_decoder) {
    own = own.with_ff_options(options);
  }
  dropout_ = own.dropout;
  const auto add_norm = [&](const char* name) {
    return add_child(name, std::make_unique<Norm>(own_or_parents(options, parent, "norm"), own.dim));
  };

  const std::string default_attention = role.in_decoder ? "causal_self_attention" : "self_attention";
  self_att_norm_ = add_norm("self_att_layer_norm");
  self_att_ = add_child("self_att",
                        std::make_unique<SelfAttention>(options.child_or_empty("self_att"), own, default_attention));
  if (role.in_decoder && !self_att_->is_causal()) {
    throw options.error("self_att",
                        "with {} a decoder would see the labels that it is to predict; use causal_self_attention or "
                        "rotary_pos_causal_self_attention",
                        self_att_->class_name());
  }

  if (role.encoder_dim) {
    cross_att_norm_ = add_norm("cross_att_layer_norm");
    cross_att_ = add_child(
        "cross_att", std::make_unique<CrossAttention>(options.child_or_empty("cross_att"), own, *role.encoder_dim));
  } else if (role.in_decoder && options.find("cross_att")) {
    throw options.error("cross_att", "there is nothing to attend to; give the decoder an `encoder`");
  }

  if (options.find("ff") && parent.find("ff")) {
    throw parent.error("ff", "has no effect beside layer.ff, which replaces it whole; keep one of them");
  }
  ff_norm_ = add_norm("ff_layer_norm");
  ff_ = add_child("ff", std::make_unique<FeedForward>(own_or_parents(options, parent, "ff"), own, "feed_forward"));
}

at::Tensor TransformerLayer::forward(const Sequences& x, const Sequences* encoder, const LayoutPtr& queries,
                                     Context& context) const {
  return context.within(*this, [&] {
    const Sequences normed = x.with_values(self_att_norm_->forward(x.values, context));
    const at::Tensor attended = self_att_->forward(normed, {x.values, dropout_}, context);
    return after_self_attention(attended, {start(encoder, context).encoder_keys_and_values, queries}, context);
  });
}

TransformerLayer::State TransformerLayer::start(const Sequences* encoder, Context& context) const {
  return {.encoder_keys_and_values = cross_att_ != nullptr ? cross_att_->project(*encoder, context) : Sequences()};
}

at::Tensor TransformerLayer::step(const at::Tensor& x, State& state, const LayoutPtr& queries, Context& context) const {
  return context.within(*this, [&] {
    const at::Tensor attended =
        self_att_->step(self_att_norm_->forward(x, context), state.cache, {x, dropout_}, context);
    return after_self_attention(attended, {state.encoder_keys_and_values, queries}, context);
  });
}

at::Tensor TransformerLayer::after_self_attention(at::Tensor x, const CrossAttention::Memory& memory,
                                                  Context& context) const {
  if (cross_att_ != nullptr) {
    x = cross_att_->forward(cross_att_norm_->forward(x, context), memory, {x, dropout_}, context);
  }
  return ff_->forward(ff_norm_->forward(x, context), {x, dropout_}, context);
}

}  // namespace rtrain
