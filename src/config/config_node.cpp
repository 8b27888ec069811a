#include "config/config_node.h"

#include <algorithm>

#include "config/recorder.h"

namespace rtrain {

using config::Bound;

ConfigNode::ConfigNode(const Bound& written, std::string dotted_path)
    : value(written.followed()), origin(written.tree->origin), path(std::move(dotted_path)) {}

const std::vector<std::shared_ptr<ConfigNode>>& ConfigNode::children() {
  const std::scoped_lock lock(mutex_);
  while (children_.size() < tree().children.size()) {
    const auto& [key, child] = tree().children[children_.size()];
    children_.push_back(std::make_shared<ConfigNode>(Bound{child, value.scope}, config::join_path(path, key)));
  }
  return children_;
}

std::shared_ptr<ConfigNode> ConfigNode::as_class() {
  const std::scoped_lock lock(mutex_);
  if (!as_class_) {
    as_class_ =
        std::make_shared<ConfigNode>(Bound{config::make_map({{"class", value.tree}}, origin), value.scope}, path);
  }
  return as_class_;
}

std::shared_ptr<ConfigNode> ConfigNode::ask_for(std::string_view key) {
  const std::optional<size_t> index = tree().index_of(key);
  std::shared_ptr<ConfigNode> child = index ? children()[*index] : nullptr;
  const std::scoped_lock lock(mutex_);
  if (std::ranges::find(known_keys_, key) == known_keys_.end()) {
    known_keys_.emplace_back(key);
    config::record(*this, "key", key);
  }
  return child;
}

std::vector<std::string> ConfigNode::known_keys() {
  const std::scoped_lock lock(mutex_);
  return known_keys_;
}

}  // namespace rtrain
