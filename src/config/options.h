#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/path.h"
#include "base/value.h"

namespace rtrain {

class Options;
struct ConfigNode;

using Variables = std::map<std::string, double, std::less<>>;

// A number that the config may give as an expression over variables that are known only later.
using Formula = std::function<double(const Variables&)>;

// One value of the config, with its file, line and dotted path. A cheap handle.
class Setting {
 public:
  explicit Setting(std::shared_ptr<ConfigNode> node) : node_(std::move(node)) {}

  bool is_null() const;
  bool is_bool() const;
  // Written as a number, not as an expression.
  bool is_number() const;
  bool is_integer() const;
  bool is_list() const;
  bool is_map() const;

  // T is bool, int64_t, double, std::string, Path, or a std::vector of one of these. Numbers may be expressions,
  // strings have ${...} filled in, and a path is made absolute from the file that holds it.
  template <typename T>
  T as() const;

  // A whole number of at least `least`.
  int64_t at_least(int64_t least) const;

  std::vector<Setting> items() const;
  // The items of a list, or this value alone.
  std::vector<Setting> one_or_many() const;
  // A map. A bare name stands for {class: NAME}.
  Options options() const;
  // Checks now that the expression uses only `vars` and these variables.
  Formula formula(const std::vector<std::string>& variables) const;
  // The whole tree with ${...} filled in where it is known. Counts as reading all of it.
  Value to_value() const;
  // A copy of the tree with ${NAME} replaced, for templates. A value that is exactly ${NAME} may become a list.
  Setting filled_in(const std::map<std::string, Value>& placeholders) const;
  // The same for values that the config holds, which then count as read. Each keeps its own file, line and names.
  // With both, a placeholder is also a variable in the copy's expressions, and hides one of `vars`.
  Setting with_arguments(const std::map<std::string, Setting>& arguments) const;

  // "FILE:LINE: dotted.path"
  std::string where() const;

  template <typename... Args>
  [[nodiscard]] InputError error(fmt::format_string<Args...> format, Args&&... args) const {
    return InputError("{}: {}", where(), fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  friend class Config;

  std::shared_ptr<ConfigNode> node_;
};

// One mapping of the config. It remembers which keys were asked for, so that all others can be refused.
// A cheap handle: copies share that memory. Constructors read it, and only templates keep it.
class Options {
 public:
  explicit Options(std::shared_ptr<ConfigNode> node) : node_(std::move(node)) {}

  // Whether the key is written, even as null. Makes it a known key, but does not count as reading it.
  bool has(std::string_view key) const;
  // In the order written.
  std::vector<std::string> keys() const;
  // The key itself as a text at its own place, for a mapping whose keys refer to something.
  Setting key(std::string_view key) const;

  // A missing key is an error, which points at a misspelling of it if there is one.
  Setting at(std::string_view key) const;
  // Nothing if the key is missing or null.
  std::optional<Setting> find(std::string_view key) const;

  template <typename T>
  T get(std::string_view key) const {
    return at(key).as<T>();
  }
  template <typename T>
  std::optional<T> maybe(std::string_view key) const {
    const std::optional<Setting> setting = find(key);
    return setting ? std::optional<T>(setting->as<T>()) : std::nullopt;
  }

  // With a default for a key that is missing or null.
  bool get(std::string_view key, bool fallback) const;
  int64_t get(std::string_view key, int fallback) const { return get(key, int64_t{fallback}); }
  int64_t get(std::string_view key, int64_t fallback) const;
  double get(std::string_view key, double fallback) const;
  std::string get(std::string_view key, const char* fallback) const { return get(key, std::string(fallback)); }
  std::string get(std::string_view key, const std::string& fallback) const;

  // A whole number of at least `least`; required if there is no fallback.
  int64_t at_least(std::string_view key, int64_t least, std::optional<int64_t> fallback = std::nullopt) const;
  // A number in [low, high].
  double between(std::string_view key, double low, double high, std::optional<double> fallback = std::nullopt) const;
  // One of the given words.
  std::string choice(std::string_view key, const std::vector<std::string>& words,
                     const std::optional<std::string>& fallback = std::nullopt) const;
  // One of the given lower-case words, however the config capitalises it.
  std::string choice_in_any_case(std::string_view key, const std::vector<std::string>& words) const;

  // One string or a list of them; none if the key is missing or null.
  std::vector<std::string> strings(std::string_view key) const;

  Path path(std::string_view key) const { return get<Path>(key); }
  // One path or a list of them.
  std::vector<Path> paths(std::string_view key) const;

  Options child(std::string_view key) const { return at(key).options(); }
  // An empty mapping if the key is missing or null.
  Options child_or_empty(std::string_view key) const;

  // Accepts the key and all below it unread, because this command has no use for it.
  void skip(std::string_view key) const;
  // Throws for the first key, here or below, that nobody read, and suggests the nearest one that was asked for.
  void reject_unread() const;

  Setting setting() const { return Setting(node_); }
  // "FILE:LINE: dotted.path.key"; the mapping's own line if the key is not written.
  std::string where(std::string_view key) const;

  template <typename... Args>
  [[nodiscard]] InputError error(std::string_view key, fmt::format_string<Args...> format, Args&&... args) const {
    return InputError("{}: {}", where(key), fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  std::shared_ptr<ConfigNode> node_;
};

}  // namespace rtrain
