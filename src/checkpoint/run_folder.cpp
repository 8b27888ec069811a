#include "checkpoint/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <fstream>
#include <functional>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/take.h"
#include "base/text.h"
#include "formats/text_file.h"
#include "runlog/metrics_log.h"

namespace rtrain {
namespace {

// PREFIX.EPOCH[.step-STEP]ENDING
struct NumberedFile {
  Path path;
  int64_t epoch;
  std::optional<int64_t> step;
  std::string ending;
};

std::vector<NumberedFile> numbered_files(const Path& folder, const Path& prefix) {
  std::vector<NumberedFile> files;
  if (!std::filesystem::is_directory(folder)) {
    return files;
  }
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    std::string_view rest = name;
    // A name such as epoch.5.pt, without the zeros, is the user's.
    if (const std::optional<int64_t> epoch = take_number(rest, prefix.filename().string() + ".");
        epoch && *epoch >= 0 && name.starts_with(fmt::format("{}.{:03}.", prefix.filename(), *epoch))) {
      const std::optional<int64_t> step = take_number(rest, ".step-");
      files.push_back({entry.path(), *epoch, step, std::string(rest)});
    }
  }
  return files;
}

std::set<int64_t> epochs_ending_in(std::string_view ending, const std::vector<NumberedFile>& files) {
  std::set<int64_t> epochs;
  for (const NumberedFile& file : files) {
    if (!file.step && file.ending == ending) {
      epochs.insert(file.epoch);
    }
  }
  return epochs;
}

// Of this rank's or another one's save inside an epoch.
bool take_state_ending(std::string_view& ending) {
  if (ending.starts_with(".rank-")) {
    take_number(ending, ".rank-");
  }
  return take_prefix(ending, ".state");
}

bool is_empty_or_missing(const Path& file) { return !std::filesystem::exists(file) || std::filesystem::is_empty(file); }

// Nothing if the text is not JSON.
std::optional<Value> json_in(const std::function<std::string()>& read) {
  try {
    return parse_json(read());
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// The epochs that stay when the config lists none: ever fewer as a run gets longer.
bool is_milestone(int64_t epoch, int64_t latest) {
  const int64_t every = latest <= 10    ? 4
                        : latest <= 50  ? 20
                        : latest <= 100 ? 40
                                        : 80 * int64_t(std::bit_ceil(uint64_t(1 + latest / 240)));
  const int64_t doubling = latest <= 50 ? 5 : latest <= 100 ? 10 : 20;
  return epoch % every == 0 || (epoch % doubling == 0 && std::has_single_bit(uint64_t(epoch / doubling)));
}

}  // namespace

std::optional<Cleanup> Cleanup::read(const Options& root) {
  const std::optional<Setting> setting = root.find("cleanup_old_models");
  if (!setting || !setting->is_map()) {
    return setting && setting->as<bool>() ? std::optional(Cleanup{}) : std::nullopt;
  }
  const Options options = setting->options();
  return Cleanup{.keep_last = options.at_least("keep_last_n", 1, 2),
                 .keep_best = options.at_least("keep_best_n", 0, 4),
                 .keep = options.maybe<std::vector<int64_t>>("keep")};
}

std::set<int64_t> Cleanup::epochs_to_delete(const std::set<int64_t>& existing, const History& history,
                                            const Ranking& ranking) const {
  if (std::ssize(existing) <= std::max(keep_last, keep_best)) {
    return {};
  }
  std::set<int64_t> doomed(existing.begin(), std::prev(existing.end(), keep_last));
  std::erase_if(doomed, [&](int64_t epoch) {
    return keep ? std::ranges::count(*keep, epoch) > 0 : is_milestone(epoch, *existing.rbegin());
  });

  std::set<std::string> names;
  for (const auto& [epoch, record] : history) {
    for (const auto& [name, value] : record.scores) {
      names.insert(name);
    }
  }
  for (const std::string& name : names) {
    const std::vector<int64_t> ranked = ranking.best_first(history, existing, name);
    if (ranked.empty() || history.at(ranked.front()).scores.at(name) == history.at(ranked.back()).scores.at(name)) {
      continue;
    }
    for (int64_t i = 0; i < std::min(keep_best, std::ssize(ranked)); ++i) {
      doomed.erase(ranked[i]);
    }
  }
  return doomed;
}

Path RunFolder::state(StepPoint point, int64_t rank) const {
  const std::string owner = rank == 0 ? "" : fmt::format(".rank-{}", rank);
  return fmt::format("{}.{:03}.step-{}{}.state", prefix_, point.epoch, point.step, owner);
}

std::set<int64_t> RunFolder::epochs_with_model() const {
  return epochs_ending_in(".pt", numbered_files(path(), prefix_));
}

std::set<int64_t> RunFolder::epochs_with_optimizer() const {
  return epochs_ending_in(".opt.pt", numbered_files(path(), prefix_));
}

std::set<StepPoint> RunFolder::states() const {
  std::set<StepPoint> points;
  for (const NumberedFile& file : numbered_files(path(), prefix_)) {
    if (file.step && file.ending == ".state") {
      points.insert({file.epoch, *file.step});
    }
  }
  return points;
}

void RunFolder::require_no_foreign_files() const {
  const auto refuse = [](const Path& file) {
    throw InputError("{} is not from a run of rtrain, and training would replace it; name another folder in `model`",
                     file);
  };
  if (is_empty_or_missing(record())) {
    // A new folder, or RETURNN's.
    const std::optional<Value> line = json_in([&] {
      std::string text;
      std::getline(std::ifstream(metrics()), text);
      return text;
    });
    if (!is_empty_or_missing(metrics()) && !(line && line->is_dict() && line->find("event") != nullptr)) {
      refuse(metrics());
    }
    return;
  }
  const std::optional<Value> content = json_in([&] { return read_text(record()); });
  if (!content && !numbered_files(path(), prefix_).empty()) {
    return;  // This run's own, and damaged.
  }
  const Value* other =
      content && content->is_dict() && content->find("config") != nullptr ? content->find("prefix") : nullptr;
  if (other == nullptr || !other->is_string()) {
    refuse(record());
  } else if (other->as_string() != name() && !numbered_files(path(), other->as_string()).empty()) {
    throw InputError("{} holds the run '{}'; give this one a folder of its own in `model`", path(), other->as_string());
  }
}

void RunFolder::remove_states(int64_t epoch, const std::set<StepPoint>& spared) const {
  for (const NumberedFile& file : numbered_files(path(), prefix_)) {
    std::string_view rest = file.ending;
    const bool is_state = file.step && take_state_ending(rest) && rest.empty();
    if (is_state && file.epoch <= epoch && !spared.contains({file.epoch, *file.step})) {
      std::filesystem::remove(file.path);
    }
  }
}

void RunFolder::remove_unfinished_saves() const {
  for (const NumberedFile& file : numbered_files(path(), prefix_)) {
    std::string_view rest = file.ending;
    const bool is_save = file.step ? take_state_ending(rest) : take_prefix(rest, ".pt") || take_prefix(rest, ".opt.pt");
    if (is_save && (rest == ".tmp" || (rest.starts_with(".rtrain-") && rest.ends_with(".tmp")))) {
      std::filesystem::remove(file.path);
    }
  }
}

RunSettings RunSettings::read(const Options& root) {
  return {std::optional<RunFolder>(root.maybe<Path>("model")), root.maybe<Path>("learning_rate_file")};
}

History RunSettings::read_history() const {
  if (learning_rate_file) {
    return read_learning_rate_file(*learning_rate_file);
  }
  return folder ? read_metrics_history(folder->metrics()) : History{};
}

RunLock::RunLock(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  const Path file = folder / "trainer.lock";
  descriptor_ = ::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    throw Error("cannot write {}: {}", file, error ? error.message() : system_reason(errno));
  }
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) {
    std::ofstream(file) << fmt::format("process {} on {}\n", ::getpid(), host_name());
  } else if (errno == EWOULDBLOCK) {
    ::close(descriptor_);
    std::string holder;
    std::getline(std::ifstream(file), holder);
    throw Error(
        "another trainer is already running in {} ({} is locked by {}); stop it, or name another folder in `model`",
        folder, file.filename(), excerpt(holder, 100));
  } else {
    log::warning("cannot lock {}: {}; nothing keeps a second trainer out", file, system_reason(errno));
  }
}

RunLock::~RunLock() { ::close(descriptor_); }

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace rtrain
