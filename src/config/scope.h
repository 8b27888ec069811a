#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "config/tree.h"

// What the names in ${...} and in expressions refer to.
namespace rtrain::config {

// A run of plain text, or the name inside one ${...}.
struct Piece {
  std::string text;
  bool is_reference = false;
};

// "$${" is a plain "${", and so is one that is never closed.
std::vector<Piece> split_references(std::string_view text);
// Text that split_references gives back as it is.
std::string escape_references(std::string_view text);

struct Globals {
  TreePtr vars;
  std::function<std::optional<int64_t>(const std::string&)> dim_of{};
  // The texts that have been read as paths. In a template, one text may give several.
  std::map<TreePtr, std::set<Path>> paths{};
  std::mutex paths_mutex{};
};

struct Bound;
using Placeholders = std::map<std::string, Bound, std::less<>>;

struct Scope {
  std::shared_ptr<Globals> globals;
  std::shared_ptr<const Placeholders> placeholders{};
  // In the text of a variable, placeholders do not hide other variables.
  bool inside_var = false;

  // A placeholder, a variable or env:NAME; dots lead into mappings and lists. `origin` is where the name stands.
  std::optional<Bound> find(std::string_view name, const Origin& origin, int depth = 0) const;
  std::vector<std::string> names() const;
};

// A tree with the scope that its names are looked up in.
struct Bound {
  TreePtr tree;
  Scope scope;

  // What a value that is exactly ${name} stands for, if that is known; otherwise this value.
  Bound followed(int depth = 0) const;
};

// Refuses variables that contain themselves or expand beyond the limits, so that filling in always ends.
void check_references(const Bound& config);

}  // namespace rtrain::config
