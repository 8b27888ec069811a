#include "graph/network.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "graph/agreement.h"
#include "graph/graph.h"
#include "graph/idle_options.h"
#include "graph/schedule.h"
#include "ops/packed_matrix.h"

namespace rtrain {

// Gives the modules of each node their paths, and lists their parameters by name.
class ModuleTree {
 public:
  explicit ModuleTree(const Graph& graph) {
    for (const Vertex& vertex : graph.vertices()) {
      vertex.module->class_name_ = vertex.class_name;
      visit(*vertex.module, vertex.name(), vertex.definition.param_prefix, vertex);
    }
    for (const auto& [name, parameter] : aliases_) {
      std::ranges::find(parameters_, parameter, &NamedParameter::parameter)->aliases.push_back(name);
    }
  }

  const std::vector<NamedParameter>& parameters() const { return parameters_; }

 private:
  void visit(Module& module, const std::string& path, const std::string& prefix, const Vertex& vertex) {
    module.path_ = path;
    for (const auto& [name, parameter] : module.parameters_) {
      parameter->trainable = vertex.definition.trainable && !parameter->is_buffer;
      parameters_.push_back({.name = claim(prefix + name, vertex),
                             .aliases = {},
                             .node = vertex.name(),
                             .module_class = module.class_name(),
                             .parameter = parameter.get()});
    }
    for (const auto& [name, parameter] : module.aliases_) {
      aliases_.emplace_back(claim(prefix + name, vertex), parameter);
    }
    for (const auto& [name, child] : module.children_) {
      if (name.empty()) {
        visit(*child, path, prefix, vertex);
      } else {
        visit(*child, fmt::format("{}.{}", path, name), fmt::format("{}{}.", prefix, name), vertex);
      }
    }
  }

  std::string claim(const std::string& name, const Vertex& vertex) {
    const auto [owner, is_new] = owners_.emplace(name, vertex.name());
    if (!is_new) {
      throw vertex.definition.options.setting().error(
          "its parameter '{}' has the same name as one of '{}'; change a node's name or param_prefix", name,
          owner->second);
    }
    return name;
  }

  std::vector<NamedParameter> parameters_;
  std::vector<std::pair<std::string, const Parameter*>> aliases_;
  std::map<std::string, std::string> owners_;
};

namespace {

std::optional<ops::WeightsType> read_weights_type(const Options& root) {
  using enum ops::WeightsType;
  const std::string name = root.choice("weights_dtype", {"auto", "float32", "bfloat16", "int8"}, "auto");
  if (name == "auto") {
    return std::nullopt;
  }
  return name == "float32" ? float32 : name == "bfloat16" ? bfloat16 : int8;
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
      : graph(root, data, registry), parameters(ModuleTree(graph).parameters()), weights_type(read_weights_type(root)) {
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
  std::vector<LossInfo> losses;
  Use use = Use::inference;
};

Network::Network(const Options& root, Specs data, Registry& registry)
    : state_(std::make_unique<State>(root, data, registry)) {}

Network::~Network() = default;

void Network::skip_options(const Options& root) {
  for (const char* key : {"network", "losses", "blocks", "behavior_version", "rf_dropout_broadcast", "weights_dtype"}) {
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

Network::Use Network::use() const { return state_->use; }

void Network::place(at::Device device, at::ScalarType compute_type, Use use) {
  using enum ops::WeightsType;
  state_->use = use;
  Parameter::Storage constant{device, state_->weights_type, ops::packing_pays(device, compute_type)};
  if (use == Use::training) {
    // A frozen matrix is saved as it is held, and a backward pass would have to unpack it.
    constant.type = constant.type.value_or(float32);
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

void Network::initialize_missing(uint64_t seed) {
  for (const NamedParameter& named : state_->parameters) {
    if (!named.parameter->has_values()) {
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
  return plan.schedule_->run(data, context);
}

std::string Network::describe() const {
  std::map<std::string, int64_t> counts;
  int64_t total = 0;
  for (const NamedParameter& named : state_->parameters) {
    const int64_t count = named.parameter->is_buffer ? 0 : element_count(named.parameter->shape);
    counts[named.node] += count;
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
    const std::string frozen = vertex.definition.trainable ? "" : "(frozen) ";
    rows.push_back({vertex.name(), vertex.class_name, sources_of(vertex),
                    vertex.loss ? "" : vertex.outputs[0]->spec.describe(),
                    count == 0 ? "" : frozen + with_commas(count)});
  }
  rows.push_back({"total", "", "", "", with_commas(total)});
  return as_table(rows, "<<<<>");
}

}  // namespace rtrain
