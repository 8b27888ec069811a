#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"

namespace rtrain {

// A whole config: a file with its includes merged and the --set assignments applied.
class Config {
 public:
  static Config load(const Path& file, const std::vector<std::string>& assignments = {});
  // As if `text` were the content of `file`.
  static Config parse(std::string_view text, const Path& file = "config.yaml",
                      const std::vector<std::string>& assignments = {});

  // Without `include` and `vars`, which are already applied.
  const Options& root() const { return root_; }

  // Gives dim(KEY) its values; the function returns nothing for an unknown key. Until then dim() is an error.
  void set_dims(std::function<std::optional<int64_t>(const std::string& key)> dim_of) const;

  // The merged tree with `vars`, and with ${env:NAME} filled in. Marks nothing as read. ${name} stays, because
  // inside a template it may mean a placeholder and not the variable of that name.
  // Its JSON is a config that `parse` reads to the same effect, except for relative paths.
  Value resolved() const;
  // The same for a config that moves to another folder: each text that has been read as a path is replaced by what
  // `rename` makes of that path.
  using Rename = std::function<std::string(const Path&)>;
  Value resolved(const Rename& rename) const;
  static Value resolved(const Setting& part, const Rename& rename);

 private:
  explicit Config(const std::shared_ptr<ConfigNode>& node) : node_(node), root_(node) {}

  std::shared_ptr<ConfigNode> node_;
  Options root_;
};

// One line for each dotted key in which two resolved configs differ: "learning_rate: 0.001 -> 0.002".
std::vector<std::string> describe_changes(const Value& before, const Value& after);

}  // namespace rtrain
