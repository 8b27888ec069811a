#include "base/notice.h"

#include <mutex>
#include <set>

#include "base/log.h"

namespace rtrain {
namespace {

struct Notices {
  std::mutex mutex;
  std::set<std::string, std::less<>> silenced_ids;
  std::set<std::string> printed;
};

Notices& notices() {
  static auto* instance = new Notices;  // Never destroyed: threads may warn while the process exits.
  return *instance;
}

}  // namespace

std::vector<std::string> warning_ids() {
  return {
      "base_changed",       "blank_is_a_label",   "blanks_differ",      "config_changed",     "converted_weights",
      "cut_hypotheses",     "data_changed",       "dropped_characters", "export_differs",     "labels_differ",
      "missing_epochs",     "missing_ngrams",     "missing_text",       "no_effect",          "nothing_scored",
      "preload_not_used",   "preload_overrides",  "recording_length",   "repeated_tags",      "sample_rate",
      "sequences_left_out", "unknown_references", "unmatched_labels",   "unpaired_sequences", "untied_weights",
      "untrained_base",     "unused_tensors",     "unused_variable",    "zero_learning_rate",
  };
}

void silence_warning(std::string_view id) {
  const std::scoped_lock lock(notices().mutex);
  notices().silenced_ids.emplace(id);
}

void write_warning_once(std::string_view id, std::string_view text) {
  const std::string line = fmt::format("{} (if this is meant: silence_warnings: [{}])", text, id);
  const std::scoped_lock lock(notices().mutex);
  if (!notices().silenced_ids.contains(id) && notices().printed.insert(line).second) {
    log::write(log::Level::warning, line);
  }
}

}  // namespace rtrain
