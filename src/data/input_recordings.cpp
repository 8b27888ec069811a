#include "data/input_recordings.h"

#include "base/located.h"
#include "base/notice.h"
#include "data/audio_reader.h"
#include "data/lists/recording_list.h"
#include "data/recurring_warning.h"
#include "formats/input_stream.h"
#include "formats/tables.h"

namespace rtrain {
namespace {

bool is_manifest_name(const Path& file) {
  const std::string ending = ending_of(file);
  return ending == ".jsonl" || ending == ".json" || ending == ".tsv" || ending == ".csv";
}

}  // namespace

InputRecordings::InputRecordings(const std::vector<std::string>& inputs, const Schema& model)
    : schema_{{"data", model.at("data")}} {
  bool has_texts = true;
  // A wrong name should show before the first result.
  for (const std::string& name : inputs) {
    std::error_code unreadable;
    if (std::filesystem::is_directory(name, unreadable) || is_manifest_name(name)) {
      add_list(name, has_texts);
      continue;
    }
    has_texts = false;
    datasets::Recording recording{.tag = name, .text = "", .file = name, .states_seconds = false};
    if (name != "-" && std::filesystem::is_regular_file(name, unreadable)) {
      recording.seconds = read_audio_duration(name);
    } else {
      const FileBytes& bytes = *piped_.emplace(size(), std::make_unique<const FileBytes>(name)).first->second;
      recording.seconds = audio_duration(bytes.view(), bytes.name().native());
    }
    recordings_.push_back(std::move(recording));
  }
  if (const auto classes = model.find("classes"); has_texts && classes != model.end() && classes->second.vocab) {
    schema_.emplace("classes", Field::labels(classes->second.vocab));
  }
}

InputRecordings::~InputRecordings() = default;

void InputRecordings::add_list(const Path& path, bool& has_texts) {
  datasets::RecordingList list({}, std::nullopt);
  datasets::read_manifest(path, {}, list);
  has_texts = has_texts && list.num_texts() == list.size();
  std::ranges::move(list.finish(path, "text").recordings, std::back_inserter(recordings_));
}

Example InputRecordings::get(int64_t index, Rng& /*rng*/) const {
  Example example = read_part(index, {});
  if (schema_.contains("classes")) {
    example.data.emplace("classes", Array::of(labels(index)));
  }
  return example;
}

std::vector<std::string> InputRecordings::written_texts(int64_t index, const std::string& key) const {
  return key == "classes" && schema_.contains(key) ? std::vector{recordings_[index].text} : std::vector<std::string>();
}

Example InputRecordings::read_part(int64_t index, AudioSegment part) const {
  const datasets::Recording& recording = recordings_[index];
  if (recording.offset && recording.states_seconds && recording.seconds > 0) {
    part.length = std::min(part.length.value_or(recording.seconds), recording.seconds - part.start);
  }
  part.start += recording.offset.value_or(0);
  const auto pipe = piped_.find(index);
  Audio audio = pipe != piped_.end() ? decode_audio(pipe->second->view(), pipe->second->name().native(), part)
                                     : read_audio(recording.file, part);
  if (!audio.doubt.empty()) {
    warn_once("recording_length", "{}: {}", recording.file, audio.doubt);
  }
  const int64_t rate = rate_for(audio, recording.file);
  const auto prepare = [&] {
    if (recording.channel) {
      audio.keep_channel(*recording.channel);
    }
    return schema_.at("data").audio->prepare_input(std::move(audio), rate);
  };
  return {tag(index), {{"data", located([&] { return recording.file; }, prepare)}}, {{"data", rate}}};
}

std::vector<int32_t> InputRecordings::labels(int64_t index) const {
  return located([&] { return fmt::format("the text of {}", recordings_[index].file); },
                 [&] { return schema_.at("classes").vocab->encode(recordings_[index].text, nullptr); });
}

int64_t InputRecordings::rate_for(const Audio& audio, const std::string& file) const {
  const Field& field = schema_.at("data");
  if (field.audio->sample_rate() || !field.expected_rate) {
    return field.audio->sample_rate().value_or(audio.sample_rate);
  }
  const auto& [hertz, where] = *field.expected_rate;
  if (audio.sample_rate != hertz) {
    // The model may have been trained on recordings at this other rate.
    warn_first_time("sample_rate", fmt::format("--input {}", audio.sample_rate),
                    fmt::format("{}: is converted from {} Hz to the {} of {}; audio.sample_rate states the rate to use",
                                file, audio.sample_rate, hertz, where));
  }
  return hertz;
}

}  // namespace rtrain
