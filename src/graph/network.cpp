#include "graph/network.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/notice.h"
#include "base/text.h"
#include "graph/agreement.h"
#include "graph/graph.h"
#include "graph/idle_options.h"
#include "graph/module_tree.h"
#include "graph/schedule.h"
#include "ops/packed_matrix.h"

namespace rtrain {

namespace {

std::optional<ops::WeightsType> read_weights_type(const Options& root) {
  using enum ops::WeightsType;
  const std::string name = root.choice("weights_dtype", {"auto", "float32", "bfloat16", "int8"}, "auto");
  if (name == "auto") {
    return std::nullopt;
  }
  return name == "float32" ? float32 : name == "bfloat16" ? bfloat16 : int8;
}

bool read_gradient_checkpointing(const Options& root, const Graph& graph) {
  const bool is_on = root.get("gradient_checkpointing", false);
  const auto has_layers = [](const Vertex& vertex) {
    return !vertex.definition.layer.empty() || (vertex.node != nullptr && vertex.node->has_layers());
  };
  if (is_on && std::ranges::none_of(graph.vertices(), has_layers)) {
    warn_once("no_effect", "{}: has no effect without a Transformer, a Conformer or a block with `repeat`",
              root.where("gradient_checkpointing"));
  }
  return is_on;
}

std::string with_commas(int64_t number) {
  return number < 1000 ? std::to_string(number) : fmt::format("{},{:03}", with_commas(number / 1000), number % 1000);
}

std::string sources_of(const Vertex& vertex) {
  std::vector<std::string> names;
  names.reserve(vertex.inputs.size());
  for (const Edge* input : vertex.inputs) {
    names.push_back(input->name);
  }
  for (const Vertex* lender : vertex.borrowed) {
    if (const std::string name = "(" + lender->name() + ")"; std::ranges::count(names, name) == 0) {
      names.push_back(name);
    }
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

const std::set<std::string>& Plan::data_keys() const { return schedule_->data_keys(); }

const std::set<std::string>& Plan::nodes() const { return schedule_->nodes(); }

struct Network::State {
  State(const Options& root, const Specs& data, Registry& registry)
      : graph(root, data, registry),
        parameters(ModuleTree(graph, root).parameters()),
        weights_type(read_weights_type(root)),
        recomputes_layers(read_gradient_checkpointing(root, graph)) {
    for (const Vertex& vertex : graph.vertices()) {
      if (vertex.loss) {
        losses.push_back(*vertex.loss);
      }
    }
    check_blanks(graph);
    check_vocabularies(graph);
    warn_of_idle_options(graph, root);
  }

  Graph graph;
  std::vector<NamedParameter> parameters;
  std::optional<ops::WeightsType> weights_type;
  bool recomputes_layers;
  std::vector<LossInfo> losses;
  Use use = Use::inference;
};

Network::Network(const Options& root, Specs data, Registry& registry)
    : state_(std::make_unique<State>(root, data, registry)) {}

Network::~Network() = default;

void Network::skip_options(const Options& root) {
  for (const char* key : {"network", "losses", "blocks", "behavior_version", "rf_dropout_broadcast", "weights_dtype",
                          "frozen", "lora", "gradient_checkpointing"}) {
    root.skip(key);
  }
}

const std::vector<LossInfo>& Network::losses() const { return state_->losses; }

const std::vector<NamedParameter>& Network::parameters() const { return state_->parameters; }

Spec Network::spec_of(const Setting& reference) const {
  return state_->graph.edge(reference.as<std::string>(), reference.where()).spec;
}

std::map<std::string, Spec::Search> Network::searches(const Plan& plan) const {
  std::map<std::string, Spec::Search> searches;
  for (const Vertex& vertex : state_->graph.vertices()) {
    if (vertex.is_search() && plan.nodes().contains(vertex.name())) {
      searches.emplace(vertex.name(), *vertex.outputs[0]->spec.search);
    }
  }
  return searches;
}

std::vector<Assumption> Network::sample_rates() const {
  std::vector<Assumption> rates;
  for (const Vertex& vertex : state_->graph.vertices()) {
    rates.insert(rates.end(), vertex.sample_rates.begin(), vertex.sample_rates.end());
  }
  return rates;
}

bool Network::has_lora() const {
  return std::ranges::any_of(state_->parameters,
                             [](const NamedParameter& named) { return named.parameter->is_low_rank_factor; });
}

bool Network::recomputes_layers() const { return state_->recomputes_layers; }

Network::Use Network::use() const { return state_->use; }

void Network::place(at::Device device, at::ScalarType compute_type, Use use) {
  using enum ops::WeightsType;
  state_->use = use;
  Parameter::Storage constant{device, state_->weights_type, ops::packing_pays(device, compute_type)};
  if (use == Use::conversion) {
    constant = {at::kCPU, std::nullopt};
  } else if (use == Use::training) {
    // A frozen matrix is saved as it is held, except under LoRA, and a backward pass would have to unpack it.
    constant.type = constant.type.value_or(has_lora() && compute_type == at::kBFloat16 ? bfloat16 : float32);
    constant.prepacked = constant.prepacked && constant.type != float32;
  } else if (!constant.type && compute_type == at::kBFloat16) {
    constant.type = bfloat16;
  }
  for (const NamedParameter& named : state_->parameters) {
    Parameter& parameter = *named.parameter;
    parameter.storage = use == Use::training && parameter.trainable ? Parameter::Storage{device} : constant;
    parameter.value.reset();
    parameter.packed.reset();
    parameter.drop_copies();
  }
}

void Network::initialize_missing(uint64_t seed, bool only_low_rank) {
  for (const NamedParameter& named : state_->parameters) {
    if (!named.parameter->has_values() && (named.parameter->is_low_rank_factor || !only_low_rank)) {
      at::Tensor value = at::empty(named.parameter->shape, at::kFloat);
      Rng rng = Rng(seed).derive(named.name);
      named.parameter->initializer(value, rng);
      named.parameter->assign(value);
    }
  }
}

Plan Network::plan(bool with_losses, const std::vector<std::string>& values) const {
  Plan plan;
  plan.schedule_ = std::make_shared<const Schedule>(state_->graph, with_losses, values);
  return plan;
}

Results Network::run(const Plan& plan, const NamedSequences& data, Context& context) const {
  context.recomputes_layers = state_->recomputes_layers && context.training && c10::GradMode::is_enabled();
  if (context.recomputes_layers) {
    context.graphs = nullptr;
  }
  return plan.schedule_->run(data, context);
}

std::string Network::describe() const {
  std::map<std::string, int64_t> counts, trained;
  int64_t total = 0;
  for (const NamedParameter& named : state_->parameters) {
    const int64_t count = named.parameter->is_buffer ? 0 : element_count(named.parameter->shape);
    counts[named.node] += count;
    trained[named.node] += named.parameter->trainable ? count : 0;
    total += count;
  }

  std::vector<TableRow> rows = {{"node", "class", "from", "value", "parameters"}};
  for (const Edge& edge : state_->graph.edges()) {
    if (edge.source == nullptr) {
      rows.push_back({edge.name, "(data)", "", edge.spec.describe(), ""});
    }
  }
  for (const Vertex& vertex : state_->graph.vertices()) {
    const int64_t count = counts[vertex.name()];
    const std::string frozen = trained[vertex.name()] == count ? ""
                               : trained[vertex.name()] == 0
                                   ? "(frozen) "
                                   : fmt::format("({} trained) ", with_commas(trained[vertex.name()]));
    rows.push_back({vertex.name(), vertex.class_name, sources_of(vertex),
                    vertex.loss ? "" : vertex.outputs[0]->spec.describe(),
                    count == 0 ? "" : frozen + with_commas(count)});
  }
  rows.push_back({"total", "", "", "", with_commas(total)});
  return as_table(rows, "<<<<>");
}

}  // namespace rtrain
