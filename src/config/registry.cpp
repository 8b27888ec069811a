#include "config/registry.h"

#include "base/error.h"
#include "config/plugins.h"

namespace rtrain {

Registry& Registry::global() {
  // Never destroyed, since a thread may still be reading a dataset when the process exits.
  static auto* const registry = new Registry;
  return *registry;
}

std::vector<std::vector<std::string>> Registry::all_names() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::vector<std::string>> names;
  names.reserve(tables_.size());
  for (const auto& [kind, table] : tables_) {
    names.push_back(table.names);
  }
  return names;
}

void Registry::load_part_for(const Table& table, const std::string& name, const Options& options) {
  if (!table.parts.contains(name)) {
    return;
  }
  const std::string part = table.parts.at(name);
  const PluginEntry add_classes = open_part_as_plugin(part, options.at("class"));
  for (auto& [kind, other] : tables_) {
    std::erase_if(other.parts, [&](const auto& entry) { return entry.second == part; });
  }
  add_classes(*this);
}

void Registry::Table::add(std::string_view kind, std::string name, std::shared_ptr<const void> maker) {
  const auto expected = makers.find(name);
  if (expected != makers.end() && expected->second == nullptr && !parts.contains(name)) {
    expected->second = std::move(maker);
    return;
  }
  if (!makers.emplace(name, std::move(maker)).second) {
    throw InputError("there is already a {} class '{}'; give the new one another name", kind, name);
  }
  names.push_back(std::move(name));
}

}  // namespace rtrain
