#include "graph/graph.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "graph/chain_decoder.h"

namespace rtrain {
namespace {

// Constructors call each other through their inputs, which takes stack.
constexpr size_t kMaxWaiting = 1000;

std::set<std::string> keys_of(const Specs& data) {
  std::set<std::string> keys;
  for (const auto& [key, spec] : data) {
    keys.insert(key);
  }
  return keys;
}

Behavior read_behavior(const Options& root) {
  const Behavior defaults;
  return {.version = root.at_least("behavior_version", 0, defaults.version),
          .dropout_broadcast = root.get("rf_dropout_broadcast", defaults.dropout_broadcast),
          .seed = uint64_t(root.get("random_seed", int64_t(defaults.seed)))};
}

LossInfo read_loss_info(const std::string& name, const Options& options) {
  return {.name = name,
          .scale = options.get("scale", 1.0),
          .normalized = options.get("use_normalized_loss", false),
          .as_error = options.get("as_error", false)};
}

}  // namespace

// Collects what one constructor declares.
class Graph::Builder final : public NodeBuilder {
 public:
  Builder(Graph& graph, Vertex& vertex) : graph_(graph), vertex_(vertex) {}

  Spec input(const Setting& reference) override {
    const Edge& edge = follow(reference);
    if (edge.spec.search) {
      throw reference.error("'{}' is a search, which can only be an output, feed a metric or be rescored", edge.name);
    }
    Spec spec = add_input(edge);
    // What a node makes of an alignment is none.
    spec.alignment.reset();
    return spec;
  }

  Spec input_of(const Setting& node, size_t index) override { return add_input(*vertex_of(node).inputs.at(index)); }

  std::optional<Spec> output_of(const std::string& origin, const std::string& name) override {
    const auto found = std::ranges::find(graph_.edges_, origin + "." + name, &Edge::name);
    const bool is_its_own = found != graph_.edges_.end() && found->source != nullptr && found->source->name() == origin;
    return is_its_own ? std::optional(add_input(*found)) : std::nullopt;
  }

  Spec search_input(const Setting& reference) override { return add_input(follow(reference)); }

  Spec peek(const Setting& reference) override { return follow(reference).spec; }

  const Node& borrow(const Setting& reference) override {
    return *vertex_.borrowed.emplace_back(&vertex_of(reference))->node;
  }

  Spec memory_input(std::string_view key) override {
    Spec spec = dense_sequence_input(key);
    vertex_.memory = vertex_.inputs.back();
    return spec;
  }

  std::optional<Spec> memory_of(const Setting& reference) override {
    const Edge* memory = vertex_of(reference).memory;
    return memory != nullptr ? std::optional(add_input(*memory)) : std::nullopt;
  }

  std::shared_ptr<const Decoder> decoder(const Setting& reference) override {
    const Vertex& last = vertex_of(reference);
    if (const auto* decoder = dynamic_cast<const Decoder*>(last.node)) {
      vertex_.borrowed.push_back(&last);
      // The graph owns it.
      return {std::shared_ptr<const Decoder>(), decoder};
    }
    return borrow_chain(*last.outputs[0], reference).decoder;
  }

  LabelReader reader_behind(const Setting& node, size_t index) override {
    return borrow_chain(*vertex_of(node).inputs.at(index), node);
  }

  void decoder_later(const Setting& reference, const Decoder*& place) override {
    graph_.loans_.push_back({vertex_.name(), reference, &place});
  }

  void output(Spec spec, std::string name) override { outputs_.emplace_back(std::move(name), std::move(spec)); }

  void count_as_error() override {
    if (!options().get("as_error", true)) {
      throw options().error("as_error", "{} has no gradient, so it is always as_error", vertex_.class_name);
    }
    vertex_.loss.value().as_error = true;
  }

  void use_blank(const Options& options, int64_t label) override {
    vertex_.blanks.push_back(
        {{peek(options.at("from")).origin, label, options.where("blank_index")}, !options.find("blank_index")});
    if (vertex_.loss) {
      vertex_.loss->needs_frames_for_labels = true;
    }
  }

  void expect_sample_rate(const Options& options, int64_t rate) override {
    vertex_.sample_rates.push_back({peek(options.at("from")).origin, rate, options.where("sampling_rate")});
  }

  const std::string& name() const override { return vertex_.name(); }
  const Options& options() const override { return vertex_.definition.options; }
  const Behavior& behavior() const override { return graph_.behavior_; }
  Registry& registry() const override { return graph_.registry_; }

  const std::vector<std::pair<std::string, Spec>>& outputs() const { return outputs_; }

 private:
  const Edge& follow(const Setting& reference) { return graph_.follow(reference, vertex_.definition.surroundings); }

  Spec add_input(const Edge& edge) { return vertex_.inputs.emplace_back(&edge)->spec; }

  LabelReader borrow_chain(const Edge& last, const Setting& reference) {
    const std::vector<const Vertex*> chain = chain_ending_in(last, reference);
    vertex_.borrowed.insert(vertex_.borrowed.end(), chain.begin(), chain.end());
    const Edge& labels = *chain.front()->inputs[0];
    return {make_chain_decoder(chain),
            labels.source != nullptr ? labels.source->node->prepended_labels() : std::vector<int64_t>(),
            labels.spec.classes.value()};
  }

  const Vertex& vertex_of(const Setting& reference) {
    const Edge& edge = follow(reference);
    if (edge.source == nullptr || edge.source->outputs.front() != &edge) {
      throw reference.error("'{}' is {}, but a node is needed", edge.name,
                            edge.source == nullptr ? "a data key" : "a part of a node");
    }
    return *edge.source;
  }

  Graph& graph_;
  Vertex& vertex_;
  std::vector<std::pair<std::string, Spec>> outputs_;
};

Graph::Graph(const Options& root, const Specs& data, Registry& registry)
    : registry_(registry),
      behavior_(read_behavior(root)),
      definitions_(root, registry.names<NodeClass>(), keys_of(data)) {
  for (const auto& [key, spec] : data) {
    named_.emplace(key, &add_edge(key, spec, nullptr));
  }
  for (const Definition& definition : definitions_.all()) {
    if (!named_.contains(definition.name)) {
      build(definition);
    }
  }
  const Options losses = root.child_or_empty("losses");
  for (const std::string& name : losses.keys()) {
    const Options options = losses.child(name);
    const std::string path = "losses." + name;
    build({.name = path, .options = options, .surroundings = "", .param_prefix = path + "."},
          read_loss_info(name, options));
  }
  for (const Loan& loan : loans_) {
    settle(loan);
  }
}

void Graph::settle(const Loan& loan) {
  Vertex& borrower = *std::ranges::find(vertices_, loan.borrower, &Vertex::name);
  const Vertex* lender = follow(loan.reference, borrower.definition.surroundings).source;
  *loan.place = lender != nullptr ? dynamic_cast<const Decoder*>(lender->node) : nullptr;
  if (*loan.place == nullptr || lender->memory != borrower.inputs.at(0)) {
    throw loan.reference.error("expected a decoder that attends to '{}'", borrower.inputs[0]->name);
  }
  borrower.borrowed.push_back(lender);
}

void Graph::build(const Definition& definition, std::optional<LossInfo> loss) {
  const Options& options = definition.options;
  const std::string class_name =
      options.choice("class", loss ? registry_.names<LossClass>() : registry_.names<NodeClass>());
  Vertex draft = {.definition = definition, .class_name = class_name, .loss = std::move(loss)};
  Builder builder(*this, draft);
  waiting_.push_back(definition.name);
  if (draft.loss) {
    draft.module = registry_.find<LossClass>(options)(options, builder);
  } else {
    std::unique_ptr<Node> node = registry_.find<NodeClass>(options)(options, builder);
    draft.node = node.get();
    draft.module = std::move(node);
  }
  waiting_.pop_back();
  options.reject_unread();

  Vertex& vertex = vertices_.emplace_back(std::move(draft));
  for (auto [name, spec] : builder.outputs()) {
    // A node may copy its input's spec, but only a data key has a vocabulary that `vocab_of` can name.
    spec.label_name = nullptr;
    spec.vocabulary = nullptr;
    vertex.outputs.push_back(&add_edge(name.empty() ? vertex.name() : vertex.name() + "." + name, spec, &vertex));
  }
  if (!vertex.loss) {
    named_.emplace(vertex.name(), vertex.outputs.at(0));
  }
}

const Edge& Graph::follow(const Setting& reference, const std::string& surroundings) {
  const Definitions::Target target = definitions_.resolve(reference.as<std::string>(), surroundings, reference.where());
  if (!named_.contains(target.name)) {
    if (const auto first = std::ranges::find(waiting_, target.name); first != waiting_.end()) {
      throw reference.error("the nodes read each other in a cycle: {} -> {}", fmt::join(first, waiting_.end(), " -> "),
                            target.name);
    }
    if (waiting_.size() >= kMaxWaiting) {
      throw reference.error("more than {} nodes in a row stand before their inputs; write inputs first", kMaxWaiting);
    }
    build(definitions_.at(target.name));
  }
  return edge(target, reference.where());
}

const Edge& Graph::edge(const std::string& name, const std::string& where) const {
  return edge(definitions_.resolve(name, "", where), where);
}

const Edge& Graph::edge(const Definitions::Target& target, const std::string& where) const {
  const Edge& own = *named_.at(target.name);
  if (target.output.empty()) {
    return own;
  }
  const std::string name = target.name + "." + target.output;
  if (own.source == nullptr || own.source->outputs.size() == 1) {
    throw InputError("{}: there is no node '{}', and '{}' has no further outputs", where, name, target.name);
  }
  const std::vector<const Edge*>& outputs = own.source->outputs;
  const auto found = std::ranges::find(outputs, name, &Edge::name);
  if (found == outputs.end()) {
    throw InputError("{}: there is no node '{}'; the further outputs of '{}' run from {} to {}", where, name,
                     target.name, outputs[1]->name, outputs.back()->name);
  }
  return **found;
}

const Edge& Graph::add_edge(std::string name, Spec spec, const Vertex* source) {
  if (spec.origin.empty()) {
    spec.origin = name;
  }
  edges_.push_back({edges_.size(), std::move(name), std::move(spec), source});
  return edges_.back();
}

}  // namespace rtrain
