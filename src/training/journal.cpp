#include "training/journal.h"

#include "base/json.h"
#include "base/log.h"
#include "formats/output_file.h"
#include "formats/text_file.h"
#include "runlog/tensorboard.h"

namespace rtrain {

JournalSettings JournalSettings::read(const Options& root) {
  return {.log_steps = root.at_least("log_verbosity", 0, 3) >= 5,
          .log_grad_norm = root.get("log_grad_norm", false),
          .use_tensorboard = root.get("use_tensorboard", false)};
}

Journal::Journal(const Setup& setup, const JournalSettings& settings, const Ranks& ranks,
                 const std::optional<Resumable>& resumed)
    : setup_(setup), history_(setup.run.read_history()) {
  const Path metrics = setup_.run.folder->metrics();
  const bool at_end = resumed && !resumed->inside_epoch;
  const int64_t epoch = resumed ? resumed->position.epoch : 0;
  const bool has_history =
      !history_.empty() || (std::filesystem::exists(metrics) && !std::filesystem::is_empty(metrics));
  lacks_resumed_epoch_ = at_end && has_history && (!history_.contains(epoch) || history_[epoch].scores.empty());

  const int64_t scored_epochs = at_end && !lacks_resumed_epoch_ ? epoch : epoch - 1;
  if (setup_.run.learning_rate_file) {
    // Its rates hold for epochs that are trained again, or for the first time.
    for (auto later = history_.upper_bound(scored_epochs); later != history_.end(); ++later) {
      later->second.scores.clear();
    }
  } else {
    history_.erase(history_.upper_bound(scored_epochs), history_.end());
  }

  ranks.barrier();
  if (!ranks.is_first()) {
    return;
  }
  record_config(resumed.has_value());
  metrics_.emplace(metrics, [&](const Value& event) {
    const int64_t its_epoch = event.at("epoch").as_int();
    return its_epoch <= scored_epochs || (resumed && its_epoch == epoch && event.at("event") == "step" &&
                                          event.at("step").as_int() < resumed->position.step);
  });
  if (settings.use_tensorboard) {
    tensorboard_ = std::make_unique<TensorBoardWriter>(setup_.run.folder->path() / "tensorboard",
                                                       resumed ? resumed->position.step : 0);
  }
}

Journal::~Journal() = default;

void Journal::record_config(bool resumed) const {
  const Config& config = setup_.config;
  const Path file = setup_.run.folder->record();
  if (resumed && std::filesystem::exists(file)) {
    try {
      const Value before = parse_json(read_text(file));
      require_known_format(before, file);
      for (const std::string& change : describe_changes(before.at("config"), config.resolved())) {
        const bool rate_is_inherited = change.starts_with("learning_rate:") && !history_.empty();
        log::warning(
            "the config has changed since the last start: {}{}", change,
            rate_is_inherited ? "; but an epoch takes its rate from the one before, so set dynamic_learning_rate" : "");
      }
    } catch (const InputError& error) {
      log::warning("cannot compare the config with {}: {}", file, error.what());
    }
  }
  write_file(file, to_indented_json(Value::Dict{{"format_version", kFormatVersion},
                                                {"prefix", setup_.run.folder->name()},
                                                {"config", config.resolved()}}) +
                       "\n");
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

void Journal::add_epoch(const Position& position, double rate, const Scores& scores, const Value::Dict& samples) {
  EpochRecord& record = history_[position.epoch];
  record.learning_rate = rate;
  record.scores = scores;
  if (!metrics_) {
    return;
  }
  metrics_->append(
      Value::Dict{{"event", "epoch"},
                  {"epoch", position.epoch},
                  {"learning_rate", rate},
                  {"scores", Value::dict_of(scores)},
                  {"train_seconds", position.seconds},
                  {"frames_per_second", position.seconds > 0 ? double(position.frames) / position.seconds : 0.0},
                  {"higher_is_better", Value::list_of(setup_.scoring.ranking.higher_is_better)},
                  {"samples", samples}});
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
