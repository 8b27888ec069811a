#include "config/scope.h"

#include <algorithm>
#include <cstdlib>

#include "base/input_limits.h"

namespace rtrain::config {
namespace {

constexpr std::string_view kEnvironmentPrefix = "env:";

std::optional<Bound> find_whole_name(const Scope& scope, std::string_view name) {
  const TreePtr var = scope.globals->vars->find(name);
  if (scope.placeholders && !(var && scope.inside_var)) {
    if (const auto found = scope.placeholders->find(name); found != scope.placeholders->end()) {
      return found->second;
    }
  }
  return var ? std::optional<Bound>({var, {scope.globals, scope.placeholders, true}}) : std::nullopt;
}

InputError endless_references(const Tree& tree) {
  return InputError("{}: the variables in {} refer to each other in a cycle, or more than {} deep", tree.origin.where(),
                    tree.describe(), limits::kNesting);
}

// Measures trees as they are with everything filled in.
class Scale {
 public:
  explicit Scale(Scope scope) : scope_(std::move(scope)) {}

  struct Size {
    int64_t values = 1;
    int64_t bytes = 0;
    int references_deep = 0;
  };

  Size measure(const TreePtr& tree, int depth) {
    if (const auto known = sizes_.find(tree); known != sizes_.end()) {
      return known->second;
    }
    Size size{.bytes = std::ssize(tree->text)};
    const auto add = [&](const Size& part, int step) {
      size.values += part.values;
      size.bytes += part.bytes;
      size.references_deep = std::max(size.references_deep, part.references_deep + step);
    };
    for (const Tree::Child& child : tree->children) {
      add(measure(child.tree, depth), 0);
    }
    for (const Piece& piece : split_references(tree->text)) {
      if (const std::optional<Bound> target =
              piece.is_reference ? scope_.find(piece.text, tree->origin) : std::nullopt) {
        if (depth >= limits::kNesting) {
          throw endless_references(*tree);
        }
        add(measure(target->tree, depth + 1), 1);
      }
    }
    if (size.references_deep > limits::kNesting) {
      throw endless_references(*tree);
    }
    if (size.values > kMaxValues || size.bytes > limits::kLineBytes) {
      throw InputError("{}: the config holds more than {} values or {} MiB when its variables are filled in",
                       tree->origin.where(), kMaxValues, limits::kLineBytes >> 20);
    }
    return sizes_[tree] = size;
  }

 private:
  Scope scope_;
  std::map<TreePtr, Size> sizes_;
};

}  // namespace

std::vector<Piece> split_references(std::string_view text) {
  std::vector<Piece> pieces;
  const auto add_plain = [&](std::string_view plain) {
    if (!plain.empty()) {
      pieces.push_back({std::string(plain)});
    }
  };
  for (size_t start = text.find("${"); start != std::string_view::npos; start = text.find("${")) {
    if (start > 0 && text[start - 1] == '$') {
      add_plain(std::string(text.substr(0, start)) + "{");
      text.remove_prefix(start + 2);
    } else if (const size_t end = text.find('}', start); end != std::string_view::npos) {
      add_plain(text.substr(0, start));
      pieces.push_back({std::string(text.substr(start + 2, end - start - 2)), true});
      text.remove_prefix(end + 1);
    } else {
      break;
    }
  }
  add_plain(text);
  return pieces;
}

std::string escape_references(std::string_view text) {
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) == "${") {
      escaped += '$';
    }
    escaped += text[i];
  }
  return escaped;
}

std::optional<Bound> Scope::find(std::string_view name, const Origin& origin, int depth) const {
  if (name.starts_with(kEnvironmentPrefix)) {
    const char* value = std::getenv(std::string(name.substr(kEnvironmentPrefix.size())).c_str());
    return value != nullptr ? std::optional<Bound>({make_scalar(escape_references(value), origin), *this})
                            : std::nullopt;
  }
  if (std::optional<Bound> whole = find_whole_name(*this, name)) {
    return whole;
  }
  const size_t dot = name.rfind('.');
  if (dot == std::string_view::npos || depth > limits::kNesting) {
    return std::nullopt;
  }
  const std::optional<Bound> found = find(name.substr(0, dot), origin, depth + 1);
  if (!found) {
    return std::nullopt;
  }
  const Bound parent = found->followed(depth + 1);
  const TreePtr child = parent.tree->find(name.substr(dot + 1));
  return child ? std::optional<Bound>({child, parent.scope}) : std::nullopt;
}

std::vector<std::string> Scope::names() const {
  std::vector<std::string> result;
  if (placeholders) {
    for (const auto& entry : *placeholders) {
      result.push_back(entry.first);
    }
  }
  for (const Tree::Child& var : globals->vars->children) {
    result.push_back(var.key);
  }
  return result;
}

Bound Bound::followed(int depth) const {
  if (!tree->text.starts_with("${")) {
    return *this;
  }
  if (depth >= limits::kNesting) {
    throw endless_references(*tree);
  }
  const std::vector<Piece> pieces = split_references(tree->text);
  if (pieces.size() != 1 || !pieces[0].is_reference) {
    return *this;
  }
  const std::optional<Bound> target = scope.find(pieces[0].text, tree->origin, depth);
  return target ? target->followed(depth + 1) : *this;
}

void check_references(const Bound& config) {
  Scale scale(config.scope);
  scale.measure(config.scope.globals->vars, 0);
  scale.measure(config.tree, 0);
}

}  // namespace rtrain::config
