#include "config/plugins.h"

#include <dlfcn.h>

#include <set>

#include "base/input_files.h"
#include "base/located.h"
#include "base/optional_part.h"

namespace rtrain {
namespace {

struct LoadedCode {
  std::optional<std::string> advice;
  std::set<PluginEntry> entries;
};

LoadedCode& loaded_code() {
  static LoadedCode code;
  return code;
}

void require_permission(const Setting& setting) {
  if (loaded_code().advice) {
    throw setting.error("this would run code; {}", *loaded_code().advice);
  }
}

// `find` gives a symbol of the library.
PluginEntry checked_entry(const std::function<void*(const char*)>& find) {
  const auto interface = reinterpret_cast<const char* (*)()>(find("rtrain_plugin_interface"));
  if (interface == nullptr) {
    throw InputError("this library is no plug-in; its source needs RTRAIN_PLUGIN");
  }
  if (interface() != std::string_view(RTRAIN_INTERFACE)) {
    throw InputError("it was built for another version of rtrain, {}, and this is {}; build it again", interface(),
                     RTRAIN_INTERFACE);
  }
  return reinterpret_cast<PluginEntry>(find("rtrain_plugin"));
}

void load_plugin(const Path& file, Registry& registry) {
  if (std::error_code unreadable; !exists(file, unreadable)) {
    throw InputError("there is no such file");
  }
  note_input_file(file);
  // Lazily, so that one of another version gets as far as saying so.
  void* const library = dlopen(file.c_str(), RTLD_LAZY);
  if (library == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps it for each thread.
    throw InputError("it does not load; if it was built for another version of rtrain, build it again ({})", dlerror());
  }
  const PluginEntry entry = checked_entry([&](const char* symbol) { return dlsym(library, symbol); });
  if (loaded_code().entries.insert(entry).second) {
    entry(registry);
  }
}

}  // namespace

void load_plugins(const Options& root, Registry& registry) {
  const std::optional<Setting> list = root.find("plugins");
  for (const Setting& item : list ? list->one_or_many() : std::vector<Setting>()) {
    require_permission(item);
    const auto file = item.as<Path>();
    located([&] { return fmt::format("{}: {}", item.where(), file); }, [&] { load_plugin(file, registry); });
  }
}

PluginEntry open_part_as_plugin(const std::string& part, const Setting& reason) {
  require_permission(reason);
  const auto open = [&] { return checked_entry([&](const char* symbol) { return symbol_of_part(part, symbol); }); };
  return *loaded_code().entries.insert(located([&] { return reason.where(); }, open)).first;
}

void forbid_code(std::string advice) { loaded_code().advice = std::move(advice); }

bool has_loaded_code() { return !loaded_code().entries.empty(); }

}  // namespace rtrain
