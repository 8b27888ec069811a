#include "training/journal.h"

#include <algorithm>

#include "base/json.h"
#include "base/log.h"
#include "base/notice.h"
#include "formats/output_file.h"
#include "formats/text_file.h"
#include "runlog/tensorboard.h"

namespace rtrain {
namespace {

bool has_scores(const History& history) {
  return std::ranges::any_of(history, [](const auto& entry) { return !entry.second.scores.empty(); });
}

// Gives the name of the copy.
Path copy_aside(const Path& file) {
  for (int64_t number = 1;; ++number) {
    if (Path copy = fmt::format("{}.old-{}", file, number); !std::filesystem::exists(copy)) {
      std::filesystem::copy_file(file, copy);
      return copy;
    }
  }
}

}  // namespace

JournalSettings JournalSettings::read(const Options& root) {
  return {.log_steps = root.at_least("log_verbosity", 0, 3) >= 5,
          .log_grad_norm = root.get("log_grad_norm", false),
          .use_tensorboard = root.get("use_tensorboard", false)};
}

Journal::Journal(const Setup& setup, const Ranks& ranks, const std::optional<Resumable>& resumed)
    : setup_(setup),
      ranks_(ranks),
      resumed_(resumed ? std::optional(resumed->position) : std::nullopt),
      history_(setup.run.read_history()) {
  const Path metrics = setup_.run.folder->metrics();
  const bool at_end = resumed && !resumed->inside_epoch;
  const int64_t epoch = resumed ? resumed->position.epoch : 0;
  const bool has_history =
      !history_.empty() || (std::filesystem::exists(metrics) && !std::filesystem::is_empty(metrics));
  lacks_resumed_epoch_ = at_end && has_history && (!history_.contains(epoch) || history_[epoch].scores.empty());

  scored_epochs_ = at_end && !lacks_resumed_epoch_ ? epoch : epoch - 1;
  if (setup_.run.learning_rate_file) {
    // Its rates hold for epochs that are trained again, or for the first time.
    for (auto later = history_.upper_bound(scored_epochs_); later != history_.end(); ++later) {
      later->second.scores.clear();
    }
  } else {
    history_.erase(history_.upper_bound(scored_epochs_), history_.end());
  }
  if (resumed && ranks.is_first()) {
    report_config_changes();
  }
}

Journal::~Journal() = default;

void Journal::report_config_changes() const {
  const Path file = setup_.run.folder->record();
  if (!std::filesystem::exists(file)) {
    return;
  }
  try {
    const Value before = parse_json(read_text(file));
    require_known_format(before, file);
    for (const std::string& change : describe_changes(before.at("config"), setup_.config.resolved())) {
      const bool rate_is_inherited = change.starts_with("learning_rate:") && !history_.empty();
      warn_once(
          "config_changed", "the config has changed since the last start: {}{}", change,
          rate_is_inherited ? "; but an epoch takes its rate from the one before, so set dynamic_learning_rate" : "");
    }
  } catch (const InputError& error) {
    log::warning("cannot compare the config with {}: {}", file, error.what());
  }
}

// Scores that a new run finds are those of another run, or of one whose checkpoints are gone.
void Journal::keep_earlier_history() const {
  if (const std::optional<Path>& file = setup_.run.learning_rate_file;
      file && has_scores(read_learning_rate_file(*file))) {
    log::warning("{}: {} is from an earlier run. Its rates hold for this one, and its scores are kept in {}",
                 setup_.config.root().where("learning_rate_file"), *file, copy_aside(*file));
  }
  if (const Path file = setup_.run.folder->metrics(); has_scores(read_metrics_history(file))) {
    log::info("the run starts anew; its earlier scores are kept in {}", copy_aside(file));
  }
}

void Journal::open(const JournalSettings& settings) {
  // All ranks have read the history.
  ranks_.barrier();
  if (!ranks_.is_first()) {
    return;
  }
  const RunFolder& run = *setup_.run.folder;
  if (!resumed_) {
    keep_earlier_history();
  }
  write_file(run.record(),
             to_indented_json(Value::Dict{
                 {"format_version", kFormatVersion}, {"prefix", run.name()}, {"config", setup_.config.resolved()}}) +
                 "\n");
  metrics_.emplace(run.metrics(), [&](const Value& event) {
    const int64_t epoch = event.at("epoch").as_int();
    return epoch <= scored_epochs_ || (resumed_ && epoch == resumed_->epoch && event.at("event") == "step" &&
                                       event.at("step").as_int() < resumed_->step);
  });
  if (settings.use_tensorboard) {
    tensorboard_ = std::make_unique<TensorBoardWriter>(run.path() / "tensorboard", resumed_ ? resumed_->step : 0);
  }
}

void Journal::add_step(const Value& line) {
  if (metrics_) {
    metrics_->append(line);
  }
  if (tensorboard_) {
    const int64_t step = line.at("step").as_int();
    for (const auto& [name, value] : line.at("losses").as_dict()) {
      tensorboard_->add_scalar("train/" + name.as_string(), value.as_number(), step);
    }
    for (const char* name : {"learning_rate", "grad_norm"}) {
      tensorboard_->add_scalar(std::string("train/") + name, line.at(name).as_number(), step);
    }
  }
}

void Journal::add_epoch(const Position& position, double rate, const Scores& scores, const Value::Dict& samples,
                        const Value::Dict& counts) {
  EpochRecord& record = history_[position.epoch];
  record.learning_rate = rate;
  record.scores = scores;
  if (!metrics_) {
    return;
  }
  Value line =
      Value::Dict{{"event", "epoch"},
                  {"epoch", position.epoch},
                  {"learning_rate", rate},
                  {"scores", Value::dict_of(scores)},
                  {"train_seconds", position.seconds},
                  {"frames_per_second", position.seconds > 0 ? double(position.frames) / position.seconds : 0.0},
                  {"higher_is_better", Value::list_of(setup_.scoring.ranking.higher_is_better)},
                  {"samples", samples},
                  {"counts", counts}};
  if (position.audio_seconds > 0) {
    line.set("audio_seconds", position.audio_seconds);
  }
  metrics_->append(line);
  if (tensorboard_) {
    // At the epoch's last step, since a resume hides everything from the next one on.
    for (const auto& [name, value] : scores) {
      tensorboard_->add_scalar("epoch/" + name, value, position.step - 1);
    }
  }
  sync();
  if (setup_.run.learning_rate_file) {
    write_learning_rate_file(*setup_.run.learning_rate_file, history_);
  }
}

void Journal::sync() {
  if (metrics_) {
    metrics_->sync();
  }
  if (tensorboard_) {
    tensorboard_->flush();
  }
}

}  // namespace rtrain
