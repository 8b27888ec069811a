#include "data/datasets/classes.h"

#include <fmt/ranges.h>

#include "base/text.h"
#include "config/registry.h"

namespace rtrain {
namespace datasets {
namespace {

Registry<Maker*> all_classes() {
  Registry<Maker*> classes;
  classes.add("CombinedDataset", make_combined);
  classes.add("ConcatDataset", make_concat);
  classes.add("ConcatSeqsDataset", make_concat_seqs);
  classes.add("DistributeFilesDataset", make_distribute_files);
  classes.add("HDFDataset", make_hdf);
  classes.add("LmDataset", make_lm);
  classes.add("ManifestDataset", make_manifest);
  classes.add("MetaDataset", make_meta);
  classes.add("MultiProcDataset", make_multi_proc);
  classes.add("OggZipDataset", make_ogg_zip);
  classes.add("StaticDataset", make_static);
  classes.add("Task12AXDataset", make_task_12ax);
  classes.add("TextDictDataset", make_text_dict);
  classes.add("TextWindowsDataset", make_text_windows);
  classes.add("TranslationDataset", make_translation);
  classes.add("VariableDataset", make_variable);
  return classes;
}

}  // namespace

std::vector<Path> read_files(const Options& options, std::string_view key) {
  std::vector<Path> files = options.paths(key);
  if (files.empty()) {
    throw options.error(key, "needs at least one file");
  }
  return files;
}

Field member_field(const Schema& member, const std::string& key, const Setting& place) {
  const auto found = member.find(key);
  if (found == member.end()) {
    const std::vector<std::string> keys = keys_of(member);
    throw place.error("the member has no key '{}', only {}{}", key, fmt::join(keys, ", "), suggestion(key, keys));
  }
  return found->second;
}

}  // namespace datasets

SourcePtr make_source(const Options& options, const OrderingOptions& handed_down) {
  const Registry<datasets::Maker*> classes = datasets::all_classes();
  datasets::Maker* make = classes.find(options);
  // These steer parts of RETURNN that rtrain has no need for.
  for (const char* key : {"name", "use_cache_manager", "cache_byte_size", "estimated_num_seqs"}) {
    options.skip(key);
  }
  return make(options, handed_down.with(options));
}

}  // namespace rtrain
