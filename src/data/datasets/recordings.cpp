#include "data/datasets/recordings.h"

#include <cmath>
#include <utility>

#include "base/located.h"
#include "data/audio_reader.h"

namespace rtrain::datasets {
namespace {

constexpr int64_t kByteValues = 256;

class RecordingCorpus final : public Corpus {
 public:
  explicit RecordingCorpus(RecordingParts parts) : parts_(std::move(parts)) {}

  Schema schema() const override { return parts_.schema(); }
  int64_t size() const override { return std::ssize(parts_.recordings); }
  std::string tag(int64_t index) const override { return parts_.recordings[index].tag; }
  double sort_key(int64_t index) const override { return std::trunc(parts_.recordings[index].seconds * 100); }

  Example get(int64_t index, Rng& rng) const override {
    const Recording& recording = parts_.recordings[index];
    const Path& origin = parts_.origins[recording.origin];
    Example example{recording.tag, {}};
    example.data.emplace("orth", Array::of(std::vector<uint8_t>(recording.text.begin(), recording.text.end())));
    example.data.emplace("raw", Array::of(std::vector{recording.text}));
    if (parts_.audio) {
      Audio audio = parts_.decode(recording);
      Rng audio_rng = rng.derive("audio");
      example.data.emplace("data", located([&] { return fmt::format("{}: {}", origin, recording.file); },
                                           [&] { return parts_.audio->prepare(std::move(audio), audio_rng); }));
    }
    if (parts_.targets) {
      example.data.emplace("classes", Array::of(located([&] { return origin; },
                                                        [&] { return parts_.targets->encode(recording.text, &rng); })));
    }
    return example;
  }

 private:
  RecordingParts parts_;
};

const Value* find_stated(const Value& entry, const std::string& key) {
  if (!entry.is_dict()) {
    throw InputError("an entry must be a dict, but this is {}", entry.kind());
  }
  const Value* value = entry.find(key);
  return value == nullptr || value->is_null() ? nullptr : value;
}

}  // namespace

std::optional<std::string> find_text(const Value& entry, const std::string& key) {
  const Value* value = find_stated(entry, key);
  if (value != nullptr && !value->is_string()) {
    throw InputError("the entry's '{}' is {}, but must be a string", key, value->kind());
  }
  return value == nullptr ? std::nullopt : std::optional(value->as_string());
}

std::string require_text(const Value& entry, const std::string& key) {
  std::optional<std::string> text = find_text(entry, key);
  if (!text) {
    throw InputError("the entry has no '{}'", key);
  }
  return std::move(*text);
}

std::optional<double> find_duration(const Value& entry) {
  const Value* value = find_stated(entry, "duration");
  if (value != nullptr && (!value->is_number() || !std::isfinite(value->as_number()) || value->as_number() < 0)) {
    throw InputError("the entry's 'duration' must be a number of seconds, at least 0");
  }
  return value == nullptr ? std::nullopt : std::optional(value->as_number());
}

Schema RecordingParts::schema() const {
  Schema result{{"orth", {.dtype = DType::uint8, .classes = kByteValues}},
                {"raw", {.dtype = DType::string, .has_time = false}}};
  if (audio) {
    result["data"] = {.frame_shape = {1}, .audio = audio};
  }
  if (targets) {
    result["classes"] = Field::labels(targets);
  }
  return result;
}

CorpusPtr make_recording_corpus(RecordingParts parts) { return std::make_shared<RecordingCorpus>(std::move(parts)); }

}  // namespace rtrain::datasets
