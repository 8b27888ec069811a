#include "graph/chain_decoder.h"

#include <ATen/ops/cat.h>

#include "graph/logits.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

struct ChainState final : DecoderState {
  void select(const std::vector<int64_t>& parents) override {
    if (of_decoder) {
      of_decoder->select(parents);
    }
    at::Tensor index;
    for (Stepwise::State& state : of_nodes) {
      for (at::Tensor& tensor : state) {
        if (!index.defined()) {
          index = to_device(parents, tensor.device());
        }
        tensor = tensor.index_select(0, index);
      }
    }
  }

  std::vector<Stepwise::State> of_nodes;
  // If the chain starts with a Decoder.
  std::unique_ptr<DecoderState> of_decoder;
};

// Steps only some of `total` hypotheses. Those that have never taken a step have a state of zeros.
at::Tensor step_some_hypotheses(const Stepwise& node, const at::Tensor& frames, std::vector<int64_t> hypotheses,
                                int64_t total, Stepwise::State& state, Context& context) {
  if (std::ssize(hypotheses) == total) {
    return node.step(frames, state, context);
  }
  const at::Tensor index = to_device(std::move(hypotheses), frames.device());
  Stepwise::State stepped;
  for (const at::Tensor& tensor : state) {
    stepped.push_back(tensor.index_select(0, index));
  }
  at::Tensor result = node.step(frames, stepped, context);
  for (size_t i = 0; i < stepped.size(); ++i) {
    if (i == state.size()) {
      Shape shape = stepped[i].sizes().vec();
      shape[0] = total;
      state.push_back(stepped[i].new_zeros(shape));
    }
    state[i] = state[i].index_copy(0, index, stepped[i]);
  }
  return result;
}

// Runs a node that has a state over the new frames of all hypotheses, one position after the other.
at::Tensor step_through_frames(const Stepwise& node, const Sequences& frames, Stepwise::State& state,
                               Context& context) {
  const Layout& layout = *frames.layout;
  std::vector<at::Tensor> results;
  // For each frame, the row of its result when all results are joined.
  std::vector<int64_t> result_rows(layout.rows());
  int64_t num_results = 0;
  for (int64_t position = 0; position < layout.max_length(); ++position) {
    std::vector<int64_t> hypotheses;
    std::vector<int64_t> rows;
    for (int64_t i = 0; i < layout.size(); ++i) {
      if (position < layout.lengths()[i]) {
        hypotheses.push_back(i);
        rows.push_back(layout.offsets()[i] + position);
        result_rows[rows.back()] = num_results++;
      }
    }
    const at::Tensor x = layout.max_length() == 1
                             ? frames.values
                             : frames.values.index_select(0, to_device(std::move(rows), layout.device()));
    results.push_back(step_some_hypotheses(node, x, std::move(hypotheses), layout.size(), state, context));
  }
  return results.size() == 1 ? results[0]
                             : at::cat(results).index_select(0, to_device(std::move(result_rows), layout.device()));
}

class ChainDecoder final : public Decoder {
 public:
  explicit ChainDecoder(const std::vector<const Vertex*>& chain) : num_labels_(chain.back()->outputs[0]->spec.dim()) {
    for (const Vertex* vertex : chain) {
      body_.push_back(vertex->node);
    }
    for (auto node = body_.end(); node != body_.begin();) {
      --node;
      if (dynamic_cast<const FrameNode*>(*node) == nullptr) {
        break;
      }
      if (dynamic_cast<const LogitsSource*>(*node) != nullptr) {
        head_.assign(node, body_.end());
        body_.erase(node, body_.end());
        break;
      }
    }
  }

  int64_t num_labels() const override { return num_labels_; }

  std::unique_ptr<DecoderState> start(int64_t sources, const Sequences* /*memory*/, Context& context) const override {
    auto state = std::make_unique<ChainState>();
    if (const auto* first = dynamic_cast<const Decoder*>(body_.front())) {
      state->of_decoder = first->start(sources, nullptr, context);
    }
    state->of_nodes.resize(body_.size());
    return state;
  }

  at::Tensor advance(const Sequences& labels, DecoderState& state, Context& context) const override {
    auto& own = dynamic_cast<ChainState&>(state);
    std::vector<Stepwise::State>& states = own.of_nodes;
    Sequences x = labels;
    for (size_t i = 0; i < body_.size(); ++i) {
      const Node& node = *body_[i];
      if (const auto* decoder = dynamic_cast<const Decoder*>(&node)) {
        x.values = decoder->logits(decoder->advance(x, *own.of_decoder, context), context);
        continue;
      }
      x.values = context.within(node, [&] {
        if (const auto* frame_node = dynamic_cast<const FrameNode*>(&node)) {
          return frame_node->apply(x.values, context);
        }
        return x.layout->rows() == 0 ? node.forward({x}, context)[0].values
                                     : step_through_frames(dynamic_cast<const Stepwise&>(node), x, states[i], context);
      });
    }
    return x.values;
  }

  at::Tensor logits(const at::Tensor& hidden, Context& context) const override {
    at::Tensor x = hidden;
    for (const Node* node : head_) {
      x = context.within(*node, [&] { return dynamic_cast<const FrameNode&>(*node).apply(x, context); });
    }
    return x;
  }

 private:
  int64_t num_labels_;
  // The head is the last linear node and what follows it, if none of that has a state. The body is the rest.
  std::vector<const Node*> body_;
  std::vector<const Node*> head_;
};

}  // namespace

std::vector<const Vertex*> chain_ending_in(const Edge& last, const Setting& reference) {
  const auto refusal = [&](const std::string& reason) {
    return reference.error(
        "'{}' cannot predict one label at a time: {}. Name a transformer_decoder, or the end of a chain of "
        "embedding, lstm, causal conv, linear, norm, dropout and function nodes",
        last.name, reason);
  };
  const Spec& result = last.spec;
  if (result.kind != Spec::Kind::real || result.frame_shape.size() != 1) {
    throw refusal(fmt::format("it is {}, not logits", result.describe()));
  }
  std::vector<const Vertex*> chain;
  for (const Edge* edge = &last; !edge->spec.classes; edge = edge->source->inputs[0]) {
    if (edge->source == nullptr) {
      throw refusal(fmt::format("it starts at '{}', which is not labels", edge->name));
    }
    const auto* stepwise = dynamic_cast<const Stepwise*>(edge->source->node);
    const bool is_language_model = dynamic_cast<const Decoder*>(edge->source->node) != nullptr &&
                                   edge->source->memory == nullptr && edge == edge->source->outputs[0];
    if (!is_language_model && (stepwise == nullptr || !stepwise->is_causal())) {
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
