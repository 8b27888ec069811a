#include "runtime/setup.h"

#include "base/notice.h"
#include "runtime/classes.h"

namespace rtrain {

Setup::Setup(const ConfigSource& config_source, const std::optional<std::string>& dataset)
    : source(config_source),
      config(with_plugins_loaded(Config::load(source.file, source.assignments))),
      catalog(config),
      data_keys(catalog, dataset) {
  // Any number may use dim(KEY), so this comes before all options are read.
  config.set_dims([this](const std::string& key) {
    const Field* field = data_keys.find(key);
    return field != nullptr ? field->dim() : std::nullopt;
  });

  const Options& root = config.root();
  seed = read_random_seed(root);
  device = DeviceSettings::read(root);
  loading = LoaderSettings::read(root);
  scoring = ScoreSettings::read(root, catalog.names());
  if (scoring.filters_lengths && loading.evaluate.min_seq_length.empty() && loading.evaluate.max_seq_length.empty()) {
    warn_once("no_effect", "{}: has no effect without min_seq_length or max_seq_length",
              root.where("filter_scored_seqs"));
  }
  run = RunSettings::read(root);
  preloads = read_preloads(root);

  const Options entries = root.child_or_empty("outputs");
  for (const std::string& name : entries.keys()) {
    if (name == "seq_tag") {
      throw entries.error(name, "every result has a seq_tag of its own; choose another name");
    }
    outputs.emplace_back(name, entries.at(name));
  }
}

uint64_t read_random_seed(const Options& root) { return root.get("random_seed", 42); }

}  // namespace rtrain
