#include "data/datasets/recordings.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/json.h"
#include "base/located.h"
#include "base/text.h"
#include "data/audio_reader.h"
#include "data/datasets/classes.h"
#include "data/recurring_warning.h"

namespace rtrain::datasets {
namespace {

constexpr int64_t kByteValues = 256;

// Durations are often rounded to hundredths, and an entry from offset 0 to about the end means the whole file.
constexpr double kRoundingSeconds = 0.01;

// Coarser rounding and an encoder's padding stay below this.
bool lengths_agree(double stated, double decoded) {
  return std::abs(stated - decoded) <= std::clamp(0.1 * stated, 0.051, 0.15);
}

class RecordingCorpus final : public Corpus {
 public:
  explicit RecordingCorpus(RecordingParts parts) : parts_(std::move(parts)) {
    Digest& content = parts_.provenance.content;
    for (const Recording& recording : parts_.recordings) {
      content.add(recording.tag);
      content.add(recording.text);
      content.add(std::bit_cast<uint64_t>(recording.seconds));
      content.add(std::bit_cast<uint64_t>(recording.offset.value_or(0)));
      content.add(recording.version.size);
      if (recording.channel) {
        content.add(*recording.channel);
      }
    }
  }

  Schema schema() const override { return parts_.schema(); }
  int64_t size() const override { return std::ssize(parts_.recordings); }
  std::string tag(int64_t index) const override { return parts_.recordings[index].tag; }
  double sort_key(int64_t index) const override {
    return std::trunc((parts_.seconds_by_index ? parts_.seconds_by_index(index) : parts_.recordings[index].seconds) *
                      100);
  }

  Example get(int64_t index, Rng& rng) const override {
    const Recording& recording = parts_.recordings[index];
    const Path& origin = parts_.origins[recording.origin];
    Example example{recording.tag, {}};
    example.data.emplace("orth", Array::of(std::vector<uint8_t>(recording.text.begin(), recording.text.end())));
    example.data.emplace("raw", Array::of(std::vector{recording.text}));
    if (parts_.audio) {
      Audio audio = parts_.decode_by_index ? parts_.decode_by_index(index) : decode(recording);
      check_length(recording, audio);
      example.sample_rates.emplace("data", parts_.audio->sample_rate().value_or(audio.sample_rate));
      Rng audio_rng = rng.derive("audio");
      example.data.emplace("data", located([&] { return fmt::format("{}: {}", origin, recording.file); },
                                           [&] {
                                             if (recording.channel) {
                                               audio.keep_channel(*recording.channel);
                                             }
                                             return parts_.audio->prepare(std::move(audio), audio_rng);
                                           }));
    }
    if (parts_.targets) {
      example.data.emplace("classes", Array::of(located([&] { return origin; },
                                                        [&] { return parts_.targets->encode(recording.text, &rng); })));
    }
    return example;
  }

  std::vector<std::string> written_texts(int64_t index, const std::string& key) const override {
    return key == "data" ? std::vector<std::string>{} : std::vector{parts_.recordings[index].text};
  }

  Provenance provenance() const override { return parts_.provenance; }
  std::optional<Placement> placement(int64_t index) const override { return parts_.recordings[index].placement(); }

 private:
  Audio decode(const Recording& recording) const {
    if (!recording.offset || !recording.states_seconds || recording.seconds == 0) {
      return parts_.decode(recording, {recording.offset.value_or(0)});
    }
    if (*recording.offset > 0) {
      return parts_.decode(recording, {*recording.offset, recording.seconds});
    }
    Audio audio = parts_.decode(recording, {0, recording.seconds + 2 * kRoundingSeconds});
    if (audio.seconds() > recording.seconds + kRoundingSeconds) {
      audio.samples.resize(std::llround(recording.seconds * double(audio.sample_rate)) * audio.channels);
    }
    return audio;
  }

  void check_length(const Recording& recording, const Audio& audio) const {
    std::string doubt = audio.doubt;
    if (doubt.empty() && recording.states_seconds && !lengths_agree(recording.seconds, audio.seconds())) {
      const bool may_be_segment = !recording.offset && audio.seconds() > recording.seconds;
      doubt = fmt::format("has {:.3f} s{}, but the entry '{}' states the duration {}{}", audio.seconds(),
                          recording.offset ? " from the offset on" : "", excerpt(recording.tag, 200), recording.seconds,
                          may_be_segment ? "; to read only so much, state an offset" : "");
    }
    if (!doubt.empty()) {
      const Path& origin = parts_.origins[recording.origin];
      warn_few_times("recording_length", origin, fmt::format("{}: {}: {}", origin, recording.file, doubt));
    }
  }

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

std::optional<double> find_seconds(const Value& entry, const std::string& key) {
  const Value* value = find_stated(entry, key);
  if (value == nullptr) {
    return std::nullopt;
  }
  double seconds = value->is_number() ? value->as_number() : -1;
  if (value->is_string()) {
    const std::string_view text = trim(value->as_string());
    if (std::from_chars(text.begin(), text.end(), seconds).ptr != text.end()) {
      seconds = -1;
    }
  }
  if (!std::isfinite(seconds) || seconds < 0) {
    throw InputError("the entry's '{}' must be a number of seconds, at least 0, but is {}", key,
                     excerpt(to_json(*value)));
  }
  return seconds;
}

std::optional<int64_t> find_channel(const Value& entry) {
  const Value* value = find_stated(entry, "channel");
  if (value == nullptr) {
    return std::nullopt;
  }
  const std::string text = value->is_string() ? std::string(trim(value->as_string())) : to_json(*value);
  int64_t channel = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), channel).ptr != text.data() + text.size() ||
      channel < 0) {
    throw InputError("the entry's 'channel' must be a whole number from 0, but is {}", excerpt(text));
  }
  return channel;
}

std::optional<Placement> Recording::placement() const {
  if (whole.empty() && !offset && !channel) {
    return std::nullopt;
  }
  return Placement{!whole.empty() ? whole : offset ? file : tag, offset.value_or(0), channel.value_or(0)};
}

RecordingParts RecordingParts::read(const Options& options) {
  const std::optional<Setting> targets = options.find("targets");
  return {.audio = read_audio_reader(options.child_or_empty("audio")),
          .targets = targets ? read_vocabulary(*targets) : nullptr};
}

std::string default_tag(const std::string& file, std::optional<double> offset) {
  return offset > 0 ? fmt::format("{}@{}", file, *offset) : file;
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
