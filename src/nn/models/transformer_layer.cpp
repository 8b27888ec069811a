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
    : Module(read_class(parent.child_or_empty("layer"), role.in_decoder)), norm_first_(role.norm_first) {
  const Options options = parent.child_or_empty("layer").setting().filled_in({{"layer_index", role.index}}).options();
  // Only to mark the key as read in this copy.
  read_class(options, role.in_decoder);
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
  self_att_ =
      add_child("self_att", std::make_unique<SelfAttention>(options.child_or_empty("self_att"), own, default_attention,
                                                            role.first != nullptr ? role.first->self_att_ : nullptr));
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
  options.reject_unread();
}

template <typename SelfAttend, typename CrossAttend>
void TransformerLayer::run_blocks(ResidualStream& x, const SelfAttend& self_attend, const CrossAttend& cross_attend,
                                  const Norm* next_norm, Context& context) const {
  // `following` is the norm of the block after this one.
  const auto run = [&](const Norm& norm, const auto& block, const Norm* following) {
    const at::Tensor input = norm_first_ ? x.normalized(norm) : x.values();
    x.add([&](const Residual& residual) { return block(input, residual); }, dropout_, 1,
          norm_first_ ? following : &norm);
    if (!norm_first_) {
      x.normalize(norm);
    }
  };
  const auto feed_forward = [&](const at::Tensor& y, const Residual& residual) {
    return ff_->forward(y, residual, context);
  };
  context.within(*this, [&] {
    run(*self_att_norm_, self_attend, cross_att_ != nullptr ? cross_att_norm_ : ff_norm_);
    if (cross_att_ != nullptr) {
      run(*cross_att_norm_, cross_attend, ff_norm_);
    }
    run(*ff_norm_, feed_forward, next_norm);
    return x.values();
  });
}

void TransformerLayer::forward(ResidualStream& x, const LayoutPtr& layout, const Sequences* encoder,
                               const LayoutPtr& queries, const Norm* next_norm, Context& context) const {
  const auto self_attend = [&](const at::Tensor& y, const Residual& residual) {
    return self_att_->forward({y, layout}, residual, context);
  };
  const auto cross_attend = [&](const at::Tensor& y, const Residual& residual) {
    return cross_att_->forward({y, queries}, *encoder, residual, context);
  };
  run_blocks(x, self_attend, cross_attend, next_norm, context);
}

TransformerLayer::Caches TransformerLayer::start(const Sequences* encoder, Context& context) const {
  return {.cross_att = cross_att_ != nullptr ? cross_att_->start(*encoder, context) : ops::KvCache()};
}

void TransformerLayer::advance(ResidualStream& x, Caches& caches, const ops::CacheLookup& self_lookup,
                               const ops::CacheLookup& cross_lookup, const Norm* next_norm, Context& context) const {
  const auto self_attend = [&](const at::Tensor& y, const Residual& residual) {
    return self_att_->advance(y, caches.self_att, self_lookup, residual, context);
  };
  const auto cross_attend = [&](const at::Tensor& y, const Residual& residual) {
    return cross_att_->advance(y, caches.cross_att, cross_lookup, residual, context);
  };
  run_blocks(x, self_attend, cross_attend, next_norm, context);
}

}  // namespace rtrain
