#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/path.h"
#include "base/value.h"

// The config as it is written. Trees are immutable, so aliases and merges share their parts.
namespace rtrain::config {

// Counted with aliases and variables expanded.
constexpr int64_t kMaxValues = 1'000'000;

constexpr std::string_view kQuotingHint =
    "; inside {...} or [...], YAML needs quotes around ${...} and around an expression with a comma, "
    "and anywhere around one with '? :'";

// A file, or the command line.
struct Source {
  std::string name;
  // Absolute. Relative paths start here.
  Path folder;
  bool has_lines = true;
};

struct Origin {
  std::shared_ptr<const Source> source;
  int line = 1;

  // "FILE:LINE: path"
  std::string where(std::string_view path = "") const;
};

struct Tree;
using TreePtr = std::shared_ptr<const Tree>;

struct Tree {
  enum class Kind { null, boolean, number, text, list, map, deletion };
  struct Child {
    // The index, in a list.
    std::string key;
    TreePtr tree;
  };

  Kind kind = Kind::null;
  Origin origin;
  // A scalar's spelling.
  std::string text{};
  // Of a boolean or a number.
  Value value{};
  std::vector<Child> children{};

  std::optional<size_t> index_of(std::string_view key) const;
  TreePtr find(std::string_view key) const;
  // "a list", "'abc'" ...
  std::string describe() const;
};

TreePtr share(Tree tree);
TreePtr make_text(std::string text, const Origin& origin);
TreePtr make_map(std::vector<Tree::Child> children, const Origin& origin);
// A boolean or a number if it is spelt like one, otherwise text.
TreePtr make_scalar(std::string spelling, const Origin& origin);

std::string join_path(std::string_view path, std::string_view key);

// `patch` laid over `base`, which may be missing. Gives nothing for a deletion, and no deletion is left below.
TreePtr merged(const TreePtr& base, const TreePtr& patch);

}  // namespace rtrain::config
