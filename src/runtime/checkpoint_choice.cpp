#include "runtime/checkpoint_choice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/notice.h"
#include "base/take.h"
#include "checkpoint/checkpoint.h"
#include "runtime/setup.h"

namespace rtrain {
namespace {

// At most `count` of the epochs that have a checkpoint, the best first.
std::vector<int64_t> best_epochs(const Setup& setup, const std::set<int64_t>& saved, int64_t count) {
  const History history = setup.run.read_history();
  const Ranking& ranking = setup.scoring.ranking;
  const auto epochs = std::views::keys(history);
  const std::vector<int64_t> ranked = ranking.best_first(history, {epochs.begin(), epochs.end()});
  if (!ranked.empty() && !ranking.measure.empty() && !history.at(ranked.front()).scores.contains(ranking.measure)) {
    throw setup.config.root().error("learning_rate_control_error_measure", "the run has no score of this name, only {}",
                                    fmt::join(std::views::keys(history.at(ranked.front()).scores), ", "));
  }
  std::vector<int64_t> chosen, missing;
  for (size_t place = 0; place < ranked.size() && std::ssize(chosen) < count; ++place) {
    if (saved.contains(ranked[place])) {
      chosen.push_back(ranked[place]);
    } else if (int64_t(place) < count) {
      missing.push_back(ranked[place]);
    }
  }
  if (!missing.empty() && std::ssize(chosen) == count) {
    warn_once(
        "missing_epochs",
        "taking the epochs {}, as the better ones {} have no checkpoint; see save_interval and cleanup_old_models",
        chosen, missing);
  }
  return chosen;
}

std::vector<Path> model_files(const RunFolder& run, const std::vector<int64_t>& epochs, int64_t count) {
  if (std::ssize(epochs) < count) {
    throw InputError("{} has only {} such checkpoints, not {}", run.path(), epochs.size(), count);
  }
  log::info("taking the epochs {}", fmt::join(epochs, ", "));
  std::vector<Path> files(epochs.size());
  std::ranges::transform(epochs, files.begin(), [&](int64_t epoch) { return run.model(epoch); });
  return files;
}

int64_t choose_epoch(const Setup& setup, const std::string& choice, const std::set<int64_t>& epochs) {
  if (choice == "last") {
    return *epochs.rbegin();
  }
  if (choice == "best") {
    const std::vector<int64_t> ranked = best_epochs(setup, epochs, 1);
    if (ranked.empty()) {
      throw InputError("no checkpoint in {} has scores, so none is the best", setup.run.folder->path());
    }
    return ranked.front();
  }
  const std::optional<int64_t> epoch = parse_integer(choice);
  if (!epoch || !epochs.contains(*epoch)) {
    throw InputError("--epoch {}: expected best, last or an epoch that has a checkpoint: {}", choice,
                     fmt::join(epochs, ", "));
  }
  return *epoch;
}

}  // namespace

std::optional<Checkpoint> read_chosen_checkpoint(const Setup& setup, const CheckpointChoice& choice) {
  if (!choice.file.empty()) {
    return Checkpoint::read(choice.file);
  }
  std::set<int64_t> epochs = setup.run.folder ? setup.run.folder->epochs_with_model() : std::set<int64_t>{};
  if (epochs.empty() && choice.epoch != "last") {
    throw InputError("--epoch {}: the config's `model` has no checkpoint yet", choice.epoch);
  }
  for (; !epochs.empty(); epochs.erase(*epochs.rbegin())) {
    try {
      return Checkpoint::read(setup.run.folder->model(choose_epoch(setup, choice.epoch, epochs)));
    } catch (const InputError& error) {
      if (choice.epoch != "last" || epochs.size() == 1) {
        throw;
      }
      log::warning("{}; taking the checkpoint before it", error.what());
    }
  }
  return std::nullopt;
}

std::vector<Path> best_checkpoints(const Setup& setup, int64_t count) {
  const RunFolder run(setup.config.root().path("model"));
  return model_files(run, best_epochs(setup, run.epochs_with_model(), count), count);
}

std::vector<Path> last_checkpoints(const Setup& setup, int64_t count, int64_t save_interval) {
  const RunFolder run(setup.config.root().path("model"));
  const std::set<int64_t> saved = run.epochs_with_model();
  const std::vector<int64_t> epochs(saved.rbegin(), std::next(saved.rbegin(), std::min(count, std::ssize(saved))));
  std::vector<Path> files = model_files(run, epochs, count);
  for (size_t i = 1; i < epochs.size(); ++i) {
    if (const int64_t expected = (epochs[i - 1] - 1) / save_interval * save_interval; expected > epochs[i]) {
      warn_once("missing_epochs",
                "the checkpoint of epoch {} is gone, so these are not the last {}; see cleanup_old_models.keep_last_n",
                expected, count);
      break;
    }
  }
  return files;
}

}  // namespace rtrain
