#include "formats/time_marks.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "base/text.h"

namespace rtrain {
namespace {

// The usual limits of subtitles, in characters and seconds.
constexpr size_t kLineCharacters = 42;
constexpr double kLongestCue = 7, kShortestCue = 1, kLongestPause = 0.8, kLingering = 0.3;

struct Cue {
  double start, end;
  std::string text;
};

// One line if that is short enough, and otherwise two that are as even as can be.
std::vector<std::string> lines_of(std::span<const TimedWord> words) {
  const auto joined = [](std::span<const TimedWord> some) {
    std::string line;
    for (const TimedWord& word : some) {
      line.append(line.empty() ? "" : " ").append(word.text);
    }
    return line;
  };
  std::vector<std::string> best{joined(words)};
  size_t least = count_code_points(best[0]);
  for (size_t count = 1; count < words.size() && (best.size() > 1 || least > kLineCharacters); ++count) {
    std::vector<std::string> lines{joined(words.first(count)), joined(words.subspan(count))};
    if (const size_t longer = std::max(count_code_points(lines[0]), count_code_points(lines[1])); longer < least) {
      least = longer;
      best = std::move(lines);
    }
  }
  return best;
}

// Whether the last of these words can be in one cue with the others.
bool fit_into_cue(std::span<const TimedWord> words) {
  const TimedWord& before = words[words.size() - 2];
  const bool ends_sentence = before.text.ends_with('.') || before.text.ends_with('?') || before.text.ends_with('!');
  return words.back().start - before.end <= kLongestPause && words.back().end - words[0].start <= kLongestCue &&
         !(ends_sentence && before.end - words[0].start >= kShortestCue) &&
         std::ranges::all_of(lines_of(words),
                             [](const std::string& line) { return count_code_points(line) <= kLineCharacters; });
}

std::vector<Cue> cues_of(const Transcript& transcript) {
  std::vector<Cue> cues;
  for (std::span<const TimedWord> rest = transcript.words; !rest.empty();) {
    size_t count = 1;
    for (; count < rest.size() && fit_into_cue(rest.first(count + 1)); ++count) {
    }
    const double start = rest[0].start;
    const double wanted = std::max(rest[count - 1].end + kLingering, start + kShortestCue);
    const double latest = count < rest.size() ? rest[count].start : transcript.seconds;
    cues.push_back({start, std::max(std::min(wanted, latest), start + 0.001),
                    fmt::to_string(fmt::join(lines_of(rest.first(count)), "\n"))});
    rest = rest.subspan(count);
  }
  return cues;
}

std::string clock_time(double seconds, char before_milliseconds) {
  const int64_t all = std::llround(seconds * 1000);
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", all / 3'600'000, all / 60'000 % 60, all / 1000 % 60,
                     before_milliseconds, all % 1000);
}

std::string with_entities(std::string_view text) {
  std::string result;
  for (const char c : text) {
    result += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string_view(&c, 1);
  }
  return result;
}

std::string textgrid_interval(int64_t number, int64_t start, int64_t end, std::string_view text) {
  std::string quoted;
  for (const char c : text) {
    quoted.append(c == '"' ? 2 : 1, c);
  }
  return fmt::format(
      "        intervals [{}]:\n            xmin = {}\n            xmax = {}\n            text = \"{}\"\n", number,
      double(start) / 1000, double(end) / 1000, quoted);
}

}  // namespace

std::string as_ctm(const Transcript& transcript) {
  const std::string valid = replace_invalid_utf8(transcript.recording);
  const std::string name = fmt::to_string(fmt::join(split_words(valid), "_"));
  std::string lines;
  for (const TimedWord& word : transcript.words) {
    lines += fmt::format("{} {} {:.3f} {:.3f} {} {:.3f}\n", name, transcript.channel + 1, word.start,
                         word.end - word.start, word.text, word.confidence);
  }
  return lines;
}

std::string as_srt(const Transcript& transcript) {
  std::string file;
  for (int64_t number = 0; const Cue& cue : cues_of(transcript)) {
    file +=
        fmt::format("{}\n{} --> {}\n{}\n\n", ++number, clock_time(cue.start, ','), clock_time(cue.end, ','), cue.text);
  }
  return file;
}

std::string as_vtt(const Transcript& transcript) {
  std::string file = "WEBVTT\n\n";
  for (const Cue& cue : cues_of(transcript)) {
    file +=
        fmt::format("{} --> {}\n{}\n\n", clock_time(cue.start, '.'), clock_time(cue.end, '.'), with_entities(cue.text));
  }
  return file;
}

std::string as_textgrid(const Transcript& transcript) {
  // The intervals follow each other without a gap, and none is empty. Times are in milliseconds.
  std::string intervals;
  int64_t count = 0, reached = 0;
  const auto add = [&](int64_t end, std::string_view text) {
    intervals += textgrid_interval(++count, reached, end, text);
    reached = end;
  };
  for (const TimedWord& word : transcript.words) {
    if (const int64_t start = std::llround(word.start * 1000); start > reached) {
      add(start, "");
    }
    add(std::max<int64_t>(std::llround(word.end * 1000), reached + 1), word.text);
  }
  if (const int64_t end = std::max<int64_t>(std::llround(transcript.seconds * 1000), 1); end > reached) {
    add(end, "");
  }
  return fmt::format(R"(File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0
xmax = {0}
tiers? <exists>
size = 1
item []:
    item [1]:
        class = "IntervalTier"
        name = "words"
        xmin = 0
        xmax = {0}
        intervals: size = {1}
{2})",
                     double(reached) / 1000, count, intervals);
}

}  // namespace rtrain
