#include "config/tree.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/text.h"
#include "config/expression.h"

namespace rtrain::config {
namespace {

using Kind = Tree::Kind;

template <typename Number>
std::optional<Number> parse_all(const std::string& text) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto [stop, failure] = std::from_chars(text.data(), end, number);
  return failure == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

// Knows YAML's spellings of numbers that are not finite, and those of our own JSON.
std::optional<Value> parse_number(std::string_view spelling) {
  if (spelling == ".nan" || spelling == ".NaN" || spelling == ".NAN" || spelling == "NaN") {
    return std::numeric_limits<double>::quiet_NaN();
  }
  const bool negative = spelling.starts_with('-');
  if (negative || spelling.starts_with('+')) {
    spelling.remove_prefix(1);
  }
  if (spelling == ".inf" || spelling == ".Inf" || spelling == ".INF" || spelling == "Infinity") {
    return (negative ? -1 : 1) * std::numeric_limits<double>::infinity();
  }
  if (spelling.empty() || number_length(spelling) != spelling.size()) {
    return std::nullopt;
  }
  std::string digits = (negative ? "-" : "") + std::string(spelling);
  std::erase(digits, '_');
  if (const std::optional<int64_t> whole = parse_all<int64_t>(digits)) {
    // As a name, 007 must keep its zeros; as a number it is still read through an expression.
    return spelling.size() > 1 && spelling.front() == '0' ? std::nullopt : std::optional<Value>(*whole);
  }
  const std::optional<double> real = parse_all<double>(digits);
  return real ? std::optional<Value>(*real) : std::nullopt;
}

bool names_another_class(const Tree& base, const Tree& patch) {
  const TreePtr before = base.find("class");
  const TreePtr after = patch.find("class");
  return before && after && after->kind != Kind::deletion && before->text != after->text;
}

TreePtr without_deletions(const TreePtr& tree) {
  if (tree->children.empty()) {
    return tree->kind == Kind::deletion ? nullptr : tree;
  }
  Tree result{.kind = tree->kind, .origin = tree->origin};
  for (const auto& [key, child] : tree->children) {
    if (TreePtr kept = without_deletions(child)) {
      result.children.push_back({key, std::move(kept)});
    }
  }
  return share(std::move(result));
}

}  // namespace

std::string Origin::where(std::string_view path) const {
  const std::string place = source->has_lines ? fmt::format("{}:{}", source->name, line) : source->name;
  return path.empty() ? place : fmt::format("{}: {}", place, excerpt(path, 200));
}

std::optional<size_t> Tree::index_of(std::string_view key) const {
  const auto found = std::ranges::find(children, key, &Child::key);
  return found == children.end() ? std::nullopt : std::optional<size_t>(found - children.begin());
}

TreePtr Tree::find(std::string_view key) const {
  const std::optional<size_t> index = index_of(key);
  return index ? children[*index].tree : nullptr;
}

std::string Tree::describe() const {
  switch (kind) {
    case Kind::null:
      return "no value";
    case Kind::list:
      return "a list";
    case Kind::map:
      return "a mapping";
    case Kind::deletion:
      return "!delete";
    case Kind::text:
      return fmt::format("'{}'", excerpt(text));
    default:
      return excerpt(text);
  }
}

TreePtr share(Tree tree) { return std::make_shared<const Tree>(std::move(tree)); }

TreePtr make_text(std::string text, const Origin& origin) {
  return share({.kind = Kind::text, .origin = origin, .text = std::move(text)});
}

TreePtr make_map(std::vector<Tree::Child> children, const Origin& origin) {
  return share({.kind = Kind::map, .origin = origin, .children = std::move(children)});
}

TreePtr make_scalar(std::string spelling, const Origin& origin) {
  const bool is_true = spelling == "true" || spelling == "True" || spelling == "TRUE";
  if (is_true || spelling == "false" || spelling == "False" || spelling == "FALSE") {
    return share({.kind = Kind::boolean, .origin = origin, .text = spelling, .value = is_true});
  }
  if (const std::optional<Value> number = parse_number(spelling)) {
    return share({.kind = Kind::number, .origin = origin, .text = std::move(spelling), .value = *number});
  }
  return make_text(std::move(spelling), origin);
}

std::string join_path(std::string_view path, std::string_view key) {
  return path.empty() ? std::string(key) : fmt::format("{}.{}", path, key);
}

TreePtr merged(const TreePtr& base, const TreePtr& patch) {
  if (!base || base->kind != Kind::map || patch->kind != Kind::map || names_another_class(*base, *patch)) {
    return without_deletions(patch);
  }
  std::vector<Tree::Child> children = base->children;
  for (const auto& [key, child] : patch->children) {
    if (const std::optional<size_t> index = base->index_of(key)) {
      children[*index].tree = merged(children[*index].tree, child);
    } else {
      children.push_back({key, without_deletions(child)});
    }
  }
  std::erase_if(children, [](const Tree::Child& child) { return !child.tree; });
  return make_map(std::move(children), base->origin);
}

}  // namespace rtrain::config
