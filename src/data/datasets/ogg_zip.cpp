#include <algorithm>
#include <cmath>
#include <utility>

#include "base/located.h"
#include "base/notice.h"
#include "base/text.h"
#include "data/audio_reader.h"
#include "data/datasets/classes.h"
#include "data/datasets/recordings.h"
#include "data/ordering.h"
#include "data/shuffle.h"
#include "data/tag_set.h"
#include "formats/literal.h"
#include "formats/zip_archive.h"

namespace rtrain::datasets {
namespace {

constexpr std::string_view kIndexEnding = ".txt.gz";

struct Zip {
  ZipArchive archive;
  std::string name;
  // Stands before the file names of the index.
  std::string prefix;
  std::optional<Path> separate_index{};
};

std::string content_name(const Options& options, const Path& file, std::string_view ending) {
  const std::string name = file.filename().string();
  return options.get("content_name", name.ends_with(ending) ? name.substr(0, name.size() - ending.size()) : name);
}

void attach_index(std::vector<Zip>& zips, const Path& index, const std::string& name) {
  if (std::ranges::count(zips, name, &Zip::name) == 0) {
    throw InputError("{}: would replace the index of {}.zip, but path lists no such zip", index, name);
  }
  for (Zip& zip : zips) {
    if (zip.name == name) {
      zip.separate_index = index;
    }
  }
}

std::vector<Zip> open_zips(const Options& options) {
  const std::vector<Path> paths = read_files(options, "path");
  const bool has_prefix = options.get("zip_audio_files_have_name_as_prefix", true);
  std::vector<Zip> zips;
  for (const Path& path : paths) {
    if (!path.native().ends_with(kIndexEnding)) {
      const std::string name = content_name(options, path, ".zip");
      zips.push_back({ZipArchive(path), name, has_prefix ? name + "/" : ""});
    }
  }
  for (const Path& path : paths) {
    if (path.native().ends_with(kIndexEnding)) {
      attach_index(zips, path, content_name(options, path, kIndexEnding));
    }
  }
  return zips;
}

Recording read_entry(const Value& entry, const Zip& zip, size_t origin, bool needs_audio) {
  const std::optional<std::string> name = find_text(entry, "seq_name");
  // An index of texts alone names its sequences, but no files.
  const std::string file = name && !needs_audio ? find_text(entry, "file").value_or("") : require_text(entry, "file");
  const std::optional<double> seconds = find_seconds(entry, "duration");
  if (!seconds) {
    throw InputError("the entry has no 'duration'");
  }
  const std::optional<double> offset = find_seconds(entry, "offset");
  return {.tag = name.value_or(default_tag(file, offset)),
          .text = require_text(entry, "text"),
          .seconds = *seconds,
          .file = zip.prefix + file,
          .origin = origin,
          .offset = offset};
}

void read_index(const Zip& zip, RecordingParts& parts) {
  const size_t origin = parts.origins.size();
  parts.origins.push_back(zip.archive.path());
  // Not the stamp's digest, since the times in a zip change when it is packed again.
  parts.provenance.add_file(0, zip.archive.stamp());
  const auto read_entries = [&](LiteralReader&& reader) {
    reader.begin_list();
    while (reader.next_item()) {
      const Value entry = reader.read_value();
      parts.recordings.push_back(located([&] { return reader.where(); },
                                         [&] { return read_entry(entry, zip, origin, parts.audio != nullptr); }));
    }
    reader.finish();
  };
  if (zip.separate_index) {
    parts.provenance.add_file(0, FileStamp::of(*zip.separate_index));
    read_entries(LiteralReader(*zip.separate_index));
    return;
  }
  const std::string member = zip.name + ".txt";
  if (!zip.archive.has(member)) {
    throw InputError("{}: has no index {}; if the zip was renamed, set content_name to its first name",
                     zip.archive.path(), member);
  }
  const std::string text = zip.archive.read(member);
  read_entries(LiteralReader(text, fmt::format("{}: {}", zip.archive.path(), member)));
}

void keep_segments(const Path& file, std::vector<Recording>& recordings) {
  const TagSet tags(file);
  tags.check_against(std::ssize(recordings), [&](int64_t index) { return recordings[index].tag; });
  std::erase_if(recordings, [&](const Recording& entry) { return !tags.contains(entry.tag); });
}

void keep_random_subset(const Options& options, std::vector<Recording>& recordings) {
  const int64_t seed = options.at_least("fixed_random_subset_seed", 0, 42);
  const std::optional<double> wanted = options.maybe<double>("fixed_random_subset");
  if (!wanted) {
    if (options.find("fixed_random_subset_seed")) {
      warn_once("no_effect", "{}: has no effect without fixed_random_subset",
                options.where("fixed_random_subset_seed"));
    }
    return;
  }
  if (!(*wanted > 0) || (*wanted >= 1 && *wanted != std::floor(*wanted))) {
    throw options.error("fixed_random_subset", "is {}, but must be a count, or a fraction between 0 and 1", *wanted);
  }
  const auto size = double(recordings.size());
  Indices order = all_indices(std::ssize(recordings));
  std::mt19937 generator(seed);
  numpy_shuffle(order, generator);
  order.resize(size_t(*wanted < 1 ? *wanted * size : std::min(*wanted, size)));
  std::vector<Recording> subset;
  subset.reserve(order.size());
  for (const int64_t index : order) {
    subset.push_back(std::move(recordings[index]));
  }
  recordings = std::move(subset);
}

void check_members(const std::vector<Zip>& zips, RecordingParts& parts) {
  for (const Recording& recording : parts.recordings) {
    const ZipArchive& archive = zips[recording.origin].archive;
    if (!archive.has(recording.file)) {
      throw InputError("{}: has no member {}, which its index lists for '{}'", archive.path(), recording.file,
                       excerpt(recording.tag, 200));
    }
    parts.provenance.content.add(archive.checksum_of(recording.file));
  }
}

std::shared_ptr<const AudioReader> read_audio_options(const Setting& setting) {
  if (setting.is_null()) {
    return nullptr;
  }
  const Options options = setting.options();
  // Required here, because RETURNN takes its absence to mean MFCCs.
  options.at("features");
  return read_audio_reader(options);
}

RecordingParts read_ogg_zip_options(const Options& options) {
  const Setting targets = options.at("targets");
  return {.audio = read_audio_options(options.at("audio")),
          .targets = targets.is_null() ? nullptr : read_vocabulary(targets)};
}

}  // namespace

SourcePtr make_ogg_zip(const Options& options, const OrderingOptions& ordering) {
  RecordingParts parts = read_ogg_zip_options(options);
  const auto zips = std::make_shared<const std::vector<Zip>>(open_zips(options));
  for (const Zip& zip : *zips) {
    read_index(zip, parts);
  }
  const size_t listed = parts.recordings.size();
  if (const auto segment_file = options.maybe<Path>("segment_file")) {
    keep_segments(*segment_file, parts.recordings);
  }
  keep_random_subset(options, parts.recordings);
  if (parts.recordings.size() < listed) {
    parts.provenance.omissions.push_back(
        fmt::format("segment_file or fixed_random_subset leaves out {} of the {} sequences",
                    listed - parts.recordings.size(), listed));
  }
  if (parts.audio) {
    check_members(*zips, parts);
  }
  parts.decode = [zips](const Recording& recording, AudioSegment segment) {
    const ZipArchive& archive = (*zips)[recording.origin].archive;
    return decode_audio(archive.read(recording.file), fmt::format("{}: {}", archive.path(), recording.file), segment);
  };
  return make_ordered(make_recording_corpus(std::move(parts)), ordering);
}

std::optional<Schema> describe_ogg_zip(const Options& options) { return read_ogg_zip_options(options).schema(); }

}  // namespace rtrain::datasets
