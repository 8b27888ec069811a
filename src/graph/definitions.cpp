#include "graph/definitions.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace rtrain {
namespace {

// Blocks that repeat blocks multiply.
constexpr size_t kMaxNames = 100'000;

template <typename Range>
bool contains(const Range& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

std::vector<std::string> extra_inputs(const Options& block) {
  return block.maybe<std::vector<std::string>>("inputs").value_or(std::vector<std::string>());
}

void refuse_reserved(const std::string& name, const std::string& where) {
  static const std::set<std::string> reserved = {"class",  "from",      "index",       "input",
                                                 "repeat", "trainable", "param_prefix"};
  if (reserved.contains(name)) {
    throw InputError("{}: '{}' has a meaning of its own in every block; choose another name", where, name);
  }
}

// A copy of the block for one use. A default may use the arguments before it.
Options instantiate(const Options& block, const Options& use, int64_t index) {
  const Options copy = block.setting().filled_in({{"index", index}}).options();
  const Options declared = copy.child_or_empty("arguments");
  std::map<std::string, Setting> arguments;
  for (const std::string& name : declared.keys()) {
    const std::optional<Setting> fallback = declared.find(name);
    arguments.emplace(name, !fallback || use.has(name) ? use.at(name) : fallback->with_arguments(arguments));
  }
  return copy.setting().with_arguments(arguments).options();
}

std::string joined(const std::string& head, const std::string& tail) {
  return head.empty() || tail.empty() ? head + tail : head + "." + tail;
}

Definition define(const std::string& local_name, const Options& options, const Scope& scope) {
  return {.name = scope.prefix + local_name,
          .options = options,
          .surroundings = scope.prefix,
          .param_prefix = scope.param_prefix + options.get("param_prefix", local_name + "."),
          .trainable = options.get("trainable", true) && scope.trainable,
          .layer = scope.layer,
          .eval_mode = options.get("eval_mode", false) || scope.eval_mode};
}

}  // namespace

Definitions::Definitions(const Options& root, std::vector<std::string> node_classes, std::set<std::string> data_keys)
    : classes_(std::move(node_classes)), data_keys_(std::move(data_keys)) {
  read_blocks(root.child_or_empty("blocks"));
  add_nodes(root.child_or_empty("network"), {});
  // Also those links that no node follows.
  for (const auto& [name, link] : links_) {
    resolve(name, "", link.where);
  }
}

void Definitions::read_blocks(const Options& blocks) {
  for (const std::string& name : blocks.keys()) {
    if (contains(classes_, name)) {
      throw blocks.error(name, "there is already a class '{}'; give the block another name", name);
    }
    const Options block = blocks.child(name);
    const Options arguments = block.child_or_empty("arguments");
    for (const std::string& argument : arguments.keys()) {
      refuse_reserved(argument, arguments.where(argument));
    }
    for (const std::string& input : extra_inputs(block)) {
      refuse_reserved(input, block.where("inputs"));
    }
    if (block.child("network").keys().empty()) {
      throw block.error("network", "a block needs at least one node");
    }
    // Each use reads a copy of these.
    for (const char* key : {"arguments", "network", "output"}) {
      block.skip(key);
    }
    block.reject_unread();
    blocks_.emplace(name, block);
    classes_.push_back(name);
  }
}

void Definitions::add_nodes(const Options& network, const Scope& scope) {
  for (const std::string& local_name : network.keys()) {
    if (local_name.empty()) {
      throw network.error(local_name, "a node needs a name");
    }
    Definition node = define(local_name, network.child(local_name), scope);
    const std::string class_name = node.options.choice("class", classes_);
    if (blocks_.contains(class_name)) {
      add_use(node, class_name);
      continue;
    }
    claim(node.name, network.where(local_name));
    node_index_.emplace(node.name, nodes_.size());
    nodes_.push_back(std::move(node));
  }
}

void Definitions::add_use(const Definition& use, const std::string& block_name) {
  const bool recursive = contains(open_blocks_, block_name);
  open_blocks_.push_back(block_name);
  if (recursive) {
    throw use.options.error("class", "a block cannot use itself: {}", fmt::join(open_blocks_, " -> "));
  }

  const Options& block = blocks_.at(block_name);
  const bool repeated = use.options.find("repeat").has_value();
  std::optional<Link> flow;
  if (repeated || use.options.has("from")) {
    flow = {use.options.get<std::string>("from"), use.surroundings, use.options.where("from")};
  }
  const int64_t count = use.options.at_least("repeat", 1, 1);
  for (int64_t index = 0; index < count; ++index) {
    const std::string number = repeated ? fmt::format("{}.", index) : "";
    const std::string prefix = use.name + "." + number;
    const Scope scope = {prefix, use.param_prefix + number, use.trainable,
                         repeated && use.layer.empty() ? prefix : use.layer, use.eval_mode};
    flow = add_instance(use, block, scope, flow, index);
    if (repeated) {
      add_link(fmt::format("{}.{}", use.name, index), *flow);
    }
  }
  add_link(use.name, *flow);
  use.options.reject_unread();
  open_blocks_.pop_back();
}

Definitions::Link Definitions::add_instance(const Definition& use, const Options& block, const Scope& scope,
                                            const std::optional<Link>& input, int64_t index) {
  if (input) {
    add_link(scope.prefix + "input", *input);
  }
  for (const std::string& key : extra_inputs(block)) {
    add_link(scope.prefix + key, {use.options.get<std::string>(key), use.surroundings, use.options.where(key)});
  }
  const Options filled = instantiate(block, use.options, index);
  const Options network = filled.child("network");
  add_nodes(network, scope);
  return {filled.get("output", network.keys().back()), scope.prefix, filled.where("output")};
}

void Definitions::add_link(const std::string& name, Link link) {
  claim(name, link.where);
  links_.emplace(name, std::move(link));
}

void Definitions::claim(const std::string& name, const std::string& where) const {
  if (data_keys_.contains(name)) {
    throw InputError("{}: '{}' is the name of a data key; give the node another name", where, name);
  }
  if (node_index_.contains(name) || links_.contains(name)) {
    throw InputError("{}: the name '{}' is already taken; a block's nodes and inputs are named USE.NAME", where, name);
  }
  if (nodes_.size() + links_.size() >= kMaxNames) {
    throw InputError("{}: the network has more than {} nodes", where, kMaxNames);
  }
}

Definitions::Target Definitions::resolve(const std::string& name, const std::string& surroundings,
                                         const std::string& where) const {
  Link link = {name, surroundings, where};
  std::string output;
  for (size_t followed = 0; followed <= links_.size(); ++followed) {
    std::optional<Target> match = longest_match(link.name, link.surroundings);
    if (!match) {
      match = longest_match(link.name, "");
    }
    if (!match) {
      throw UnknownName(link.name, fmt::format("{}: there is no node or data key '{}'{}", link.where, link.name,
                                               hint_for(link.name, link.surroundings)));
    }
    output = joined(match->output, output);
    if (!links_.contains(match->name)) {
      return {match->name, output};
    }
    link = links_.at(match->name);
  }
  throw InputError("{}: '{}' stands for itself", where, name);
}

std::optional<Definitions::Target> Definitions::longest_match(const std::string& name,
                                                              const std::string& prefix) const {
  if (prefix.empty() && data_keys_.contains(name)) {
    return Target{name, ""};
  }
  for (size_t end = name.size(); end != 0 && end != std::string::npos; end = name.rfind('.', end - 1)) {
    const std::string head = prefix + name.substr(0, end);
    if (node_index_.contains(head) || links_.contains(head)) {
      return Target{head, end == name.size() ? "" : name.substr(end + 1)};
    }
  }
  return std::nullopt;
}

std::string Definitions::hint_for(const std::string& unknown, const std::string& surroundings) const {
  if (unknown == "input" && !surroundings.empty()) {
    return fmt::format("; give {} a `from`", surroundings.substr(0, surroundings.size() - 1));
  }
  std::vector<std::string> names(data_keys_.begin(), data_keys_.end());
  const auto add = [&](const std::string& name) {
    names.push_back(name.starts_with(surroundings) ? name.substr(surroundings.size()) : name);
  };
  for (const Definition& node : nodes_) {
    add(node.name);
  }
  for (const auto& [name, link] : links_) {
    add(name);
  }
  const std::string near = suggestion(unknown, names);
  return near.empty() ? fmt::format("; the data keys are: {}", fmt::join(data_keys_, ", ")) : near;
}

}  // namespace rtrain
