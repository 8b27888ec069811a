#include <algorithm>
#include <atomic>

#include "base/located.h"
#include "base/text.h"
#include "data/datasets/classes.h"
#include "data/datasets/parquet_rows.h"
#include "data/datasets/recordings.h"

namespace rtrain::datasets {
namespace {

using SharedRows = std::shared_ptr<const ParquetRows>;

// The one that the option names, or the first of the usual ones that is there.
std::optional<std::string> find_column(const Options& options, std::string_view key, const ParquetRows& rows,
                                       std::initializer_list<const char*> usual) {
  const auto* const found =
      std::ranges::find_if(usual, [&](const char* name) { return std::ranges::count(rows.columns(), name) > 0; });
  const std::optional<std::string> named = options.maybe<std::string>(key);
  return named || found == usual.end() ? named : *found;
}

std::string tag_of_row(const ParquetRows& rows, const std::optional<std::string>& column, int64_t row) {
  return column ? rows.text(*column, row) : fmt::format("row-{}", row);
}

// The option `columns`: for each data key, a column of texts and their vocabulary.
struct TextColumns {
  explicit TextColumns(const Options& options) {
    for (const std::string& key : options.keys()) {
      names[key] = options.child(key).get<std::string>("column");
      schema[key] = Field::labels(read_vocabulary(options.child(key).at("vocab")));
    }
    if (names.empty()) {
      throw options.setting().error("needs a data key, as in {{data: {{column: text, vocab: VOCABULARY}}}}");
    }
  }

  std::map<std::string, std::string> names;
  Schema schema;
};

class ParquetTexts final : public Corpus {
 public:
  ParquetTexts(const Options& options, SharedRows rows)
      : rows_(std::move(rows)),
        columns_(options.child("columns")),
        tag_column_(options.maybe<std::string>("tag_key")) {}

  Schema schema() const override { return columns_.schema; }
  int64_t size() const override { return rows_->size(); }
  std::string tag(int64_t index) const override { return tag_of_row(*rows_, tag_column_, index); }
  double sort_key(int64_t index) const override {
    const auto data = columns_.names.find("data");
    return double(rows_->text((data != columns_.names.end() ? data : columns_.names.begin())->second, index).size());
  }

  Example get(int64_t index, Rng& rng) const override {
    Example example{tag(index), {}};
    for (const auto& [key, field] : columns_.schema) {
      const std::string text = rows_->text(columns_.names.at(key), index);
      example.data.emplace(key, Array::of(located([&] { return rows_->where(index); },
                                                  [&] { return field.vocab->encode(text, &rng); })));
    }
    return example;
  }

  std::vector<std::string> written_texts(int64_t index, const std::string& key) const override {
    return {rows_->text(columns_.names.at(key), index)};
  }

  Provenance provenance() const override { return rows_->provenance(); }

 private:
  SharedRows rows_;
  TextColumns columns_;
  std::optional<std::string> tag_column_;
};

// A column of {bytes, path}, where the path counts only without bytes.
class AudioColumn {
 public:
  AudioColumn(SharedRows rows, const std::string& name)
      : rows_(std::move(rows)),
        is_struct_(std::ranges::count(rows_->columns(), name) == 0),
        name_(name),
        seconds_(rows_->size()) {}

  Audio decode(int64_t row, AudioSegment segment) const {
    if (const std::optional<std::string> bytes = rows_->get(is_struct_ ? name_ + ".bytes" : name_, row)) {
      return decode_audio(*bytes, rows_->where(row), segment);
    }
    const std::string name = rows_->text(is_struct_ ? name_ + ".path" : name_, row);
    return read_audio(rows_->files()[rows_->file_of(row)].parent_path() / name, segment);
  }

  // Only an order by length asks, since it takes a pass over all recordings.
  double seconds(int64_t row) {
    if (seconds_[row] == 0) {
      const std::optional<std::string> bytes = rows_->get(is_struct_ ? name_ + ".bytes" : name_, row);
      seconds_[row] = bytes ? audio_duration(*bytes, rows_->where(row)) : decode(row, {}).seconds();
    }
    return seconds_[row];
  }

 private:
  SharedRows rows_;
  bool is_struct_;
  std::string name_;
  std::vector<std::atomic<double>> seconds_;
};

CorpusPtr make_parquet_recordings(const Options& options, const SharedRows& rows) {
  RecordingParts parts = RecordingParts::read(options);
  parts.origins = rows->files();
  parts.provenance = rows->provenance();
  const std::optional<std::string> tag_column = find_column(options, "tag_key", *rows, {"id"});
  const std::optional<std::string> text_column =
      find_column(options, "text_key", *rows, {"text", "sentence", "transcription", "transcript"});
  if (!text_column && parts.targets) {
    throw options.error("text_key", "{} has no column 'text'; name the one with the transcripts", rows->files()[0]);
  }
  for (int64_t row = 0; row < rows->size(); ++row) {
    parts.recordings.push_back({.tag = tag_of_row(*rows, tag_column, row),
                                .text = text_column ? rows->text(*text_column, row) : "",
                                .file = fmt::format("row {}", row),
                                .origin = rows->file_of(row),
                                .states_seconds = false});
  }
  const auto audio = std::make_shared<AudioColumn>(rows, options.get("audio_key", "audio"));
  parts.decode_by_index = [audio](int64_t row) { return audio->decode(row, {}); };
  parts.seconds_by_index = [audio](int64_t row) { return audio->seconds(row); };
  return make_recording_corpus(std::move(parts));
}

}  // namespace

SourcePtr make_parquet(const Options& options, const OrderingOptions& ordering) {
  const int64_t cache_bytes = std::min<int64_t>(options.at_least("cache_megabytes", 0, 1024), 1 << 30) << 20;
  const auto rows = std::make_shared<const ParquetRows>(read_files(options, "path"), cache_bytes);
  return make_ordered(
      options.find("columns") ? std::make_shared<ParquetTexts>(options, rows) : make_parquet_recordings(options, rows),
      ordering);
}

std::optional<Schema> describe_parquet(const Options& options) {
  Schema schema =
      options.find("columns") ? TextColumns(options.child("columns")).schema : RecordingParts::read(options).schema();
  reject_unknown_keys(options, {"path", "cache_megabytes", "audio_key", "text_key", "tag_key"});
  return schema;
}

}  // namespace rtrain::datasets
