#include "runtime/checkpoint_choice.h"

#include <fmt/ranges.h>

#include "base/log.h"
#include "base/take.h"
#include "checkpoint/weights.h"
#include "runtime/setup.h"

namespace rtrain {
namespace {

int64_t choose_epoch(const Setup& setup, const std::string& choice, const std::set<int64_t>& epochs) {
  if (choice == "last") {
    return *epochs.rbegin();
  }
  if (choice == "best") {
    const std::vector<int64_t> ranked = setup.scoring.ranking.best_first(setup.run.read_history(), epochs);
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

std::vector<Path> choose_checkpoints(const Setup& setup, int64_t count, bool best) {
  const RunFolder run(setup.config.root().path("model"));
  const std::set<int64_t> existing = run.epochs_with_model();
  const std::vector<int64_t> epochs = best ? setup.scoring.ranking.best_first(setup.run.read_history(), existing)
                                           : std::vector(existing.rbegin(), existing.rend());
  if (std::ssize(epochs) < count) {
    throw InputError("{} has only {} such checkpoints, not {}", run.path(), epochs.size(), count);
  }
  std::vector<Path> files;
  for (const int64_t epoch : std::span(epochs).first(count)) {
    files.push_back(run.model(epoch));
  }
  return files;
}

}  // namespace rtrain
