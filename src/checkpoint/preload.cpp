#include "checkpoint/preload.h"

#include <algorithm>

namespace rtrain {
namespace {

Preload read_file_and_names(const Options& options) {
  Preload preload;
  preload.where = options.setting().where();
  preload.file = options.path("filename");
  preload.checkpoint_key = options.has("checkpoint_key") ? options.maybe<std::string>("checkpoint_key") : "model";
  preload.prefix = options.get("prefix", "");
  preload.ignored_names = options.strings("ignore_params");
  preload.ignored_prefixes = options.strings("ignore_params_prefixes");
  preload.rules = read_mapping_rules(options.child_or_empty("var_name_mapping"));
  preload.ignore_missing = options.get("ignore_missing", false);
  return preload;
}

Preload read_pretrained(const Options& options) {
  Preload preload = read_file_and_names(options);
  preload.when = Preload::When::base;
  preload.fresh = NamePatterns(options, "fresh");
  options.skip("export");
  return preload;
}

Preload read_preload(const Options& options) {
  Preload preload = read_file_and_names(options);
  if (const std::optional<Setting> when = options.find("init_for_train"); when && when->is_bool()) {
    preload.when = when->as<bool>() ? Preload::When::first_epoch : Preload::When::inference;
  } else if (when && when->as<std::string>() == "always") {
    preload.when = Preload::When::always;
  } else if (when) {
    throw when->error("expected true, false or always");
  }
  preload.states_when = options.find("init_for_train").has_value();
  return preload;
}

}  // namespace

bool Preload::ignores(const std::string& name) const {
  return std::ranges::any_of(ignored_names,
                             [&](const std::string& pattern) { return matches_with_numbers(pattern, name); }) ||
         std::ranges::any_of(ignored_prefixes, [&](const std::string& start) { return name.starts_with(start); });
}

std::vector<Preload> read_preloads(const Options& root) {
  const Options entries = root.child_or_empty("preload_from_files");
  std::vector<std::string> names = entries.keys();
  std::ranges::sort(names);
  std::vector<Preload> preloads;
  preloads.reserve(names.size());
  for (const std::string& name : names) {
    preloads.push_back(read_preload(entries.child(name)));
  }
  if (root.find("lora")) {
    for (Preload& preload : preloads) {
      preload.when = preload.when == Preload::When::first_epoch ? Preload::When::base : preload.when;
    }
    if (const std::optional<Setting> imported = root.find("import_model_train_epoch1")) {
      Preload& preload = preloads.emplace_back();
      preload.where = imported->where();
      preload.file = imported->as<Path>();
      preload.when = Preload::When::base;
      preload.checkpoint_key = "model";
    }
  }
  if (root.find("pretrained")) {
    preloads.push_back(read_pretrained(root.child("pretrained")));
  }
  return preloads;
}

std::vector<Preload> preloads_for(std::vector<Preload> preloads, Preload::When when) {
  std::erase_if(preloads, [&](const Preload& entry) {
    return entry.when != when && entry.when != Preload::When::always && entry.when != Preload::When::base;
  });
  return preloads;
}

}  // namespace rtrain
