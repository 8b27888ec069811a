#include <cmath>
#include <type_traits>

#include "base/json.h"
#include "config/config_node.h"
#include "config/evaluation.h"
#include "config/options.h"
#include "config/recorder.h"

namespace rtrain {
namespace {

using config::Bound;
using config::Tree;
using Kind = Tree::Kind;

// Code that asks for a value's form takes several.
bool has_form(const ConfigNode& node, Kind kind) {
  config::record(node, "type", "any");
  return node.tree().kind == kind;
}

bool read_bool(const ConfigNode& node) {
  if (node.tree().kind != Kind::boolean) {
    if (node.tree().kind == Kind::text) {
      // An undefined ${name} is the better thing to complain about.
      config::evaluate_text(node.value, node.where());
    }
    throw InputError("{}: expected true or false, found {}", node.where(), node.tree().describe());
  }
  return node.tree().value.as_bool();
}

int64_t read_integer(const ConfigNode& node) {
  if (node.tree().value.is_int()) {
    return node.tree().value.as_int();
  }
  const double number = config::evaluate_number(node.value, node.where());
  if (number != std::floor(number)) {
    throw node.tree().kind == Kind::text
        ? InputError("{}: expected a whole number, but {} is {}; floor, ceil and round give one", node.where(),
                     node.tree().describe(), number)
        : InputError("{}: expected a whole number, found {}", node.where(), node.tree().describe());
  }
  if (std::abs(number) >= 0x1p63) {
    throw InputError("{}: {} is too large for a whole number", node.where(), number);
  }
  return static_cast<int64_t>(number);
}

Value value_of(const Bound& written, const std::string& path) {
  const Bound bound = written.followed();
  const Tree& tree = *bound.tree;
  if (tree.kind == Kind::text) {
    return config::evaluate_text(bound, tree.origin.where(path), config::UnknownNames::keep);
  }
  Value::List items;
  Value::Dict entries;
  for (const auto& [key, child] : tree.children) {
    Value value = value_of({child, bound.scope}, config::join_path(path, key));
    if (tree.kind == Kind::list) {
      items.push_back(std::move(value));
    } else {
      entries.emplace_back(key, std::move(value));
    }
  }
  return tree.kind == Kind::list  ? Value(std::move(items))
         : tree.kind == Kind::map ? Value(std::move(entries))
                                  : tree.value;
}

config::TreePtr tree_of(const Value& value, const config::Origin& origin) {
  if (value.is_string()) {
    return config::make_text(config::escape_references(value.as_string()), origin);
  }
  if (value.is_bool() || value.is_number()) {
    return config::make_scalar(to_json(value), origin);
  }
  if (value.is_array()) {
    return tree_of(parse_json(to_json(value)), origin);
  }
  Tree tree{.origin = origin};
  if (value.is_list()) {
    tree.kind = Kind::list;
    for (const Value& item : value.as_list()) {
      tree.children.push_back({std::to_string(tree.children.size()), tree_of(item, origin)});
    }
  } else if (value.is_dict()) {
    tree.kind = Kind::map;
    for (const auto& [key, item] : value.as_dict()) {
      tree.children.push_back({key.is_string() ? key.as_string() : to_json(key), tree_of(item, origin)});
    }
  }
  return config::share(std::move(tree));
}

// Nothing is replaced yet: the copy only looks its names up in a wider scope.
Setting instantiate(ConfigNode& pattern, config::Placeholders placeholders) {
  pattern.is_read_whole = true;
  const config::Scope& outer = pattern.value.scope;
  if (outer.placeholders) {
    placeholders.insert(outer.placeholders->begin(), outer.placeholders->end());
  }
  const config::Scope scope{outer.globals, std::make_shared<const config::Placeholders>(std::move(placeholders))};
  return Setting(std::make_shared<ConfigNode>(Bound{pattern.value.tree, scope}, pattern.path));
}

}  // namespace

bool Setting::is_null() const { return node_->tree().kind == Kind::null; }
bool Setting::is_bool() const { return has_form(*node_, Kind::boolean); }
bool Setting::is_number() const { return has_form(*node_, Kind::number); }
bool Setting::is_integer() const { return is_number() && node_->tree().value.is_int(); }
bool Setting::is_list() const { return has_form(*node_, Kind::list); }
bool Setting::is_map() const { return has_form(*node_, Kind::map); }

template <typename T>
T Setting::as() const {
  if constexpr (std::is_same_v<T, bool>) {
    config::record(*node_, "type", "boolean");
    return read_bool(*node_);
  } else if constexpr (std::is_same_v<T, int64_t>) {
    config::record(*node_, "type", "integer");
    return read_integer(*node_);
  } else if constexpr (std::is_same_v<T, double>) {
    config::record(*node_, "type", "number");
    return config::evaluate_number(node_->value, where());
  } else if constexpr (std::is_same_v<T, std::string>) {
    return config::evaluate_text(node_->value, where());
  } else if constexpr (std::is_same_v<T, Path>) {
    Path path = config::evaluate_path(node_->value, where());
    config::Globals& globals = *node_->value.scope.globals;
    const std::scoped_lock lock(globals.paths_mutex);
    globals.paths[node_->value.tree].insert(path);
    return path;
  } else {
    T values;
    for (const Setting& item : items()) {
      values.push_back(item.as<typename T::value_type>());
    }
    return values;
  }
}

template bool Setting::as() const;
template int64_t Setting::as() const;
template double Setting::as() const;
template std::string Setting::as() const;
template Path Setting::as() const;
template std::vector<int64_t> Setting::as() const;
template std::vector<double> Setting::as() const;
template std::vector<std::string> Setting::as() const;
template std::vector<Path> Setting::as() const;

int64_t Setting::at_least(int64_t least) const {
  const auto number = as<int64_t>();
  if (number < least) {
    throw error("must be at least {}, but is {}", least, number);
  }
  return number;
}

std::vector<Setting> Setting::items() const {
  if (!is_list()) {
    throw error("expected a list such as [a, b], found {}", node_->tree().describe());
  }
  const auto& children = node_->children();
  config::record(*node_, "items", children.size());
  return {children.begin(), children.end()};
}

std::vector<Setting> Setting::one_or_many() const { return is_list() ? items() : std::vector{*this}; }

Options Setting::options() const {
  if (node_->tree().kind == Kind::text) {
    return Options(node_->as_class());
  }
  if (!is_map()) {
    throw error("expected a mapping, found {}", node_->tree().describe());
  }
  return Options(node_);
}

Formula Setting::formula(const std::vector<std::string>& variables) const {
  return config::compile_formula(node_->value, where(), variables);
}

Value Setting::to_value() const {
  node_->is_read_whole = true;
  return value_of(node_->value, node_->path);
}

Setting Setting::filled_in(const std::map<std::string, Value>& placeholders) const {
  config::Placeholders bound;
  for (const auto& [name, value] : placeholders) {
    bound.emplace(name, Bound{tree_of(value, node_->origin), node_->value.scope});
  }
  return instantiate(*node_, std::move(bound));
}

Setting Setting::with_arguments(const std::map<std::string, Setting>& arguments) const {
  config::Placeholders bound;
  for (const auto& [name, argument] : arguments) {
    argument.node_->is_read_whole = true;
    bound.emplace(name, argument.node_->value);
  }
  return instantiate(*node_, std::move(bound));
}

std::string Setting::where() const { return node_->where(); }

}  // namespace rtrain
