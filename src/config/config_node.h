#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "config/scope.h"

namespace rtrain {

// One place in the config and what has been read of it. A tree that stands in two places has a node for each.
// Safe across threads, since datasets fill in their templates in the background.
struct ConfigNode {
  ConfigNode(const config::Bound& written, std::string dotted_path);

  const config::Tree& tree() const { return *value.tree; }
  std::string where() const { return origin.where(path); }

  // One for each child of the tree.
  const std::vector<std::shared_ptr<ConfigNode>>& children();
  // {class: NAME}, for a bare name.
  std::shared_ptr<ConfigNode> as_class();

  // The child of that name, if any. From now on the key is a known one.
  std::shared_ptr<ConfigNode> ask_for(std::string_view key);
  std::vector<std::string> known_keys();

  // With ${name} followed.
  const config::Bound value;
  const config::Origin origin;
  const std::string path;
  std::atomic<bool> is_read = false;
  std::atomic<bool> is_read_whole = false;
  // Excuses its keys from a check that starts above it, but not from one that starts here.
  std::atomic<bool> is_skipped = false;

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<ConfigNode>> children_;
  std::shared_ptr<ConfigNode> as_class_;
  std::vector<std::string> known_keys_;
};

}  // namespace rtrain
