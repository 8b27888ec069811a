#include "config/config.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>

#include "base/content_kind.h"
#include "base/input_files.h"
#include "base/input_limits.h"
#include "base/json.h"
#include "base/notice.h"
#include "base/text.h"
#include "config/assignment.h"
#include "config/config_node.h"
#include "config/named_files.h"
#include "config/recorder.h"
#include "config/yaml_reader.h"

namespace rtrain {
namespace {

using config::Tree;
using config::TreePtr;
using Kind = Tree::Kind;

constexpr size_t kMaxIncludeDepth = 32;
constexpr int kMaxIncludedFiles = 1000;

// RETURNN's configs have lines such as `batch_size = 5000`.
void refuse_python(std::string_view text, const Path& file) {
  if (text.find(" = ") != std::string_view::npos) {
    throw InputError("{}: expected a YAML config, but it is Python, as RETURNN's are; write it as `key: value` lines",
                     file);
  }
}

std::string read_config_file(const Path& file) {
  note_input_file(file);
  std::ifstream stream(file, std::ios::binary);
  std::string text;
  std::array<char, 1 << 16> block{};
  while (stream.read(block.data(), block.size()) || stream.gcount() > 0) {
    text.append(block.data(), stream.gcount());
    refuse_known_kind(text, file.native(), "a YAML config");
    if (std::ssize(text) > limits::kLineBytes) {
      throw InputError("{}: a config may have at most {} MiB", file, limits::kLineBytes >> 20);
    }
  }
  if (!stream.eof()) {
    throw InputError("{}: cannot read the config: {}", file, system_reason(errno));
  }
  const std::string_view first_line = std::string_view(text).substr(0, text.find('\n'));
  if (file.extension() == ".py" || (first_line.starts_with("#!") && first_line.find("rnn.py") != std::string::npos)) {
    refuse_python(text, file);
  }
  return text;
}

TreePtr without_key(const Tree& map, std::string_view key) {
  std::vector<Tree::Child> children = map.children;
  std::erase_if(children, [&](const Tree::Child& child) { return child.key == key; });
  return config::make_map(std::move(children), map.origin);
}

config::Scope scope_of(const Tree& root) {
  TreePtr vars = root.find("vars");
  if (!vars || vars->kind == Kind::null || vars->kind == Kind::deletion) {
    vars = config::make_map({}, root.origin);
  } else if (vars->kind != Kind::map) {
    throw InputError("{}: expected a mapping, found {}", vars->origin.where("vars"), vars->describe());
  }
  return {std::make_shared<config::Globals>(vars)};
}

// Lays files over each other: first a file's includes in their order, then the file itself.
class Layers {
 public:
  const TreePtr& result() const { return result_; }

  void add(std::string_view text, const Path& file) {
    const Path folder = std::filesystem::absolute(file).parent_path();
    TreePtr tree =
        config::read_yaml(text, std::make_shared<const config::Source>(config::Source{file.string(), folder}));
    if (tree->kind == Kind::null) {
      tree = config::make_map({}, tree->origin);
    } else if (tree->kind != Kind::map) {
      throw InputError("{}: a config is a mapping of 'key: value' lines, but this is {}", tree->origin.where(),
                       tree->describe());
    }
    open_files_.push_back(file);
    for (const Setting& entry : includes_of(*tree)) {
      include(entry);
    }
    open_files_.pop_back();
    result_ = config::make_map(config::merged(result_, without_key(*tree, "include"))->children, tree->origin);
  }

 private:
  // Their names may use the environment, but no vars: those are not settled until all files are read.
  static std::vector<Setting> includes_of(const Tree& tree) {
    const TreePtr names = tree.find("include");
    if (!names || names->kind == Kind::null) {
      return {};
    }
    const config::Bound bound{names, scope_of(*config::make_map({}, tree.origin))};
    return Setting(std::make_shared<ConfigNode>(bound, "include")).one_or_many();
  }

  void include(const Setting& entry) {
    const Path file = open_files_.back().parent_path() / entry.as<std::string>();
    const auto is_same = [&](const Path& open) {
      std::error_code missing;
      return std::filesystem::equivalent(open, file, missing);
    };
    if (std::ranges::any_of(open_files_, is_same)) {
      std::string chain;
      for (const Path& open : open_files_) {
        chain += fmt::format("{} -> ", open);
      }
      throw entry.error("files include each other in a cycle: {}{}", chain, file);
    }
    if (open_files_.size() > kMaxIncludeDepth || ++included_files_ > kMaxIncludedFiles) {
      throw entry.error("includes may be nested {} deep and read {} files in all", kMaxIncludeDepth, kMaxIncludedFiles);
    }
    std::string text;
    try {
      text = read_config_file(file);
    } catch (const InputError& error) {
      throw entry.error("{}", error.what());
    }
    add(text, file);
  }

  TreePtr result_;
  std::vector<Path> open_files_;
  int included_files_ = 0;
};

bool mentions(const Tree& tree, const std::string& name) {
  return tree.text.find(name) != std::string::npos ||
         std::ranges::any_of(tree.children, [&](const Tree::Child& child) { return mentions(*child.tree, name); });
}

// A misspelt --set vars.NAME would otherwise change nothing, in silence.
void warn_of_idle_vars(const Tree& before, const Tree& after) {
  const config::Scope declared = scope_of(before);
  const TreePtr vars = scope_of(after).globals->vars;
  for (const auto& [name, value] : vars->children) {
    if (!declared.globals->vars->find(name) && !mentions(after, name)) {
      warn_once("unused_variable", "{}: the config does not use this variable{}", value->origin.where("vars." + name),
                suggestion(name, declared.names()));
    }
  }
}

void silence_listed_warnings(const Options& root) {
  const std::vector<std::string> known = warning_ids();
  for (const std::string& id : root.strings("silence_warnings")) {
    if (std::ranges::count(known, id) == 0) {
      throw root.error("silence_warnings", "no warning has the ID '{}'{}", excerpt(id), suggestion(id, known));
    }
    silence_warning(id);
  }
}

std::optional<config::Bound> from_environment(const config::Piece& piece, const config::Bound& user) {
  return piece.is_reference && piece.text.starts_with("env:") ? user.scope.find(piece.text, user.tree->origin)
                                                              : std::nullopt;
}

Value text_with_environment(const config::Bound& text) {
  const std::vector<config::Piece> pieces = config::split_references(text.tree->text);
  std::string result;
  for (const config::Piece& piece : pieces) {
    if (const std::optional<config::Bound> found = from_environment(piece, text)) {
      if (pieces.size() == 1 && found->tree->kind != Kind::text) {
        return found->tree->value;
      }
      result += found->tree->text;
    } else {
      result += piece.is_reference ? fmt::format("${{{}}}", piece.text) : config::escape_references(piece.text);
    }
  }
  return result;
}

std::optional<Path> path_read_from(const config::Bound& text) {
  config::Globals& globals = *text.scope.globals;
  const std::scoped_lock lock(globals.paths_mutex);
  const auto found = globals.paths.find(text.tree);
  return found != globals.paths.end() && found->second.size() == 1 ? std::optional(*found->second.begin())
                                                                   : std::nullopt;
}

Value with_environment(const config::Bound& bound, const Config::Rename& rename) {
  const Tree& tree = *bound.tree;
  if (tree.kind == Kind::list) {
    Value::List items;
    for (const Tree::Child& child : tree.children) {
      items.push_back(with_environment({child.tree, bound.scope}, rename));
    }
    return items;
  }
  if (tree.kind == Kind::map) {
    Value::Dict entries;
    for (const auto& [key, child] : tree.children) {
      entries.emplace_back(key, with_environment({child, bound.scope}, rename));
    }
    return entries;
  }
  if (const std::optional<Path> path = rename ? path_read_from(bound) : std::nullopt) {
    return config::escape_references(rename(*path));
  }
  return tree.kind == Kind::text ? text_with_environment(bound) : tree.value;
}

void collect_changes(const Value* before, const Value* after, const std::string& path,
                     std::vector<std::string>& lines) {
  if (before != nullptr && after != nullptr && before->is_dict() && after->is_dict()) {
    for (const auto& [key, value] : before->as_dict()) {
      collect_changes(&value, after->find(key), config::join_path(path, key.as_string()), lines);
    }
    for (const auto& [key, value] : after->as_dict()) {
      if (before->find(key) == nullptr) {
        collect_changes(nullptr, &value, config::join_path(path, key.as_string()), lines);
      }
    }
    return;
  }
  const auto spell = [](const Value* value) { return value != nullptr ? to_json(*value) : "(not set)"; };
  const bool same_number = before != nullptr && after != nullptr && before->is_number() && after->is_number() &&
                           before->is_int() != after->is_int() && before->as_number() == after->as_number();
  if (!same_number && spell(before) != spell(after)) {
    lines.push_back(fmt::format("{}: {} -> {}", path, excerpt(spell(before), 200), excerpt(spell(after), 200)));
  }
}

}  // namespace

Config Config::load(const Path& file, const std::vector<std::string>& assignments) {
  return parse(read_config_file(file), file, assignments);
}

Config Config::parse(std::string_view text, const Path& file, const std::vector<std::string>& assignments) {
  Layers layers;
  layers.add(text, file);
  TreePtr tree = layers.result();
  for (const std::string& assignment : assignments) {
    tree = config::with_assignment(tree, assignment);
  }
  const config::Bound root{without_key(*tree, "vars"), scope_of(*tree)};
  config::check_references(root);
  config::note_named_files(root);
  auto node = std::make_shared<ConfigNode>(root, "");
  config::record(*node, "start");
  // They are gone, but a misspelling should still find them.
  node->ask_for("vars");
  node->ask_for("include");
  silence_listed_warnings(Options(node));
  warn_of_idle_vars(*layers.result(), *tree);
  return Config(node);
}

void Config::set_dims(std::function<std::optional<int64_t>(const std::string& key)> dim_of) const {
  node_->value.scope.globals->dim_of = std::move(dim_of);
}

Value Config::resolved() const { return resolved(Rename()); }

Value Config::resolved(const Setting& part, const Rename& rename) {
  return with_environment(part.node_->value, rename);
}

Value Config::resolved(const Rename& rename) const {
  Value result = with_environment(node_->value, rename);
  const config::Scope& scope = node_->value.scope;
  if (!scope.globals->vars->children.empty()) {
    result.as_dict().emplace(result.as_dict().begin(), "vars", with_environment({scope.globals->vars, scope}, rename));
  }
  return result;
}

std::vector<std::string> describe_changes(const Value& before, const Value& after) {
  std::vector<std::string> lines;
  collect_changes(&before, &after, "", lines);
  return lines;
}

}  // namespace rtrain
