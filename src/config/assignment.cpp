#include "config/assignment.h"

#include <algorithm>

#include "base/input_limits.h"
#include "base/text.h"
#include "config/scope.h"
#include "config/yaml_reader.h"

namespace rtrain::config {
namespace {

using Kind = Tree::Kind;

// The first name of a dotted path: the longest one that exists, or else all up to the first dot.
std::string first_name(const Tree& tree, std::string_view dotted) {
  for (size_t end = dotted.size(); end != std::string_view::npos && end > 0; end = dotted.rfind('.', end - 1)) {
    if (tree.find(dotted.substr(0, end))) {
      return std::string(dotted.substr(0, end));
    }
  }
  return std::string(dotted.substr(0, dotted.find('.')));
}

class Assignment {
 public:
  Assignment(std::string path, TreePtr value, Scope scope)
      : path_(std::move(path)), value_(std::move(value)), scope_(std::move(scope)) {}

  // `tree` may be missing; `dotted` is the end of the path that is still to go.
  TreePtr apply(const TreePtr& tree, std::string_view dotted) const {
    const TreePtr container = as_container(tree);
    const std::string name = first_name(*container, dotted);
    const TreePtr old = container->find(name);
    if (!old && container->kind == Kind::list) {
      throw InputError("{}: this is a list of {} items, counted from 0, and '{}' is none of them",
                       value_->origin.where(path_), container->children.size(), excerpt(name));
    }
    if (!old && value_->kind == Kind::deletion) {
      return tree;
    }
    if (name.size() < dotted.size()) {
      return with_child(*container, name, apply(old, dotted.substr(name.size() + 1)));
    }
    if (container->kind == Kind::list) {
      return with_child(*container, name, merged(old, value_));
    }
    return merged(container, make_map({{name, value_}}, container->origin));
  }

 private:
  // A path may lead through ${name}, and through a bare name, which stands for {class: NAME}.
  TreePtr as_container(const TreePtr& written) const {
    if (!written) {
      return make_map({}, value_->origin);
    }
    TreePtr tree = Bound{written, scope_}.followed().tree;
    if (tree->kind == Kind::map || tree->kind == Kind::list) {
      return tree;
    }
    if (tree->kind == Kind::text) {
      return make_map({{"class", written}}, written->origin);
    }
    return make_map({}, value_->origin);
  }

  // A missing child is removed.
  static TreePtr with_child(Tree tree, const std::string& key, const TreePtr& child) {
    if (const std::optional<size_t> index = tree.index_of(key)) {
      tree.children[*index].tree = child;
    } else {
      tree.children.push_back({key, child});
    }
    std::erase_if(tree.children, [](const Tree::Child& entry) { return !entry.tree; });
    for (size_t i = 0; tree.kind == Kind::list && i < tree.children.size(); ++i) {
      tree.children[i].key = std::to_string(i);
    }
    return share(std::move(tree));
  }

  std::string path_;
  TreePtr value_;
  Scope scope_;
};

}  // namespace

TreePtr with_assignment(const TreePtr& root, const std::string& assignment) {
  const size_t equals = assignment.find('=');
  const std::string path = assignment.substr(0, equals);
  if (equals == std::string::npos || fmt::format(".{}.", path).find("..") != std::string::npos) {
    throw InputError("--set {}: expected dotted.key=VALUE", excerpt(assignment));
  }
  if (std::ranges::count(path, '.') >= limits::kNesting) {
    throw InputError("--set {}: the key is nested more than {} deep", excerpt(path), limits::kNesting);
  }
  if (path == "include" || path.starts_with("include.")) {
    throw InputError("--set {}: includes are already merged by then; name them in the file", excerpt(path));
  }
  const auto source = std::make_shared<const Source>(Source{"--set", std::filesystem::current_path(), false});
  TreePtr value;
  try {
    value = read_yaml(std::string_view(assignment).substr(equals + 1), source);
  } catch (const InputError& error) {
    throw InputError("--set {}{}", excerpt(path), std::string_view(error.what()).substr(source->name.size()));
  }
  const TreePtr vars = root->find("vars");
  const Scope scope{std::make_shared<Globals>(vars ? vars : make_map({}, root->origin))};
  return Assignment(path, value, scope).apply(root, path);
}

}  // namespace rtrain::config
