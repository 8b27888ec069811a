#include "inference/time_mark_writer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "base/text.h"
#include "formats/audio.h"
#include "formats/output_file.h"
#include "formats/output_guard.h"
#include "formats/time_marks.h"
#include "inference/timed_output.h"

namespace rtrain {
namespace {

struct TimeMarkFormat {
  std::string (*write)(const Transcript&);
  const char* ending;
};

const std::map<std::string, TimeMarkFormat>& time_mark_formats() {
  static const std::map<std::string, TimeMarkFormat> formats = {{"ctm", {as_ctm, ".ctm"}},
                                                                {"srt", {as_srt, ".srt"}},
                                                                {"vtt", {as_vtt, ".vtt"}},
                                                                {"textgrid", {as_textgrid, ".TextGrid"}}};
  return formats;
}

// Words within one segment, or one frame, share its time by their lengths.
void share_equal_times(std::span<TimedWord> words) {
  while (!words.empty()) {
    const double start = words[0].start, end = words[0].end;
    const auto differs = [&](const TimedWord& word) { return word.start != start || word.end != end; };
    const std::span<TimedWord> equals(words.begin(), std::ranges::find_if(words, differs));
    double total = 0, done = 0;
    for (const TimedWord& word : equals) {
      total += double(count_code_points(word.text));
    }
    for (TimedWord& word : equals) {
      word.start = std::lerp(start, end, done / total);
      done += double(count_code_points(word.text));
      word.end = std::lerp(start, end, done / total);
    }
    words = words.subspan(equals.size());
  }
}

class TimeMarkWriter final : public ResultWriter {
 public:
  TimeMarkWriter(TimedOutput output, std::string time_key, WriterRequest request)
      : output_(std::move(output)),
        time_key_(std::move(time_key)),
        request_(std::move(request)),
        format_(time_mark_formats().at(request_.format)) {
    std::error_code unreadable;
    if (!request_.file.native().ends_with('/') && !is_directory(request_.file, unreadable)) {
      file_.emplace(request_.file);
    }
  }

  std::vector<std::string> further_values() const override { return output_.further_values(); }

  void add(const BatchResults& done) override {
    const NBestList hypotheses = output_.read(done.results);
    const FrameTimes times = output_.frames(done.results).times();
    for (int64_t i = 0; i < done.batch.size(); ++i) {
      const Placement place =
          done.corpus.placement(done.batch.corpus_indices[i]).value_or(Placement{done.batch.tags[i]});
      const double rate = rate_of(done.batch, i);
      const double seconds = double(done.batch.columns.at(time_key_).lengths[i]) / rate;
      const auto time_of = [&](int64_t frame) {
        return place.offset + std::clamp(double(times.start_of(frame)) / rate, 0.0, seconds);
      };
      std::vector<TimedWord> words;
      for (const WordOfLabels& word : words_of(hypotheses[i], done, i)) {
        const std::span<const LabelSpan> spans =
            std::span(hypotheses[i].spans).subspan(word.first, word.end - word.first);
        words.push_back({word.text, time_of(spans.front().begin), time_of(spans.back().end), 0});
        for (const LabelSpan& span : spans) {
          words.back().confidence += span.confidence / double(spans.size());
        }
      }
      share_equal_times(words);
      Transcript& transcript = transcript_for(place);
      transcript.seconds = std::max(transcript.seconds, place.offset + seconds);
      std::ranges::move(words, std::back_inserter(transcript.words));
    }
  }

  void commit() override {
    // sclite needs them in this order.
    for (Transcript& transcript : transcripts_ | std::views::values) {
      std::ranges::stable_sort(transcript.words, {}, &TimedWord::start);
      if (file_) {
        file_->write(format_.write(transcript));
      } else {
        write_file(file_for(transcript), format_.write(transcript));
      }
    }
    if (file_) {
      file_->commit();
    }
  }

 private:
  double rate_of(const Batch& batch, int64_t sequence) const {
    const int64_t sample_rate = batch.sample_rates.empty() ? 0 : batch.sample_rates[sequence];
    if (request_.frame_rate.has_value() == (sample_rate > 0)) {
      throw InputError(sample_rate > 0 ? fmt::runtime("--frame-rate is for features, but '{}' holds recordings")
                                       : fmt::runtime("'{}' holds no recordings, so time marks need --frame-rate"),
                       time_key_);
    }
    return double(request_.frame_rate.value_or(sample_rate));
  }

  // An alignment keeps the case and the punctuation of its text.
  std::vector<WordOfLabels> words_of(const Hypothesis& hypothesis, const BatchResults& done, int64_t sequence) const {
    std::vector<WordOfLabels> words = output_.words_of(hypothesis);
    if (!output_.target_key()) {
      return words;
    }
    for (const std::string& text :
         done.corpus.written_texts(done.batch.corpus_indices[sequence], *output_.target_key())) {
      const std::string valid = replace_invalid_utf8(text);
      std::vector<std::string_view> written = split_words(valid);
      const Vocabulary& vocabulary = output_.vocabulary();
      // Such as a dash, if the vocabulary drops punctuation.
      if (written.size() > words.size()) {
        std::erase_if(written, [&](std::string_view word) {
          return vocabulary.without_affixes(vocabulary.encode(word, nullptr)).empty();
        });
      }
      for (size_t i = 0; written.size() == words.size() && i < words.size(); ++i) {
        words[i].text = written[i];
      }
    }
    return words;
  }

  Transcript& transcript_for(const Placement& place) {
    const auto [entry, is_new] =
        transcripts_.try_emplace({place.recording, place.channel}, Transcript{place.recording, place.channel});
    if (is_new && file_ && transcripts_.size() > 1 && request_.format != "ctm") {
      throw InputError("--format {} holds one recording, but there are several; name a folder, as in --output FOLDER/",
                       request_.format);
    }
    if (is_new && !file_) {
      const Path file = file_for(entry->second);
      if (const auto [other, is_free] = names_.emplace(file, place.recording); !is_free) {
        throw InputError("'{}' and '{}' would both be written to {}", other->second, place.recording, file);
      }
      guard_output(file);
    }
    return entry->second;
  }

  // It stays within the folder, whatever the recording is called.
  Path file_for(const Transcript& transcript) const {
    Path name;
    for (const Path& part : Path(transcript.recording).relative_path()) {
      name = part == ".." || part == "." ? name : name / part;
    }
    if (has_audio_ending(name)) {
      name.replace_extension();
    }
    const std::string channel = transcript.channel > 0 ? fmt::format(".channel-{}", transcript.channel) : "";
    return request_.file / (name.string() + channel + format_.ending);
  }

  TimedOutput output_;
  std::string time_key_;
  WriterRequest request_;
  TimeMarkFormat format_;
  // Unless each recording gets its own.
  std::optional<OutputFile> file_;
  std::map<std::pair<std::string, int64_t>, Transcript> transcripts_;
  std::map<Path, std::string> names_;
};

}  // namespace

bool is_time_mark_format(const std::string& format) { return time_mark_formats().contains(format); }

std::unique_ptr<ResultWriter> make_time_mark_writer(const Experiment& experiment, const WriterRequest& request) {
  const Options& root = experiment.config.root();
  std::optional<TimedOutput> output = TimedOutput::find(experiment);
  if (!output) {
    throw root.error("outputs",
                     "--format {} needs one output that knows its times and has a vocabulary: ctc_search, "
                     "transducer_search, ctc_align, or beam_search with time_stamps",
                     request.format);
  }
  const Plan plan = experiment.network().plan(false, experiment.output_nodes());
  std::vector<std::string> keys;
  std::ranges::copy_if(plan.data_keys(), std::back_inserter(keys), [&](const std::string& key) {
    const Field& field = experiment.schema().at(key);
    return is_floating(field.dtype) && field.has_time;
  });
  if (keys.size() != 1) {
    throw root.error("outputs", "time marks need a model that reads one key of samples or features, and this reads {}",
                     keys.size());
  }
  return std::make_unique<TimeMarkWriter>(std::move(*output), keys[0], request);
}

}  // namespace rtrain
