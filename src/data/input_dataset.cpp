#include "data/input_dataset.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/located.h"
#include "base/notice.h"
#include "base/text.h"
#include "data/audio_reader.h"
#include "data/corpus_lines.h"
#include "data/recurring_warning.h"
#include "data/source.h"

namespace rtrain {
namespace {

class InputLines final : public Corpus {
 public:
  InputLines(const std::vector<std::string>& files, Field field)
      : field_(std::move(field)), lines_({files.begin(), files.end()}, false) {
    field_.dtype = DType::int32;
  }

  Schema schema() const override { return {{"data", field_}}; }
  int64_t size() const override { return lines_.size(); }
  std::string tag(int64_t index) const override { return fmt::format("line-{}", index); }
  double sort_key(int64_t index) const override { return double(lines_.trimmed_size(index)); }

  Example get(int64_t index, Rng& /*rng*/) const override {
    const std::string line = lines_[index];
    const auto encode = [&] { return field_.vocab->encode(field_.trims_text ? trim(line) : line, nullptr); };
    return {tag(index), {{"data", Array::of(located([&] { return lines_.where(index); }, encode))}}};
  }

 private:
  Field field_;
  CorpusLines lines_;
};

class InputRecordings final : public Corpus {
 public:
  InputRecordings(std::vector<std::string> files, Field field) : field_(std::move(field)), files_(std::move(files)) {
    // A wrong name should show before the first result.
    for (const std::string& file : files_) {
      std::error_code unreadable;
      if (file != "-" && std::filesystem::is_regular_file(file, unreadable)) {
        seconds_.push_back(read_audio_duration(file));
      } else {
        seconds_.push_back(piped_.emplace(seconds_.size(), read_audio(file)).first->second.seconds());
      }
    }
  }

  Schema schema() const override { return {{"data", field_}}; }
  int64_t size() const override { return std::ssize(files_); }
  std::string tag(int64_t index) const override { return files_[index]; }
  double sort_key(int64_t index) const override { return seconds_[index]; }

  Example get(int64_t index, Rng& /*rng*/) const override {
    Audio audio = piped_.contains(index) ? piped_.at(index) : read_audio(files_[index]);
    if (!audio.doubt.empty()) {
      warn_once("recording_length", "{}: {}", files_[index], audio.doubt);
    }
    const int64_t rate = rate_for(audio, files_[index]);
    return {tag(index), {{"data", field_.audio->prepare_input(std::move(audio), rate)}}, {{"data", rate}}};
  }

 private:
  int64_t rate_for(const Audio& audio, const std::string& file) const {
    if (field_.audio->sample_rate() || !field_.expected_rate) {
      return field_.audio->sample_rate().value_or(audio.sample_rate);
    }
    const auto& [hertz, where] = *field_.expected_rate;
    if (audio.sample_rate != hertz) {
      // The model may have been trained on recordings at this other rate.
      warn_first_time(
          "sample_rate", fmt::format("--input {}", audio.sample_rate),
          fmt::format("{}: is converted from {} Hz to the {} of {}; audio.sample_rate states the rate to use", file,
                      audio.sample_rate, hertz, where));
    }
    return hertz;
  }

  Field field_;
  std::vector<std::string> files_;
  std::vector<double> seconds_;
  // By index. A pipe can be read only once.
  std::map<int64_t, Audio> piped_;
};

class InCorpusOrder final : public Dataset {
 public:
  explicit InCorpusOrder(Dataset& inner) : inner_(inner) {}

  Schema schema() const override { return inner_.schema(); }

  Epoch open(int64_t epoch, Shard shard) override {
    Epoch result = inner_.open(epoch, shard);
    std::ranges::sort(result.order);
    result.order.erase(std::unique(result.order.begin(), result.order.end()), result.order.end());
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
