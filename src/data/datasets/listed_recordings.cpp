#include "base/notice.h"
#include "data/datasets/classes.h"
#include "data/lists/recording_list.h"

// ManifestDataset, KaldiDataset, LhotseDataset and BlissDataset.
namespace rtrain::datasets {
namespace {

// Calls read(path, list) for each path.
template <typename Read>
SourcePtr make_listed(const Options& options, const OrderingOptions& ordering, std::string_view text_name,
                      const Read& read) {
  RecordingList list(RecordingParts::read(options), options.maybe<Path>("audio_folder"));
  for (const Path& path : read_files(options, "path")) {
    read(path, list);
  }
  return make_ordered(make_recording_corpus(list.finish(options.where("path"), text_name)), ordering);
}

Schema describe_listed(const Options& options, std::initializer_list<const char*> own_keys) {
  Schema schema = RecordingParts::read(options).schema();
  options.skip("path");
  options.skip("audio_folder");
  reject_unknown_keys(options, own_keys);
  return schema;
}

}  // namespace

SourcePtr make_manifest(const Options& options, const OrderingOptions& ordering) {
  const ManifestKeys keys{options.maybe<std::string>("audio_key"), options.maybe<std::string>("text_key"),
                          options.maybe<std::string>("tag_key")};
  bool has_entries = false, has_tags = false, has_texts = false;
  const auto read = [&](const Path& path, RecordingList& list) {
    has_tags = read_manifest(path, keys, list) || has_tags;
    has_entries = list.size() > 0;
    has_texts = list.num_texts() > 0;
  };
  SourcePtr source = make_listed(options, ordering, fmt::format("'{}'", keys.text.value_or("text")), read);
  for (const auto& [option, is_used] : {std::pair{"tag_key", has_tags}, {"text_key", has_texts}}) {
    if (has_entries && !is_used && options.find(option)) {
      warn_once("no_effect", "{}: no entry has this key", options.where(option));
    }
  }
  return source;
}

SourcePtr make_kaldi(const Options& options, const OrderingOptions& ordering) {
  return make_listed(options, ordering, "line in `text`", read_kaldi_folder);
}

SourcePtr make_lhotse(const Options& options, const OrderingOptions& ordering) {
  const bool by_supervision = options.choice("sequences", {"cuts", "supervisions"}, "cuts") == "supervisions";
  return make_listed(options, ordering, "supervision with a text",
                     [&](const Path& path, RecordingList& list) { read_lhotse_cuts(path, by_supervision, list); });
}

SourcePtr make_bliss(const Options& options, const OrderingOptions& ordering) {
  return make_listed(options, ordering, "<orth>", read_bliss_corpus);
}

std::optional<Schema> describe_manifest(const Options& options) {
  return describe_listed(options, {"audio_key", "text_key", "tag_key"});
}

std::optional<Schema> describe_lhotse(const Options& options) { return describe_listed(options, {"sequences"}); }

std::optional<Schema> describe_kaldi_or_bliss(const Options& options) { return describe_listed(options, {}); }

}  // namespace rtrain::datasets
