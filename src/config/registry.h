#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "config/options.h"

namespace rtrain {

// Every class that a config can name: nodes, losses, datasets, vocabularies, scorers, metrics and optimizers.
//
// A kind of class is a struct that says how its objects are made:
//   struct MetricClass {
//     static constexpr std::string_view kName = "metric";
//     using Maker = std::function<std::unique_ptr<TextMetric>(const Options&)>;
//     static void add_builtin(Registry& registry);  // Optional; called before the kind is first used.
//   };
class Registry {
 public:
  // The one that the commands use.
  static Registry& global();

  // A name that is taken is an InputError.
  template <typename Kind>
  void add(std::string name, typename Kind::Maker maker) {
    const std::scoped_lock lock(mutex_);
    table<Kind>().add(Kind::kName, std::move(name), std::make_shared<typename Kind::Maker>(std::move(maker)));
  }

  // A class that an optional part of rtrain adds. The part is loaded once a config names the class.
  template <typename Kind>
  void expect_from_part(const std::string& name, std::string part) {
    const std::scoped_lock lock(mutex_);
    table<Kind>().add(Kind::kName, name, nullptr);
    table<Kind>().parts.emplace(name, std::move(part));
  }

  // In the order in which they were added.
  template <typename Kind>
  std::vector<std::string> names() {
    const std::scoped_lock lock(mutex_);
    return table<Kind>().names;
  }

  template <typename Kind>
  const typename Kind::Maker& at(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    return *static_cast<const typename Kind::Maker*>(table<Kind>().makers.at(name).get());
  }

  // The class that the key `class` names.
  template <typename Kind>
  const typename Kind::Maker& find(const Options& options, const std::optional<std::string>& fallback = std::nullopt) {
    const std::string name = options.choice("class", names<Kind>(), fallback);
    const std::scoped_lock lock(mutex_);
    load_part_for(table<Kind>(), name, options);
    return at<Kind>(name);
  }

  // The names of each kind that has been used or added to.
  std::vector<std::vector<std::string>> all_names();

 private:
  struct Table {
    void add(std::string_view kind, std::string name, std::shared_ptr<const void> maker);

    std::vector<std::string> names;
    std::map<std::string, std::shared_ptr<const void>> makers;
    // For the classes whose part has not been loaded.
    std::map<std::string, std::string> parts;
  };

  void load_part_for(const Table& table, const std::string& name, const Options& options);

  template <typename Kind>
  Table& table() {
    const auto [entry, is_new] = tables_.try_emplace(Kind::kName);
    if constexpr (requires { Kind::add_builtin(*this); }) {
      if (is_new) {
        Kind::add_builtin(*this);
      }
    }
    return entry->second;
  }

  // Loader threads build datasets too.
  std::recursive_mutex mutex_;
  std::map<std::string_view, Table> tables_;
};

}  // namespace rtrain
