#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "base/error.h"
#include "graph/capture/stack_graphs.h"
#include "graph/decoder.h"
#include "graph/layer.h"
#include "graph/logits.h"
#include "nn/class_groups.h"
#include "nn/layers/linear.h"
#include "nn/layers/positions.h"
#include "nn/models/transformer_layer.h"
#include "ops/cache_slots.h"

// The Transformer of Vaswani et al. (2017).
namespace rtrain {
namespace {

// A node whose embedding another may share.
class EmbeddingOwner {
 public:
  virtual ~EmbeddingOwner() = default;
  // Null if its input is not labels.
  virtual const Embedding* embedding() const = 0;
};

// From the node's input to what the first layer gets.
class TransformerInput final : public Module {
 public:
  TransformerInput(const Options& options, NodeBuilder& build, const Inherited& model, bool in_decoder)
      : dim_(options.at_least("embed_dim", 1, model.dim)),
        positions_(add_child("pos_enc", std::make_unique<AbsolutePositions>(options, dim_, /*on_by_default=*/true))),
        dropout_{read_dropout_rate(options, "input_dropout", model.dropout.rate)} {
    if (const std::optional<Setting> owner = options.find("embedding_of")) {
      share_embedding(*owner, build);
    } else if (!in_decoder && options.has("input_embedding") && !options.find("input_embedding")) {
      take_as_it_is(options, build);
    } else if (!in_decoder &&
               options.child_or_empty("input_embedding").choice("class", {"embedding", "linear"}, "embedding") ==
                   "linear") {
      add_linear(options.child("input_embedding"), build);
    } else {
      add_embedding(build);
    }
    require_time(options.at("from"), spec_);
    if (embedding_ != nullptr) {
      padding_label_ = options.maybe<int64_t>("padding_label");
    }

    if (embedding_ != nullptr || linear_ != nullptr) {
      scale_ = options.get("input_embedding_scale", std::sqrt(static_cast<double>(model.dim)));
    }
    if (options.find("embed_dim")) {
      projection_ = add_child("input_embedding_proj", std::make_unique<Linear>(dim_, model.dim, false));
    }
  }

  const Spec& spec() const { return spec_; }
  int64_t dim() const { return dim_; }
  const Embedding* embedding() const { return embedding_; }

  at::Tensor forward(const Sequences& x, Context& context) const {
    return finish(positions_->add_to(x.with_values(embed(x.values, context)), scale_), context);
  }

  // For the new labels of a search.
  at::Tensor advance(const at::Tensor& labels, const ops::CacheLookup& lookup, Context& context) const {
    return finish(positions_->add_to(embed(labels, context), lookup.positions, lookup.keys->max_length(), scale_),
                  context);
  }

 private:
  void add_embedding(NodeBuilder& build) {
    spec_ = build.label_input("from");
    embedding_ = add_child("input_embedding", std::make_unique<Embedding>(*spec_.classes, dim_));
  }

  void share_embedding(const Setting& reference, NodeBuilder& build) {
    spec_ = build.label_input("from");
    const auto* owner = dynamic_cast<const EmbeddingOwner*>(&build.borrow(reference));
    const Shape needed{*spec_.classes, dim_};
    if (owner == nullptr || owner->embedding() == nullptr || owner->embedding()->weight()->shape != needed) {
      throw reference.error("expected a Transformer that embeds {} labels in {} features", needed[0], needed[1]);
    }
    embedding_ = add_child("input_embedding", std::make_unique<Embedding>(owner->embedding()->weight()));
  }

  void add_linear(const Options& options, NodeBuilder& build) {
    spec_ = build.dense_input("from");
    linear_ = add_child("input_embedding", std::make_unique<Linear>(spec_.dim(), dim_, options.get("with_bias", true)));
  }

  void take_as_it_is(const Options& options, NodeBuilder& build) {
    spec_ = build.dense_input("from");
    if (spec_.dim() != dim_) {
      throw options.error("input_embedding", "the input has {} features, not {}; use input_embedding: linear",
                          spec_.dim(), dim_);
    }
    if (options.find("input_embedding_scale")) {
      throw options.error("input_embedding_scale", "without an input_embedding the input is not scaled; remove this");
    }
  }

  at::Tensor embed(const at::Tensor& x, Context& context) const {
    if (embedding_ != nullptr) {
      const at::Tensor rows = embedding_->forward(x, context);
      const bool spares_a_row = padding_label_ && rows.requires_grad();
      return spares_a_row ? at::where(x.eq(*padding_label_).unsqueeze(1), rows.detach(), rows) : rows;
    }
    return linear_ != nullptr ? linear_->forward(x, context) : x.to(context.compute_type);
  }

  at::Tensor finish(const at::Tensor& x, Context& context) const {
    const at::Tensor dropped = dropout_(x, context);
    return projection_ != nullptr ? projection_->forward(dropped, context) : dropped;
  }

  Spec spec_;
  int64_t dim_;
  double scale_ = 1;
  const AbsolutePositions* positions_;
  Dropout dropout_;
  const Embedding* embedding_ = nullptr;
  // Looking this label up gives the embedding no gradient.
  std::optional<int64_t> padding_label_;
  const Linear* linear_ = nullptr;
  const Linear* projection_ = nullptr;
};

// What the encoder and the decoder share.
class Transformer : public Node, public EmbeddingOwner {
 public:
  const Embedding* embedding() const override { return input_->embedding(); }
  bool has_layers() const override { return true; }

 protected:
  Transformer(const Options& options, NodeBuilder& build, bool in_decoder)
      : model_(Inherited::defaults(options.at_least("model_dim", 1, 512), 8, build.behavior())
                   .with_layer_options(options)),
        input_(add_child("", std::make_unique<TransformerInput>(options, build, model_, in_decoder))) {}

  // Also declares the outputs: `result`, and that of each layer.
  void add_layers(const Options& options, NodeBuilder& build, TransformerLayer::Role role, const Spec& result) {
    role.norm_first = options.get("norm_first", true);
    const Inherited inherited = role.in_decoder ? model_.with_ff_options(options) : model_;
    const int64_t num_layers = options.at_least("num_layers", 1);
    build.output(result);
    for (int64_t i = 0; i < num_layers; ++i) {
      const std::string name = fmt::format("layers.{}", i);
      role.index = i;
      layers_.push_back(add_child(name, std::make_unique<TransformerLayer>(options, inherited, role)));
      build.output(input_->spec().with_dim(model_.dim), name);
      role.first = layers_.front();
    }
    warn_of_shadowed_transformer_options(options, role.in_decoder);
    if (options.get("final_norm", role.norm_first)) {
      final_norm_ = add_child("final_layer_norm", std::make_unique<Norm>(options.child_or_empty("norm"), model_.dim));
    }
  }

  // The norm that the output of a layer goes into, or null.
  const Norm* norm_after(size_t layer) const {
    return layer + 1 < layers_.size() ? layers_[layer + 1]->input_norm() : final_norm_;
  }

  at::Tensor apply_final_norm(const ResidualStream& x) const {
    const at::Tensor normalized = final_norm_ != nullptr ? x.normalized(*final_norm_) : x.values();
    return output_scale_ == 1 ? normalized : normalized * output_scale_;
  }

  // `inputs` are the embedded input and, if there is one, the encoder's output.
  Outputs run_layers(const Inputs& inputs, const LayoutPtr& queries, Context& context) const {
    if (context.recomputes_layers) {
      return run_layers_apart(inputs, queries, context);
    }
    Outputs outputs(1);
    ResidualStream x(inputs[0].values, context);
    for (size_t i = 0; i < layers_.size(); ++i) {
      layers_[i]->forward(x, inputs[0].layout, inputs.size() > 1 ? &inputs[1] : nullptr, queries, norm_after(i),
                          context);
      outputs.push_back(inputs[0].with_values(x.values()));
    }
    outputs[0] = inputs[0].with_values(apply_final_norm(x));
    return outputs;
  }

  // The same with each layer as a function of its inputs alone, so none applies the norm of the next.
  Outputs run_layers_apart(Inputs inputs, const LayoutPtr& queries, Context& context) const {
    Outputs outputs(1);
    for (const TransformerLayer* layer : layers_) {
      const Layer alone = [layer, queries](const Inputs& own, Context& inner) -> Outputs {
        ResidualStream x(own[0].values, inner);
        layer->forward(x, own[0].layout, own.size() > 1 ? &own[1] : nullptr, queries, nullptr, inner);
        return {own[0].with_values(x.values())};
      };
      inputs[0] = outputs.emplace_back(run_layer(alone, inputs, context)[0]);
    }
    outputs[0] = inputs[0].with_values(apply_final_norm(ResidualStream(inputs[0].values, context)));
    return outputs;
  }

  Inputs embedded(Inputs inputs, Context& context) const {
    inputs[0].values = input_->forward(inputs[0], context);
    return inputs;
  }

  // For an input that has one sequence for each of the encoder's, or no encoder. CUDA graphs can record this case.
  Outputs run_in_pairs(const Inputs& inputs, Context& context) const {
    const Stack stack = [this](const Inputs& x, Context& inner) { return run_layers(x, x[0].layout, inner); };
    return run_stack(*this, stack, embedded(inputs, context), context);
  }

  Inherited model_;
  const TransformerInput* input_;
  std::vector<const TransformerLayer*> layers_;
  const Norm* final_norm_ = nullptr;
  // A decoder's logits_scale.
  double output_scale_ = 1;
};

class TransformerEncoder final : public Transformer {
 public:
  TransformerEncoder(const Options& options, NodeBuilder& build) : Transformer(options, build, false) {
    add_layers(options, build, {}, input_->spec().with_dim(model_.dim));
  }

  Outputs forward(const Inputs& inputs, Context& context) const override { return run_in_pairs(inputs, context); }
};

class TransformerState final : public DecoderState {
 public:
  // `encoder` is null without one.
  TransformerState(int64_t sources, LayoutPtr encoder)
      : slots(sources), sources_(sources), encoder_(std::move(encoder)) {
    std::iota(sources_.begin(), sources_.end(), 0);
  }

  void select(const std::vector<int64_t>& parents) override {
    std::vector<int64_t> selected(parents.size());
    std::ranges::transform(parents, selected.begin(), [&](int64_t parent) { return sources_.at(parent); });
    TORCH_CHECK(!encoder_ || std::ranges::is_sorted(selected),
                "the hypotheses of a source must stay together, in order");
    sources_ = std::move(selected);
    slots.select(parents);
  }

  // Cross-attention takes the new labels of all hypotheses of a source as one sequence of queries.
  const ops::CacheLookup& encoder_lookup(const Layout& labels) {
    if (encoder_) {
      Lengths counts(encoder_->size());
      for (size_t i = 0; i < sources_.size(); ++i) {
        counts[sources_[i]] += labels.lengths()[i];
      }
      if (counts != query_counts_) {
        encoder_lookup_ = ops::CacheLookup::of_memory(*encoder_, counts);
        query_counts_ = std::move(counts);
      }
    }
    return encoder_lookup_;
  }

  ops::CacheSlots slots;
  std::vector<TransformerLayer::Caches> caches;

 private:
  // For each hypothesis.
  std::vector<int64_t> sources_;
  LayoutPtr encoder_;
  // Most steps have as many queries for each source as the step before, and so keep its lookup.
  Lengths query_counts_;
  ops::CacheLookup encoder_lookup_;
};

class TransformerDecoder final : public Transformer, public Decoder, public LogitsSource {
 public:
  TransformerDecoder(const Options& options, NodeBuilder& build) : Transformer(options, build, true) {
    const Spec& labels = input_->spec();
    if (options.find("encoder")) {
      const Spec encoder = build.memory_input("encoder");
      if (encoder.nesting > labels.nesting) {
        require_same_nesting(options.at("encoder"), encoder, labels);
      }
      encoder_dim_ = encoder.dim();
      levels_below_encoder_ = labels.nesting - encoder.nesting;
    }
    add_layers(options, build, {.in_decoder = true, .encoder_dim = encoder_dim_}, labels.with_dim(*labels.classes));
    logits_ = add_child("logits", make_logits(options));
    output_scale_ = options.get("logits_scale", 1.0);
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    Outputs outputs = forward_to_hidden(inputs, context);
    outputs[0].values = logits_->forward(outputs[0].values, context);
    return outputs;
  }

  const OutputLayer& output_layer() const override { return *logits_; }

  Outputs forward_to_hidden(const Inputs& inputs, Context& context) const override {
    if (!encoder_dim_) {
      return run_in_pairs(inputs, context);
    }
    const LayoutPtr queries = queries_by_source(inputs[0].layout, *inputs[1].layout, levels_below_encoder_);
    return levels_below_encoder_ == 0 ? run_in_pairs(inputs, context)
                                      : run_layers(embedded(inputs, context), queries, context);
  }

  int64_t num_labels() const override { return *input_->spec().classes; }

  std::unique_ptr<DecoderState> start(int64_t sources, const Sequences* memory, Context& context) const override {
    if (encoder_dim_ && memory == nullptr) {
      throw Error("{} attends to an encoder, so it cannot run without that encoder's output", path());
    }
    const at::NoGradGuard no_gradients;
    auto state = std::make_unique<TransformerState>(sources, encoder_dim_ ? memory->layout : nullptr);
    for (const TransformerLayer* layer : layers_) {
      state->caches.push_back(layer->start(memory, context));
    }
    return state;
  }

  at::Tensor advance(const Sequences& labels, DecoderState& decoder_state, Context& context) const override {
    const at::NoGradGuard no_gradients;
    auto& state = dynamic_cast<TransformerState&>(decoder_state);
    const ops::CacheLookup self_lookup = state.slots.extend(labels.layout);
    if (labels.layout->rows() == 0) {
      return at::empty({0, model_.dim}, labels.values.options().dtype(context.compute_type));
    }
    const ops::CacheLookup& cross_lookup = state.encoder_lookup(*labels.layout);
    return context.within(*this, [&] {
      ResidualStream x(input_->advance(labels.values, self_lookup, context), context);
      for (size_t i = 0; i < layers_.size(); ++i) {
        layers_[i]->advance(x, state.caches[i], self_lookup, cross_lookup, norm_after(i), context);
      }
      return apply_final_norm(x);
    });
  }

  at::Tensor logits(const at::Tensor& hidden, Context& context) const override {
    const at::NoGradGuard no_gradients;
    return context.within(*this, [&] { return logits_->forward(hidden, context); });
  }

 private:
  std::unique_ptr<Linear> make_logits(const Options& options) const {
    const bool with_bias = options.get("logits_with_bias", false);
    if (!options.get("share_embedding", input_->dim() == model_.dim)) {
      return std::make_unique<Linear>(model_.dim, *input_->spec().classes, with_bias);
    }
    if (input_->dim() != model_.dim) {
      throw options.error("share_embedding", "embed_dim {} differs from model_dim {}, so no matrix can serve for both",
                          input_->dim(), model_.dim);
    }
    if (with_bias && !options.find("share_embedding")) {
      throw options.error(
          "logits_with_bias",
          "the embedding is shared by default; also set share_embedding: false, or true if that is meant");
    }
    return std::make_unique<Linear>(embedding()->weight(), with_bias);
  }

  std::optional<int64_t> encoder_dim_;
  int levels_below_encoder_ = 0;
  const Linear* logits_;
};

}  // namespace

void register_transformers(Registry& registry) {
  registry.add<NodeClass>("transformer_encoder", maker_of<TransformerEncoder>());
  registry.add<NodeClass>("transformer_decoder", maker_of<TransformerDecoder>());
}

}  // namespace rtrain
