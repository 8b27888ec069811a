#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/value.h"
#include "config/options.h"
#include "formats/format_version.h"
#include "runlog/history.h"

namespace rtrain {

// A save inside an epoch, before the given global step.
struct StepPoint {
  int64_t epoch = 0;
  int64_t step = 0;

  auto operator<=>(const StepPoint&) const = default;
};

// Which old checkpoints are deleted: the top-level option `cleanup_old_models`.
struct Cleanup {
  static std::optional<Cleanup> read(const Options& root);

  std::set<int64_t> epochs_to_delete(const std::set<int64_t>& existing, const History& history,
                                     const Ranking& ranking) const;

  int64_t keep_last = 2;
  int64_t keep_best = 4;
  std::optional<std::vector<int64_t>> keep{};
};

// The names of a run's files, from the config's `model`.
class RunFolder {
 public:
  explicit RunFolder(Path prefix) : prefix_(std::move(prefix)) {}

  Path path() const { return prefix_.has_parent_path() ? prefix_.parent_path() : "."; }
  std::string name() const { return prefix_.filename(); }
  Path record() const { return path() / "config.json"; }
  Path metrics() const { return path() / "metrics.jsonl"; }
  Path model(int64_t epoch) const { return fmt::format("{}.{:03}.pt", prefix_, epoch); }
  Path optimizer(int64_t epoch) const { return fmt::format("{}.{:03}.opt.pt", prefix_, epoch); }
  Path state(StepPoint point, int64_t rank) const;

  std::set<int64_t> epochs_with_model() const;
  std::set<int64_t> epochs_with_optimizer() const;
  std::set<StepPoint> states() const;

  // Refuses a folder in which training would replace what is not its own: a config.json or metrics.jsonl of another
  // program, or of a run with another prefix.
  void require_no_foreign_files() const;

  // Deletes every rank's saves inside the epochs up to this one, except those at `spared`.
  void remove_states(int64_t epoch, const std::set<StepPoint>& spared = {}) const;
  // Deletes what killed trainers had begun to write. Only for the holder of the RunLock.
  void remove_unfinished_saves() const;

 private:
  Path prefix_;
};

// Where a run keeps its files: the top-level options `model` and `learning_rate_file`.
struct RunSettings {
  static RunSettings read(const Options& root);

  // From learning_rate_file if the config names one, otherwise from metrics.jsonl.
  History read_history() const;

  std::optional<RunFolder> folder;
  std::optional<Path> learning_rate_file;
};

// Keeps a second trainer out of a run folder. The system releases it when the process ends, however that happens.
class RunLock {
 public:
  explicit RunLock(const Path& folder);
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;
  ~RunLock();

 private:
  int descriptor_ = -1;
};

std::string host_name();

}  // namespace rtrain
