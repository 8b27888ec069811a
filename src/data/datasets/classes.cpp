#include "data/datasets/classes.h"

#include <fmt/ranges.h>

#include "base/text.h"
#include "config/registry.h"
#include "data/audio_reader.h"

namespace rtrain {
namespace {

// These steer parts of RETURNN that rtrain has no need for.
void skip_needless_keys(const Options& options) {
  for (const char* key : {"name", "use_cache_manager", "cache_byte_size", "estimated_num_seqs"}) {
    options.skip(key);
  }
}

// For the classes that read no file.
template <datasets::Maker* open>
std::optional<Schema> describe_by_opening(const Options& options) {
  return open(options, OrderingOptions())->schema();
}

}  // namespace

void DatasetClass::add_builtin(Registry& registry) {
  using namespace datasets;
  registry.add<DatasetClass>("BlissDataset", {make_bliss, describe_kaldi_or_bliss});
  registry.add<DatasetClass>("CombinedDataset", {make_combined, describe_combined});
  registry.add<DatasetClass>("ConcatDataset", {make_concat, describe_concat});
  registry.add<DatasetClass>("ConcatSeqsDataset", {make_concat_seqs, describe_concat_seqs});
  registry.add<DatasetClass>("DistributeFilesDataset", {make_distribute_files, describe_distribute_files});
  registry.add<DatasetClass>("HDFDataset", {make_hdf});
  registry.add<DatasetClass>("KaldiDataset", {make_kaldi, describe_kaldi_or_bliss});
  registry.add<DatasetClass>("LhotseDataset", {make_lhotse, describe_lhotse});
  registry.add<DatasetClass>("LmDataset", {make_lm, describe_lm});
  registry.add<DatasetClass>("ManifestDataset", {make_manifest, describe_manifest});
  registry.add<DatasetClass>("MetaDataset", {make_meta, describe_meta});
  registry.add<DatasetClass>("MultiProcDataset", {make_multi_proc, describe_multi_proc});
  registry.add<DatasetClass>("OggZipDataset", {make_ogg_zip, describe_ogg_zip});
  registry.add<DatasetClass>("ParallelTextDataset", {make_parallel_text, describe_parallel_text});
  registry.add<DatasetClass>("ParquetDataset", {make_parquet, describe_parquet});
  registry.expect_from_part<DatasetClass>("PostprocessingDataset", "python");
  registry.add<DatasetClass>("PromptDataset", {make_prompts, describe_prompts});
  registry.add<DatasetClass>("StaticDataset", {make_static, describe_by_opening<make_static>});
  registry.add<DatasetClass>("Task12AXDataset", {make_task_12ax, describe_by_opening<make_task_12ax>});
  registry.add<DatasetClass>("TextDictDataset", {make_text_dict, describe_text_dict});
  registry.add<DatasetClass>("TextWindowsDataset", {make_text_windows, describe_text_windows});
  registry.add<DatasetClass>("TranslationDataset", {make_translation, describe_translation});
  registry.add<DatasetClass>("VariableDataset", {make_variable, describe_variable});
}

namespace datasets {

VocabularyPtr read_vocabulary(const Setting& setting) {
  VocabularyPtr vocabulary = make_vocabulary(setting);
  if (setting.is_map()) {
    setting.options().reject_unread();
  }
  return vocabulary;
}

std::shared_ptr<const AudioReader> read_audio_reader(const Options& options) {
  auto reader = std::make_shared<const AudioReader>(options);
  options.reject_unread();
  return reader;
}

void reject_unknown_keys(const Options& options, std::initializer_list<const char*> others) {
  skip_needless_keys(options);
  OrderingOptions().with(options);
  for (const char* key : others) {
    options.skip(key);
  }
  options.reject_unread();
}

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
  const DatasetClass::Maker& maker = Registry::global().find<DatasetClass>(options);
  skip_needless_keys(options);
  return maker.open(options, handed_down.with(options));
}

std::optional<Schema> describe_source(const Options& options) {
  const DatasetClass::Maker& maker = Registry::global().find<DatasetClass>(options);
  return maker.describe ? maker.describe(options) : std::nullopt;
}

}  // namespace rtrain
