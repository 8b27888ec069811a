#include "data/input_dataset.h"

#include <algorithm>
#include <utility>

#include "base/located.h"
#include "base/log.h"
#include "base/text.h"
#include "data/audio_reader.h"
#include "data/source.h"
#include "formats/text_file.h"

namespace rtrain {
namespace {

class InputLines final : public Corpus {
 public:
  InputLines(const std::vector<std::string>& files, Field field) : field_(std::move(field)) {
    field_.dtype = DType::int32;
    for (const std::string& file : files) {
      for (int64_t line = 0, size = files_.emplace_back(file).size(); line < size; ++line) {
        lines_.emplace_back(files_.size() - 1, line);
      }
    }
  }

  Schema schema() const override { return {{"data", field_}}; }
  int64_t size() const override { return std::ssize(lines_); }
  std::string tag(int64_t index) const override { return fmt::format("line-{}", index); }
  double sort_key(int64_t index) const override { return double(text(index).size()); }

  Example get(int64_t index, Rng& /*rng*/) const override {
    const auto where = [&] {
      return fmt::format("{}:{}", files_[lines_[index].first].path(), lines_[index].second + 1);
    };
    return {tag(index),
            {{"data", Array::of(located(where, [&] { return field_.vocab->encode(text(index), nullptr); }))}}};
  }

 private:
  std::string_view text(int64_t index) const {
    const std::string_view line = files_[lines_[index].first][lines_[index].second];
    return field_.trims_text ? trim(line) : line;
  }

  Field field_;
  std::vector<LineFile> files_;
  // The file, and the line in it.
  std::vector<std::pair<size_t, int64_t>> lines_;
};

class InputRecordings final : public Corpus {
 public:
  InputRecordings(std::vector<std::string> files, Field field) : field_(std::move(field)), files_(std::move(files)) {
    // A wrong name should show before the first result.
    for (const std::string& file : files_) {
      seconds_.push_back(read_audio_duration(file));
    }
  }

  Schema schema() const override { return {{"data", field_}}; }
  int64_t size() const override { return std::ssize(files_); }
  std::string tag(int64_t index) const override { return files_[index]; }
  double sort_key(int64_t index) const override { return seconds_[index]; }

  Example get(int64_t index, Rng& /*rng*/) const override {
    return {tag(index), {{"data", field_.audio->prepare_input(read_audio(files_[index]))}}};
  }

 private:
  Field field_;
  std::vector<std::string> files_;
  std::vector<double> seconds_;
};

class InCorpusOrder final : public Dataset {
 public:
  explicit InCorpusOrder(Dataset& inner) : inner_(inner) {}

  Schema schema() const override { return inner_.schema(); }

  Epoch open(int64_t epoch, Shard shard) override {
    Epoch result = inner_.open(epoch, shard);
    std::ranges::sort(result.order);
    result.order.erase(std::unique(result.order.begin(), result.order.end()), result.order.end());
    if (std::ssize(result.order) < result.corpus->size()) {
      log::warning("partition_epoch or a filter leaves {} of the dataset's {} sequences", result.order.size(),
                   result.corpus->size());
    }
    return result;
  }

 private:
  Dataset& inner_;
};

}  // namespace

std::unique_ptr<Dataset> in_corpus_order(Dataset& inner) { return std::make_unique<InCorpusOrder>(inner); }

std::unique_ptr<Dataset> make_input_dataset(const std::vector<std::string>& files, const Field& field) {
  if (field.audio) {
    return make_ordered(std::make_shared<InputRecordings>(files, field), OrderingOptions());
  }
  if (field.vocab) {
    return make_ordered(std::make_shared<InputLines>(files, field), OrderingOptions());
  }
  throw InputError(
      "--input needs a vocabulary or audio options for the key 'data', but the config gives only {}; "
      "state extern_data.data.vocab or extern_data.data.audio, or use --dataset",
      describe(field));
}

}  // namespace rtrain
