#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "data/lists/recording_list.h"

namespace rtrain::datasets {
namespace {

double require_seconds(const Value& entry, const std::string& key) {
  const std::optional<double> seconds = find_seconds(entry, key);
  if (!seconds) {
    throw InputError("the entry has no '{}'", key);
  }
  return *seconds;
}

// The cut without a text.
ListEntry read_cut(const Value& cut) {
  if (const std::string type = find_text(cut, "type").value_or("none"); type != "MonoCut" && type != "Cut") {
    throw InputError("only cuts of the type MonoCut are read, and this has the type {}", excerpt(type));
  }
  const Value* recording = cut.find("recording");
  if (recording == nullptr || recording->is_null()) {
    throw InputError("the cut has no recording; stored features are not read");
  }
  if (const Value* changes = recording->find("transforms");
      changes != nullptr && changes->is_list() && !changes->as_list().empty()) {
    throw InputError(
        "the recording has transforms; use the plain cuts, with audio.speed_perturbation or audio.resample");
  }
  const int64_t channel = find_channel(cut).value_or(0);
  for (const Value& source : recording->at("sources").as_list()) {
    const std::vector<int64_t> channels = source.at("channels").as_ints();
    const auto found = std::ranges::find(channels, channel);
    if (found == channels.end()) {
      continue;
    }
    if (const std::string type = require_text(source, "type"); type != "file") {
      throw InputError("the recording's source is of the type {}, but only files are read, and commands are never run",
                       excerpt(type));
    }
    return {.file = require_text(source, "source"),
            .tag = require_text(cut, "id"),
            .offset = require_seconds(cut, "start"),
            .seconds = require_seconds(cut, "duration"),
            .channel = channels.size() > 1 ? std::optional(found - channels.begin()) : std::nullopt,
            .recording = require_text(*recording, "id")};
  }
  throw InputError("the recording has no channel {}", channel);
}

// In the order of time. Their starts count from that of the cut.
Value::List supervisions_of(const Value& cut, double seconds) {
  constexpr double kRounding = 0.05;
  const Value* listed = cut.find("supervisions");
  Value::List supervisions = listed != nullptr ? listed->as_list() : Value::List();
  for (const Value& supervision : supervisions) {
    const double start = supervision.at("start").as_number();
    if (start < -kRounding || start + require_seconds(supervision, "duration") > seconds + kRounding) {
      throw InputError("the supervision '{}' reaches beyond its cut, so its text is not that of the audio",
                       excerpt(require_text(supervision, "id")));
    }
  }
  std::ranges::stable_sort(supervisions, {},
                           [](const Value& supervision) { return supervision.at("start").as_number(); });
  return supervisions;
}

}  // namespace

void read_lhotse_cuts(const Path& file, bool by_supervision, RecordingList& list) {
  list.start(file);
  const std::vector<Path> folders{file.parent_path(), std::filesystem::current_path()};
  for_each_line(file, [&](std::string_view line, int64_t /*number*/) {
    const Value cut = parse_json(line);
    ListEntry whole = read_cut(cut);
    for (const Value& supervision : supervisions_of(cut, *whole.seconds)) {
      ListEntry part = whole;
      part.text = list.needs_texts() ? require_text(supervision, "text") : find_text(supervision, "text");
      if (by_supervision) {
        part.tag = require_text(supervision, "id");
        part.offset = std::max(*whole.offset + supervision.at("start").as_number(), 0.0);
        part.seconds = require_seconds(supervision, "duration");
        list.add(part, folders);
      } else if (part.text) {
        whole.text = whole.text ? *whole.text + " " + *part.text : *part.text;
      }
    }
    if (by_supervision) {
      return;
    }
    if (!whole.text && list.needs_texts()) {
      throw InputError("the cut has no supervision, and so no text");
    }
    list.add(whole, folders);
  });
}

}  // namespace rtrain::datasets
