#include "training/saves.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <limits>
#include <ranges>

#include "base/log.h"
#include "base/version.h"
#include "formats/torch_file.h"

namespace rtrain {
namespace {

// Stands for the step of an epoch's checkpoint, which comes after every save inside that epoch.
constexpr int64_t kEndOfEpoch = std::numeric_limits<int64_t>::max();

Value::Dict joined(std::initializer_list<Value::Dict> parts) {
  Value::Dict whole;
  for (const Value::Dict& part : parts) {
    whole.insert(whole.end(), part.begin(), part.end());
  }
  return whole;
}

// A file that is there but cannot be opened is not damaged, and falling back would throw its progress away.
Checkpoint read_save(const Path& file) {
  if (::access(file.c_str(), R_OK) != 0 && errno != ENOENT) {
    throw Error("cannot read {}: {}", file, system_reason(errno));
  }
  return Checkpoint::read(file);
}

Value::Dict header(const Position& position, double rate) {
  return {{"epoch", position.epoch},
          {"step", position.step},
          {"effective_learning_rate", rate},
          {"format_version", kFormatVersion},
          {"rtrain_version", version()}};
}

}  // namespace

SaveSettings SaveSettings::read(const Options& root) {
  return {.every_epochs = root.at_least("save_interval", 1, 1),
          .every_steps = root.at_least("save_interval_steps", 0, 0),
          .every_minutes = root.between("save_interval_minutes", 0, HUGE_VAL, 10.0),
          .cleanup = Cleanup::read(root)};
}

Resumable Saves::read_epoch(int64_t epoch) const {
  Resumable found{false, {}, read_save(run_.model(epoch)), read_save(run_.optimizer(epoch)), {}};
  found.model.tensors();
  if (found.model.number("step") != found.optimizer.number("step")) {
    throw InputError("{} and {} are from different steps", found.model.file, found.optimizer.file);
  }
  const Value* position = found.optimizer.content.find("position");
  found.position = position != nullptr ? Position::from_value(*position) : Position{};
  found.position.epoch = epoch;
  found.position.step = found.model.number("step");
  return found;
}

Resumable Saves::read_state(StepPoint point) const {
  Checkpoint shared = read_save(run_.state(point, 0));
  const Checkpoint own = ranks_.is_first() ? shared : read_save(run_.state(point, ranks_.rank()));
  if (own.number("ranks") != ranks_.size()) {
    throw InputError("{} is from {} ranks, not {}; that number can change only at the end of an epoch", own.file,
                     own.number("ranks"), ranks_.size());
  }
  if (own.content.outline().find("model") != nullptr) {
    shared = own;
  }
  return {true, Position::from_value(own.content.at("position")), shared, shared, own};
}

std::optional<Resumable> Saves::find_newest() {
  const std::set<int64_t> models = run_.epochs_with_model();
  std::set<StepPoint> points = run_.states();
  for (const std::set<int64_t>& epochs : {models, run_.epochs_with_optimizer()}) {
    for (const int64_t epoch : epochs) {
      points.insert({epoch, kEndOfEpoch});
    }
  }
  std::erase_if(points, [&](const StepPoint& point) { return point.epoch > num_epochs_; });

  for (const StepPoint& point : std::views::reverse(points)) {
    std::optional<Resumable> found;
    std::string problem;
    try {
      found = point.step == kEndOfEpoch ? read_epoch(point.epoch) : read_state(point);
    } catch (const InputError& error) {
      problem = error.what();
    }
    // What the first rank cannot use, the others need not repeat.
    const bool first_failed = ranks_.any(!found && ranks_.is_first());
    if (!found && (ranks_.is_first() || !first_failed)) {
      log::warning("cannot resume from {}: {}",
                   point.step == kEndOfEpoch ? run_.model(point.epoch) : run_.state(point, ranks_.rank()), problem);
    }
    if (!ranks_.any(!found)) {
      latest_state_ = found->inside_epoch ? std::optional(point) : std::nullopt;
      if (!found->inside_epoch && ranks_.is_first()) {
        // A kill just after the checkpoint leaves these behind.
        run_.remove_states(point.epoch);
      }
      return found;
    }
  }
  // The first checkpoint has none before it to fall back on. Beyond it there is a run, which a new start would
  // overwrite.
  if (!models.empty() && *models.rbegin() > settings_.every_epochs) {
    throw InputError(
        "{} has models of the epochs {}, but none up to num_epochs that can be resumed; to start from one, set "
        "import_model_train_epoch1 and another folder in `model`",
        run_.path(), fmt::join(models, ", "));
  }
  return std::nullopt;
}

bool Saves::has_any_after(int64_t epoch) const {
  const std::set<int64_t> models = run_.epochs_with_model();
  const std::set<StepPoint> states = run_.states();
  return (!models.empty() && *models.rbegin() > epoch) || (!states.empty() && states.rbegin()->epoch > epoch);
}

void Saves::save_inside_epoch(Learner& learner, const Position& position, double rate) {
  const StepPoint point{position.epoch, position.step};
  Value::Dict content = joined(
      {header(position, rate), {{"ranks", ranks_.size()}, {"position", position.to_value()}}, learner.local_state()});
  if (ranks_.is_first() || learner.has_own_weights()) {
    content = joined({content, {{"model", learner.model()}}, learner.optimizer_state(rate)});
  }
  write_torch_file(run_.state(point, ranks_.rank()), content);
  ranks_.barrier();
  if (ranks_.is_first()) {
    run_.remove_states(position.epoch, {point, latest_state_.value_or(point)});
  }
  log::detail("saved {}", run_.state(point, ranks_.rank()));
  latest_state_ = point;
  saved_step_ = position.step;
}

void Saves::save_epoch(Learner& learner, const Position& position, double rate) {
  if (ranks_.is_first()) {
    // The model comes last, so whoever sees it can resume from it.
    write_torch_file(
        run_.optimizer(position.epoch),
        joined({learner.optimizer_state(rate), header(position, rate), {{"position", position.to_value()}}}));
    write_torch_file(run_.model(position.epoch), joined({{{"model", learner.model()}}, header(position, rate)}));
    // An optimizer file is deleted two epochs later, unless it is the only one to fall back on in an unfinished run.
    const int64_t previous = (position.epoch - 1) / settings_.every_epochs * settings_.every_epochs;
    if (previous != position.epoch - 2 || position.epoch == num_epochs_) {
      std::filesystem::remove(run_.optimizer(position.epoch - 2));
    }
    if (settings_.every_epochs == 2) {
      std::filesystem::remove(run_.optimizer(previous - 2));
    }
    run_.remove_states(position.epoch);
  }
  ranks_.barrier();
  if (learner.has_own_weights() && !ranks_.is_first()) {
    // Each rank has had an optimizer of its own. All go on with the saved one, as they would after a resume.
    learner.load_optimizer_state(read_save(run_.optimizer(position.epoch)).training_state());
  }
  latest_state_.reset();
  saved_step_ = position.step;
}

void Saves::clean_up(int64_t epoch, const History& history, const Ranking& ranking) const {
  if (!settings_.cleanup || !ranks_.is_first()) {
    return;
  }
  std::set<int64_t> existing = run_.epochs_with_model();
  existing.erase(existing.upper_bound(epoch), existing.end());
  for (const int64_t old : settings_.cleanup->epochs_to_delete(existing, history, ranking)) {
    std::filesystem::remove(run_.optimizer(old));
    std::filesystem::remove(run_.model(old));
    log::detail("deleted {}", run_.model(old));
  }
}

}  // namespace rtrain
