#include "graph/module_tree.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "graph/name_patterns.h"

namespace rtrain {
namespace {

bool is_attention_or_feed_forward(const Module& module) {
  return module.class_name().ends_with("_attention") || module.class_name().find("feed_forward") != std::string::npos;
}

void freeze_parameter(Parameter& parameter) {
  parameter.trainable = false;
  parameter.is_frozen = true;
}

}  // namespace

ModuleTree::ModuleTree(const Graph& graph, const Options& root) {
  for (const Vertex& vertex : graph.vertices()) {
    vertex.module->class_name_ = vertex.class_name;
    visit({vertex.module.get(), &vertex, false}, vertex.name(), vertex.definition.param_prefix);
  }
  for (const auto& [name, parameter] : aliases_) {
    std::ranges::find(parameters_, parameter, &NamedParameter::parameter)->aliases.push_back(name);
  }
  freeze(root);
  if (root.find("lora")) {
    add_lora(root.child("lora"));
  }
}

void ModuleTree::visit(const Home& home, const std::string& path, const std::string& prefix) {
  Module& module = *home.module;
  const Vertex& vertex = *home.vertex;
  module.path_ = path;
  for (const auto& [name, parameter] : module.parameters_) {
    parameter->trainable = parameter->trainable && vertex.definition.trainable && !parameter->is_buffer;
    parameters_.push_back({.name = claim(prefix + name, vertex),
                           .aliases = {},
                           .node = vertex.name(),
                           .module_class = module.class_name(),
                           .parameter = parameter.get()});
    homes_.emplace(parameter.get(), home);
  }
  for (const auto& [name, parameter] : module.aliases_) {
    aliases_.emplace_back(claim(prefix + name, vertex), parameter);
  }
  for (const auto& [name, child] : module.children_) {
    const Home inner{child.get(), &vertex, home.is_in_layer || is_attention_or_feed_forward(module)};
    if (name.empty()) {
      visit(inner, path, prefix);
    } else {
      visit(inner, fmt::format("{}.{}", path, name), fmt::format("{}{}.", prefix, name));
    }
  }
}

std::string ModuleTree::claim(const std::string& name, const Vertex& vertex) {
  const auto [owner, is_new] = owners_.emplace(name, vertex.name());
  if (!is_new) {
    throw vertex.definition.options.setting().error(
        "its parameter '{}' has the same name as one of '{}'; change a node's name or param_prefix", name,
        owner->second);
  }
  return name;
}

void ModuleTree::freeze(const Options& root) {
  const NamePatterns frozen(root, "frozen");
  frozen.require_each_matches(parameters_, "parameter");
  for (const NamedParameter& named : parameters_) {
    if (frozen.match(named)) {
      freeze_parameter(*named.parameter);
    }
  }
}

// Low-rank adaptation (Hu et al., 2021).
void ModuleTree::add_lora(const Options& options) {
  const int64_t rank = options.at_least("rank", 1, 8);
  const double scale = options.between("alpha", 1e-6, 1e6, 16.0) / static_cast<double>(rank);
  const NamePatterns adapted(options, "match");
  const NamePatterns trained_whole(options, "also_train");
  trained_whole.require_each_matches(parameters_, "parameter");

  std::vector<NamedParameter> matrices, all;
  for (const NamedParameter& named : parameters_) {
    all.push_back(named);
    if (trained_whole.match(named)) {
      continue;
    }
    Parameter& parameter = *named.parameter;
    const bool is_chosen = adapted.empty() ? homes_.at(&parameter).is_in_layer : adapted.match(named);
    if (is_chosen && parameter.trainable && parameter.role != Parameter::Role::other) {
      const bool transposed = parameter.role == Parameter::Role::transposed_matrix;
      const int64_t in = parameter.shape[transposed ? 1 : 0];
      const int64_t out = parameter.shape[transposed ? 0 : 1];
      if (rank > std::max(in, out)) {
        throw options.error("rank", "is more than the sizes of {}, {}", named.name, parameter.shape);
      }
      // Uniform in +-1 / sqrt(in), and zeros: training starts at the model as it is.
      const double spread = std::sqrt(static_cast<double>(in + rank) / static_cast<double>(6 * in));
      const Parameter* down =
          all.emplace_back(add_factor(named, "lora_down", {in, rank}, init::glorot(spread))).parameter;
      const Parameter* up = all.emplace_back(add_factor(named, "lora_up", {rank, out}, init::zeros())).parameter;
      parameter.low_rank = {down, up, scale};
      matrices.push_back(named);
    }
    freeze_parameter(parameter);
  }
  if (adapted.empty() && matrices.empty()) {
    throw options.error("match", "the network trains no attention or feed-forward module, so name the matrices here");
  }
  adapted.require_each_matches(matrices, "matrix that would be trained");
  parameters_ = std::move(all);
}

NamedParameter ModuleTree::add_factor(const NamedParameter& matrix, const std::string& name, Shape shape,
                                      Initializer initializer) {
  const Home& home = homes_.at(matrix.parameter);
  Parameter* factor = home.module->add_parameter(name, std::move(shape), std::move(initializer));
  factor->is_low_rank_factor = true;
  return {.name = claim(matrix.name + "." + name, *home.vertex),
          .aliases = {},
          .node = matrix.node,
          .module_class = matrix.module_class,
          .parameter = factor};
}

}  // namespace rtrain
