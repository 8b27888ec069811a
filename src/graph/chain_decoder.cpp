#include "graph/chain_decoder.h"

#include "ops/transfer.h"

namespace rtrain {
namespace {

struct ChainState final : DecoderState {
  void select(const std::vector<int64_t>& rows) override {
    at::Tensor index;
    for (Stepwise::State& state : of_nodes) {
      for (at::Tensor& tensor : state) {
        if (!index.defined()) {
          index = to_device(rows, tensor.device());
        }
        tensor = tensor.index_select(0, index);
      }
    }
  }

  std::vector<Stepwise::State> of_nodes;
};

class ChainDecoder final : public Decoder {
 public:
  explicit ChainDecoder(const std::vector<const Vertex*>& chain) : chain_(chain) {}

  int64_t num_labels() const override { return chain_.back()->outputs[0]->spec.dim(); }

  std::unique_ptr<DecoderState> start(int64_t /*sources*/, const Sequences* /*memory*/,
                                      Context& /*context*/) const override {
    auto state = std::make_unique<ChainState>();
    state->of_nodes.resize(chain_.size());
    return state;
  }

  at::Tensor logits(const at::Tensor& hidden, Context& /*context*/) const override { return hidden; }

  at::Tensor advance(const Sequences& labels, DecoderState& state, Context& context) const override {
    std::vector<Stepwise::State>& states = dynamic_cast<ChainState&>(state).of_nodes;
    at::Tensor x = labels.values;
    for (size_t i = 0; i < chain_.size(); ++i) {
      const Node& node = *chain_[i]->node;
      x = context.within(node, [&] { return dynamic_cast<const Stepwise&>(node).step(x, states[i], context); });
    }
    return x;
  }

 private:
  std::vector<const Vertex*> chain_;
};

}  // namespace

std::vector<const Vertex*> chain_ending_in(const Vertex& last, const Setting& reference) {
  const auto refusal = [&](const std::string& reason) {
    return reference.error(
        "'{}' cannot predict one label at a time: {}. Name a transformer_decoder, or the end of a chain of "
        "embedding, lstm, linear, norm, dropout and function nodes",
        last.name(), reason);
  };
  const Spec& result = last.outputs[0]->spec;
  if (result.kind != Spec::Kind::real || result.frame_shape.size() != 1) {
    throw refusal(fmt::format("it is {}, not logits", result.describe()));
  }
  std::vector<const Vertex*> chain;
  for (const Edge* edge = last.outputs[0]; !edge->spec.classes; edge = edge->source->inputs[0]) {
    if (edge->source == nullptr) {
      throw refusal(fmt::format("it starts at '{}', which is not labels", edge->name));
    }
    const auto* stepwise = dynamic_cast<const Stepwise*>(edge->source->node);
    if (stepwise == nullptr || !stepwise->is_causal()) {
      throw refusal(fmt::format("'{}' ({}) {}", edge->name, edge->source->class_name,
                                stepwise == nullptr ? "is not such a node" : "looks ahead"));
    }
    chain.push_back(edge->source);
  }
  return {chain.rbegin(), chain.rend()};
}

std::shared_ptr<const Decoder> make_chain_decoder(const std::vector<const Vertex*>& chain) {
  return std::make_shared<const ChainDecoder>(chain);
}

}  // namespace rtrain
