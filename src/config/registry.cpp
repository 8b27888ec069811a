#include "config/registry.h"

#include "base/error.h"
#include "config/plugins.h"

namespace rtrain {
namespace {

// Only a part may take the names that are kept for it.
thread_local bool is_loading_part = false;

}  // namespace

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
  const PluginEntry add_classes = open_part_as_plugin(table.parts.at(name), options.at("class"));
  is_loading_part = true;
  add_classes(*this);
  is_loading_part = false;
}

void Registry::Table::add(std::string_view kind, std::string name, std::shared_ptr<const void> maker) {
  if (is_loading_part && parts.erase(name) > 0) {
    makers[name] = std::move(maker);
    return;
  }
  if (!makers.emplace(name, std::move(maker)).second) {
    throw InputError("there is already a {} class '{}'; give the new one another name", kind, name);
  }
  names.push_back(std::move(name));
}

}  // namespace rtrain
