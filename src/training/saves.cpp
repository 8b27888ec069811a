#include "training/saves.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <limits>
#include <ranges>
#include <utility>

#include "base/log.h"
#include "base/version.h"
#include "formats/torch_file.h"

namespace rtrain {
namespace {

// Stands for the step of an epoch's checkpoint, which comes after every save inside that epoch.
constexpr int64_t kEndOfEpoch = std::numeric_limits<int64_t>::max();

// The save is whole, so this is no reason to fall back on an older one.
class OtherRanks : public InputError {
 public:
  using InputError::InputError;
};

bool is_whole(const Path& file) {
  try {
    Checkpoint::read(file);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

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
  if (const int64_t ranks = shared.number("ranks"); ranks != ranks_.size()) {
    throw OtherRanks(
        "{} is from {} ranks, not {}, and that number can change only at the end of an epoch; start {} again (see "
        "--nproc), or delete the .state files to go back to the last checkpoint",
        shared.file, ranks, ranks_.size(), ranks);
  }
  const Checkpoint own = ranks_.is_first() ? shared : read_save(run_.state(point, ranks_.rank()));
  if (!ranks_.is_first() && own.content.outline().find("model") != nullptr) {
    if (!facts_.ranks_share_weights) {
      shared = own;
    } else if (ranks_.rank() == 1) {
      log::warning(
          "the ranks were saved with weights of their own; with `reduce_type: grad` all go on with the first's");
    }
  }
  return {true, Position::from_value(own.content.at("position")), shared, shared, own};
}

int64_t Saves::latest_epoch() const {
  const std::set<StepPoint> states = run_.states();
  int64_t latest = states.empty() ? 0 : states.rbegin()->epoch;
  for (const int64_t epoch : run_.epochs_with_optimizer()) {
    latest = std::filesystem::exists(run_.model(epoch)) ? std::max(latest, epoch) : latest;
  }
  return latest;
}

std::optional<Resumable> Saves::find_newest() {
  if (ranks_.is_first()) {
    run_.remove_unfinished_saves();
  }
  std::set<StepPoint> points = run_.states();
  for (const std::set<int64_t>& epochs : {run_.epochs_with_model(), run_.epochs_with_optimizer()}) {
    for (const int64_t epoch : epochs) {
      points.insert({epoch, kEndOfEpoch});
    }
  }
  std::erase_if(points, [&](const StepPoint& point) { return point.epoch > facts_.num_epochs; });

  for (const StepPoint& point : std::views::reverse(points)) {
    std::optional<Resumable> found;
    std::string problem;
    try {
      found = point.step == kEndOfEpoch ? read_epoch(point.epoch) : read_state(point);
    } catch (const OtherRanks&) {
      throw;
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
      const int64_t last_whole_epoch = point.epoch - (found->inside_epoch ? 1 : 0);
      refuse_to_overwrite(last_whole_epoch);
      latest_state_ = found->inside_epoch ? std::optional(point) : std::nullopt;
      if (!found->inside_epoch && ranks_.is_first()) {
        // A kill just after the checkpoint leaves these behind.
        run_.remove_states(point.epoch);
      }
      return found;
    }
  }
  refuse_to_overwrite(0);
  return std::nullopt;
}

// One checkpoint may be trained again, as a kill or a damaged file leaves no other way. More than that is a run.
void Saves::refuse_to_overwrite(int64_t resumed_epoch) const {
  const std::set<int64_t> models = run_.epochs_with_model();
  const std::vector<int64_t> later(models.upper_bound(resumed_epoch), models.end());
  if (later.empty() || resumed_epoch == facts_.num_epochs) {
    return;
  }
  for (const int64_t epoch : later) {
    if (epoch <= facts_.num_epochs && is_input(epoch)) {
      throw InputError("the config takes weights from {}, which training would replace; name another folder in `model`",
                       run_.model(epoch));
    }
  }
  const auto has_whole_model = [&](int64_t epoch) { return is_whole(run_.model(epoch)); };
  // A trainer writes the optimizer's file first, so a first model without one is not from an interrupted start.
  const bool is_run = resumed_epoch > 0
                          ? later.size() > 1 && std::ranges::count_if(later, has_whole_model) > 1
                          : later.size() > 1 || later[0] > settings_.every_epochs ||
                                (!std::filesystem::exists(run_.optimizer(later[0])) && has_whole_model(later[0]));
  if (is_run) {
    throw InputError(
        "{} has models of the epochs {}, but none of them up to num_epochs can be resumed; delete them, or to start "
        "from "
        "one, set import_model_train_epoch1 and another folder in `model`",
        run_.path(), fmt::join(later, ", "));
  }
}

bool Saves::is_input(int64_t epoch) const {
  return std::ranges::any_of(facts_.inputs, [&](const Path& input) {
    std::error_code missing;
    return std::filesystem::equivalent(input, run_.model(epoch), missing);
  });
}

void Saves::remove_old_optimizer_files(int64_t latest) const {
  const std::set<int64_t> models = run_.epochs_with_model();
  const int64_t previous = (latest - 1) / settings_.every_epochs * settings_.every_epochs;
  for (const int64_t epoch : run_.epochs_with_optimizer()) {
    if (epoch + 2 <= latest && models.contains(epoch + 2) && (epoch != previous || latest == facts_.num_epochs)) {
      std::filesystem::remove(run_.optimizer(epoch));
    }
  }
}

void Saves::save_inside_epoch(Learner& learner, const Position& position, double rate) {
  const StepPoint point{position.epoch, position.step};
  Value::Dict content = joined(
      {header(position, rate), {{"ranks", ranks_.size()}, {"position", position.to_value()}}, learner.local_state()});
  const bool writes_model = ranks_.is_first() || learner.has_own_weights();
  const Value::Dict optimizer = learner.optimizer_state(rate, writes_model);
  if (writes_model) {
    content = joined({content, {{"model", learner.model()}}, as_checkpoint_entries(facts_.labels), record_, optimizer});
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
  Value::Dict optimizer = learner.optimizer_state(rate, ranks_.is_first());
  if (ranks_.is_first()) {
    // The model comes last, so whoever sees it can resume from it.
    write_torch_file(
        run_.optimizer(position.epoch),
        joined({std::exchange(optimizer, {}), header(position, rate), {{"position", position.to_value()}}}));
    write_torch_file(
        run_.model(position.epoch),
        joined({{{"model", learner.model()}}, header(position, rate), as_checkpoint_entries(facts_.labels), record_}));
    remove_old_optimizer_files(position.epoch);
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
    if (is_input(old)) {
      continue;
    }
    std::filesystem::remove(run_.optimizer(old));
    std::filesystem::remove(run_.model(old));
    log::detail("deleted {}", run_.model(old));
  }
}

}  // namespace rtrain
