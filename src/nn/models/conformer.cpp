#include <fmt/format.h>

#include <cmath>

#include "graph/capture/stack_graphs.h"
#include "graph/layer.h"
#include "nn/class_groups.h"
#include "nn/layers/attention.h"
#include "nn/layers/batch_norm.h"
#include "nn/layers/conv_subsample.h"
#include "nn/layers/convolution.h"
#include "nn/layers/feed_forward.h"
#include "nn/layers/inherited.h"
#include "nn/layers/linear.h"
#include "nn/layers/norm.h"
#include "nn/layers/positions.h"
#include "nn/layers/residual_stream.h"
#include "ops/activation.h"

namespace rtrain {
namespace {

// The options that the encoder and its layer both take. What the layer sets wins.
struct LayerSettings {
  Inherited inherited;
  int64_t conv_kernel_size = 32;
  std::optional<Options> conv_norm{};
  bool has_causal_conv = false;

  LayerSettings with(const Options& options) const {
    const std::optional<Setting> norm = options.find("conv_norm");
    return {inherited.with_layer_options(options).with_ff_options(options),
            options.at_least("conv_kernel_size", 1, conv_kernel_size), norm ? norm->options() : conv_norm,
            options.choice("conv_padding", {"same", "causal"}, has_causal_conv ? "causal" : "same") == "causal"};
  }
};

class ConvBlock final : public Module {
 public:
  ConvBlock(int64_t dim, const LayerSettings& settings, const Options& norm) : Module("conformer_conv_block") {
    const ops::Window window{.size = settings.conv_kernel_size,
                             .padding = settings.has_causal_conv ? ops::Padding::causal : ops::Padding::same};
    expand_ = add_child("positionwise_conv1", std::make_unique<Linear>(dim, 2 * dim));
    depthwise_ = add_child("depthwise_conv", std::make_unique<Conv>(dim, dim, window, dim, /*with_bias=*/true));
    project_ = add_child("positionwise_conv2", std::make_unique<Linear>(dim, dim));
    const std::string batch_norm = BatchNorm::kClassName;
    if (norm.choice("class", {batch_norm, "layer_norm", "rms_norm"}, batch_norm) == batch_norm) {
      batch_norm_ = add_child("norm", std::make_unique<BatchNorm>(norm, dim));
    } else {
      frame_norm_ = add_child("norm", std::make_unique<Norm>(norm, dim));
    }
  }

  at::Tensor forward(const Sequences& x, const Residual& residual, Context& context) const {
    return context.within(*this, [&] {
      const Sequences expanded = x.with_values(expand_->forward(x.values, context));
      const at::Tensor mixed = depthwise_->forward(expanded, context, /*gated=*/true).values;
      const at::Tensor active = batch_norm_ != nullptr
                                    ? batch_norm_->forward(mixed, /*then_swish=*/true, context)
                                    : ops::activate(frame_norm_->forward(mixed, context), ops::Activation::swish);
      return project_->forward(active, residual, context);
    });
  }

 private:
  const Linear* expand_;
  const Conv* depthwise_;
  const Linear* project_;
  // One of these is set.
  const BatchNorm* batch_norm_ = nullptr;
  const Norm* frame_norm_ = nullptr;
};

class ConformerLayer final : public Module {
 public:
  static constexpr const char* kClassName = "conformer_encoder_layer";

  // `first` is the encoder's first layer, or null for that layer itself.
  ConformerLayer(const Options& options, const LayerSettings& settings, const ConformerLayer* first)
      : Module(options.choice("class", {kClassName}, kClassName)), dropout_(settings.inherited.dropout) {
    const Inherited& inherited = settings.inherited;
    const auto add_norm = [&](const std::string& block) {
      return add_child(block + "_layer_norm", std::make_unique<Norm>(options.child_or_empty("norm"), inherited.dim));
    };
    const auto add_feed_forward = [&](const std::string& name) {
      return add_child(name, std::make_unique<FeedForward>(options.child_or_empty("ff"), inherited,
                                                           "conformer_positionwise_feed_forward"));
    };
    ffn1_ = add_feed_forward("ffn1");
    ffn1_norm_ = add_norm("ffn1");
    attention_ = add_child("self_att", std::make_unique<SelfAttention>(options.child_or_empty("self_att"), inherited,
                                                                       "rel_pos_self_attention",
                                                                       first != nullptr ? first->attention_ : nullptr));
    attention_norm_ = add_norm("self_att");
    const Options conv_norm = settings.conv_norm.value_or(options.child_or_empty("conv_norm"));
    conv_ = add_child("conv_block", std::make_unique<ConvBlock>(inherited.dim, settings, conv_norm));
    conv_norm_ = add_norm("conv");
    ffn2_ = add_feed_forward("ffn2");
    ffn2_norm_ = add_norm("ffn2");
    final_norm_ = add_norm("final");
  }

  Sequences forward(const Sequences& input, Context& context) const {
    return context.within(*this, [&] {
      ResidualStream x(input.values, context);
      const auto feed_forward = [&](const FeedForward& block, const Norm& norm, const Norm* next_norm) {
        x.add([&](const Residual& residual) { return block.forward(x.normalized(norm), residual, context); }, dropout_,
              0.5, next_norm);
      };
      const auto mix_frames = [&](const auto& block, const Norm& norm, const Norm* next_norm) {
        const Sequences normalized = input.with_values(x.normalized(norm));
        x.add([&](const Residual& residual) { return block.forward(normalized, residual, context); }, dropout_, 1,
              next_norm);
      };
      feed_forward(*ffn1_, *ffn1_norm_, attention_norm_);
      mix_frames(*attention_, *attention_norm_, conv_norm_);
      mix_frames(*conv_, *conv_norm_, ffn2_norm_);
      feed_forward(*ffn2_, *ffn2_norm_, final_norm_);
      return input.with_values(x.normalized(*final_norm_));
    });
  }

 private:
  Dropout dropout_;
  const FeedForward *ffn1_, *ffn2_;
  const SelfAttention* attention_;
  const ConvBlock* conv_;
  const Norm *ffn1_norm_, *attention_norm_, *conv_norm_, *ffn2_norm_, *final_norm_;
};

// The Conformer of Gulati et al. (2020).
class ConformerEncoder final : public Node {
 public:
  ConformerEncoder(const Options& options, NodeBuilder& build)
      : dim_(options.at_least("out_dim", 1, 512)),
        positions_(add_child("pos_enc", std::make_unique<AbsolutePositions>(options, dim_, /*on_by_default=*/false))),
        input_scale_(options.get("input_embedding_scale", positions_->enabled() ? std::sqrt(dim_) : 1.0)),
        input_dropout_{read_dropout_rate(options, "input_dropout", 0.1), build.behavior().dropout_broadcast} {
    const Spec input = build.dense_sequence_input("from");
    add_input_layers(options, input.dim(), build.behavior());
    build.output(input.with_dim(dim_));

    const Options layer = options.child_or_empty("encoder_layer");
    if (layer.find("conv_norm")) {
      // The layer's conv_norm replaces the encoder's, whose options therefore stay unread.
      options.skip("conv_norm");
    }
    const LayerSettings settings =
        LayerSettings{Inherited::defaults(dim_, 4, build.behavior())}.with(options).with(layer);
    const int64_t num_layers = options.at_least("num_layers", 1);
    for (int64_t i = 0; i < num_layers; ++i) {
      const std::string name = fmt::format("layers.{}", i);
      layers_.push_back(
          add_child(name, std::make_unique<ConformerLayer>(layer, settings, i > 0 ? layers_[0] : nullptr)));
      build.output(input.with_dim(dim_), name);
    }
    warn_of_shadowed_conformer_options(options);
  }

  bool has_layers() const override { return true; }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    return run_stack(*this, std::bind_front(&ConformerEncoder::run_layers, this), {embed(inputs[0], context)}, context);
  }

 private:
  Outputs run_layers(const Inputs& embedded, Context& context) const {
    Outputs outputs = embedded;
    for (const ConformerLayer* layer : layers_) {
      const Layer alone = [layer](const Inputs& x, Context& inner) { return Outputs{layer->forward(x[0], inner)}; };
      outputs.push_back(run_layer(alone, {outputs.back()}, context)[0]);
    }
    outputs.front() = outputs.back();
    return outputs;
  }

  void add_input_layers(const Options& options, int64_t in_dim, const Behavior& behavior) {
    if (const std::optional<Setting> setting = options.find("input_layer")) {
      const Options layer = setting->options();
      layer.choice("class", {ConvSubsample::kClassName}, ConvSubsample::kClassName);
      input_layer_ = add_child("input_layer", std::make_unique<ConvSubsample>(layer, in_dim, behavior));
      in_dim = input_layer_->out_dim();
    }
    if (options.get("input_projection", input_layer_ != nullptr || in_dim != dim_)) {
      projection_ = add_child("input_projection", std::make_unique<Linear>(in_dim, dim_, /*with_bias=*/false));
    } else if (in_dim != dim_) {
      throw options.error("input_projection", "is false, but the layers would get {} features in place of out_dim {}",
                          in_dim, dim_);
    }
  }

  Sequences embed(const Sequences& input, Context& context) const {
    Sequences x = input_layer_ != nullptr ? input_layer_->forward(input, context) : input;
    x.values = projection_ != nullptr ? projection_->forward(x.values, context) : x.values.to(context.compute_type);
    return x.with_values(input_dropout_(positions_->add_to(x, input_scale_), context));
  }

  int64_t dim_;
  const AbsolutePositions* positions_;
  double input_scale_;
  Dropout input_dropout_;
  const ConvSubsample* input_layer_ = nullptr;
  const Linear* projection_ = nullptr;
  std::vector<const ConformerLayer*> layers_;
};

}  // namespace

void register_conformer_class(Registry& registry) {
  registry.add<NodeClass>("conformer_encoder", maker_of<ConformerEncoder>());
}

}  // namespace rtrain
