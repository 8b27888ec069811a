#include "training/trainer.h"

#include <algorithm>
#include <csignal>

#include "base/located.h"
#include "base/log.h"
#include "base/version.h"
#include "data/loader.h"
#include "diagnostics/profiler.h"
#include "inference/evaluation.h"
#include "runtime/parameters.h"
#include "training/step_monitor.h"

namespace rtrain {
namespace {

int64_t frames_in(const Batch& batch) {
  const auto column = batch.columns.contains("data") ? batch.columns.find("data") : batch.columns.begin();
  return column == batch.columns.end() ? 0 : column->second.values.length();
}

// The loop over epochs and steps. A batch goes from the Loader to the Learner, and its numbers to the StepMonitor.
class Trainer {
 public:
  Trainer(Experiment& experiment, const TrainingSettings& settings, const Ranks& ranks, const Stopwatch& since_launch,
          bool profile)
      : experiment_(experiment),
        settings_(settings),
        ranks_(ranks),
        since_launch_(since_launch),
        reporter_(experiment, ranks.rank()),
        saves_(settings.saves, *experiment.run.folder, settings.num_epochs, ranks),
        profiler_(profile ? std::make_unique<Profiler>(experiment.model().device()) : nullptr) {}

  void run() {
    if (!start()) {
      log::info("all {} epochs are done; raise num_epochs to train on", settings_.num_epochs);
      return;
    }
    for (; position_.epoch <= settings_.num_epochs;
         position_ = {.epoch = position_.epoch + 1, .step = position_.step}) {
      choose_rate();
      train_epoch();
      if (position_.epoch % settings_.saves.every_epochs == 0 || position_.epoch == settings_.num_epochs) {
        journal_->sync();
        saves_.save_epoch(*learner_, position_, step_rate_);
        since_save_.lap();
      }
      score_epoch();
    }
    finish_profile();
  }

 private:
  // What the ranks tell each other before a step, so that all of them save, stop and end the epoch together.
  struct Agreement {
    bool has_batch, stop, save;
    int64_t sequences, frames;
    double progress;
  };

  // A rank's batch for the next step, with the ranks' agreement on that step under way.
  struct Upcoming {
    std::optional<Batch> batch;
    // Of loading it. The rank still joins the sum, as others follow before the failure is reported.
    std::optional<Failure> failure;
    Ranks::PendingNumbers sums;
  };

  // Says whether there is anything left to do.
  bool start() {
    const std::optional<Resumable> resumed = saves_.find_newest();
    const bool after_epoch = resumed && !resumed->inside_epoch;
    if (after_epoch && resumed->position.epoch == settings_.num_epochs && saves_.has_any_after(settings_.num_epochs)) {
      return false;  // Under a lowered num_epochs, the record of the later epochs stays as it is.
    }
    load_parameters(resumed);
    journal_.emplace(experiment_, settings_.journal, ranks_, resumed);
    monitor_.emplace(experiment_, settings_.journal, ranks_, reporter_, *journal_, position_);
    saves_.start_at(position_.step);
    if (journal_->lacks_resumed_epoch()) {
      choose_rate();
      score_epoch();
    }
    if (after_epoch) {
      saves_.clean_up(position_.epoch, journal_->history(), experiment_.scoring.ranking);
      position_ = {.epoch = position_.epoch + 1, .step = position_.step};
    }
    return position_.epoch <= settings_.num_epochs;
  }

  void load_parameters(const std::optional<Resumable>& resumed) {
    const std::optional<Checkpoint> imported =
        !resumed && settings_.import_model ? std::optional(Checkpoint::read(*settings_.import_model)) : std::nullopt;
    const Checkpoint* source = resumed ? &resumed->model : imported ? &*imported : nullptr;
    std::vector<NamedParameter> saved = load_for_training(experiment_, source, !resumed);
    int64_t size = 0;
    for (const NamedParameter& named : saved) {
      size += named.parameter->trainable ? element_count(named.parameter->shape) : 0;
    }
    log::info("rtrain {}: training {} parameters on {}{}", version(), size, experiment_.model().device().describe(),
              ranks_.size() > 1 ? fmt::format(", {} ranks", ranks_.size()) : "");
    learner_.emplace(experiment_.model(), settings_.learner, ranks_, std::move(saved));
    if (!resumed) {
      position_.step = source != nullptr ? source->number("step") : 0;
      return;
    }
    position_ = resumed->position;
    const auto where = [&] { return resumed->optimizer.file; };
    located(where, [&] {
      learner_->load_optimizer_state(resumed->optimizer.training_state());
      if (resumed->inside_epoch) {
        learner_->load_local_state(resumed->local.training_state());
      }
    });
    log::info("resuming from {}, at step {}", resumed->model.file, position_.step);
  }

  void choose_rate() {
    epoch_rate_ = settings_.learning_rate.rate_of(position_.epoch, journal_->history(), experiment_.scoring.ranking);
    step_rate_ = epoch_rate_;
  }

  void train_epoch() {
    since_count_.lap();
    since_step_.lap();
    Loader loader(experiment_.catalog.get("train"), experiment_.loading.train,
                  {position_.epoch,
                   {ranks_.rank(), ranks_.size()},
                   experiment_.rng("data"),
                   position_.cursor,
                   experiment_.loading.threads});
    Progress progress(fmt::format("epoch {}/{}", position_.epoch, settings_.num_epochs), ranks_.is_first());
    std::optional<Upcoming> upcoming;
    while (true) {
      Upcoming current = upcoming ? std::move(*upcoming) : announce_batch(loader);
      const Agreement agreed = agree(current);
      if (!agreed.has_batch) {
        break;
      }
      if (agreed.stop) {
        save_and_stop();
      }
      if (agreed.save) {
        save_inside_epoch();
      }
      // Ranks agree on the next step while this one runs, so that no host waits for another.
      if (ranks_.size() > 1) {
        upcoming = announce_batch(loader);
      }
      take_step(current.batch ? std::move(*current.batch) : Batch{}, agreed);
      if (progress.is_due()) {
        progress.show(
            agreed.progress,
            fmt::format("step {}, {}, {:.0f} frames/s", position_.step, describe_scores(monitor_->epoch_losses()),
                        double(position_.frames) / (position_.seconds + since_count_.seconds())));
      }
    }
    monitor_->flush();
    if (position_.steps_in_epoch > 0 && position_.steps_since_update == position_.steps_in_epoch) {
      log::warning("epoch {} changed no weight: accum_grad_multiple_step is more than its {} steps", position_.epoch,
                   position_.steps_in_epoch);
    }
    learner_->end_epoch();
    position_.steps_since_update = 0;
    position_.seconds += since_count_.lap();
    notices_.finish(fmt::format("epoch {}", position_.epoch));
    if (const auto left = ranks_.all_reduce({double(loader.num_dropped()), double(loader.num_sequences())});
        left[0] > 0) {
      log::info("epoch {}: {} of {} sequences were too long or too short, and left out", position_.epoch,
                int64_t(left[0]), int64_t(left[1]));
    }
    if (position_.steps_in_epoch == 0) {
      log::warning("epoch {} has no batch", position_.epoch);
    }
  }

  Upcoming announce_batch(Loader& loader) {
    Upcoming next;
    measure("(waiting for data)", [&] { next.failure = attempt([&] { next.batch = loader.next(); }); });
    const std::optional<Batch>& batch = next.batch;
    const bool save_by_time =
        settings_.saves.every_minutes > 0 && since_save_.seconds() >= 60 * settings_.saves.every_minutes;
    next.sums = ranks_.start_all_reduce(
        std::vector<double>{batch ? double(batch->size()) : 0, batch ? double(frames_in(*batch)) : 0,
                            batch ? batch->progress : 1, double(wants_to_stop()), double(save_by_time)});
    return next;
  }

  Agreement agree(const Upcoming& upcoming) {
    if (upcoming.failure) {
      // The step before may have failed too, and then it is the one to report.
      monitor_->flush();
      reporter_.fail(*upcoming.failure, training_activity(), {}, pass());
    }
    const bool save_by_steps = settings_.saves.every_steps > 0 && position_.step % settings_.saves.every_steps == 0;
    const std::vector<double> sums = upcoming.sums();
    return {.has_batch = sums[0] > 0,
            .stop = sums[3] > 0,
            .save = sums[4] > 0 || save_by_steps,
            .sequences = int64_t(sums[0]),
            .frames = int64_t(sums[1]),
            .progress = sums[2] / double(ranks_.size())};
  }

  Pass pass() const {
    const uint64_t key =
        experiment_.rng("step").derive(position_.epoch).derive(position_.step).derive(ranks_.rank()).next();
    return {true, position_.epoch, position_.step, key, profiler_.get()};
  }

  void take_step(Batch batch, const Agreement& agreed) {
    const StepSchedule::Point point{position_.epoch, agreed.progress, settings_.num_epochs, position_.step,
                                    epoch_rate_};
    step_rate_ = settings_.schedule.rate_at(point);
    const bool updates = double(position_.steps_since_update + 1) >= settings_.schedule.accumulation_at(point);
    StepMonitor::PendingStep next{
        .step = {std::move(batch), pass(), step_rate_, updates, experiment_.loading.train.split_on_oom},
        .outcome = nullptr,
        .sequences = agreed.sequences,
        .frames = agreed.frames};

    reporter_.note_batch(training_activity(), next.step.batch, next.step.pass);
    std::optional<Failure> failure;
    measure("(update and engine)", [&] { failure = learner_->run_step(next.step, notices_, next.outcome); });
    monitor_->flush();
    if (failure) {
      reporter_.fail(*failure, training_activity(), next.step.batch, next.step.pass);
    }
    if (next.step.batch.size() > 0) {
      position_.cursor = next.step.batch.next;
    }
    position_.steps_since_update = updates ? 0 : position_.steps_since_update + 1;
    ++position_.step;
    next.seconds = since_step_.lap();
    monitor_->add(std::move(next));
    if (profiler_) {
      profiler_->end_step();
    }
  }

  void score_epoch() {
    Scores scores;
    const auto add = [&](const std::string& prefix, const Scores& values) {
      for (const auto& [name, value] : values) {
        scores[prefix + name] = value;
      }
    };
    add("train_loss_", monitor_->epoch_losses());
    Value::Dict samples;
    for (const std::string& name : experiment_.scoring.datasets) {
      std::optional<Evaluation> result;
      learner_->with_averaged_weights([&] {
        result = evaluate(experiment_, reporter_, ranks_, name, position_.epoch, position_.step,
                          [&] { return wants_to_stop(); });
      });
      if (!result) {
        save_and_stop();
      }
      add(name + "_loss_", result->losses);
      add(name + "_", result->metrics);
      if (!result->samples.empty()) {
        samples.emplace_back(name, result->samples);
      }
    }
    if (const std::string& measure = experiment_.scoring.ranking.measure;
        !measure.empty() && !scores.contains(measure)) {
      log::warning("there is no score named {}; {} stands in for it", measure,
                   experiment_.scoring.ranking.main_score(scores));
    }
    journal_->add_epoch(position_, epoch_rate_, scores, samples);
    log::info("epoch {}/{}: {}; {} steps in {}, {:.0f} frames/s, rate {:.3g}, peak memory {} MB", position_.epoch,
              settings_.num_epochs, describe_scores(scores), position_.steps_in_epoch,
              format_duration(position_.seconds), double(position_.frames) / std::max(position_.seconds, 1e-9),
              step_rate_, experiment_.model().device().peak_bytes() >> 20);
    saves_.clean_up(position_.epoch, journal_->history(), experiment_.scoring.ranking);
  }

  bool wants_to_stop() const {
    return stop_signal() != 0 ||
           (settings_.time_limit_minutes && since_launch_.seconds() >= 60 * *settings_.time_limit_minutes);
  }

  void save_inside_epoch() {
    monitor_->flush();
    if (!saves_.covers(position_)) {
      position_.seconds += since_count_.lap();
      journal_->sync();
      saves_.save_inside_epoch(*learner_, position_, step_rate_);
    }
    since_save_.lap();
  }

  [[noreturn]] void save_and_stop() {
    save_inside_epoch();
    finish_profile();
    // A signal may have reached only some ranks.
    const bool signalled = ranks_.any(stop_signal() != 0);
    const int signal = ranks_.any(stop_signal() == SIGINT) ? SIGINT : SIGTERM;
    log::info("stopped {} at step {} of epoch {}; run the same command to go on",
              signalled ? "on a signal" : "for the time limit", position_.step, position_.epoch);
    ranks_.leave();
    throw Exit{128 + signal};
  }

  void measure(const std::string& name, const std::function<void()>& work) {
    if (profiler_) {
      profiler_->measure(name, work);
    } else {
      work();
    }
  }

  void finish_profile() const {
    if (profiler_ && ranks_.is_first()) {
      profiler_->finish(experiment_.run.folder->path() / "profile.json");
    }
  }

  Experiment& experiment_;
  const TrainingSettings& settings_;
  const Ranks& ranks_;
  const Stopwatch& since_launch_;
  CrashReporter reporter_;
  Saves saves_;
  std::unique_ptr<Profiler> profiler_;
  std::optional<Learner> learner_;
  std::optional<Journal> journal_;
  std::optional<StepMonitor> monitor_;
  NoticeLog notices_;

  Position position_;
  double epoch_rate_ = 0, step_rate_ = 0;
  // `since_count_` is the time that Position::seconds does not have yet.
  Stopwatch since_count_, since_step_, since_save_;
};

}  // namespace

void train(Experiment& experiment, const TrainingSettings& settings, const RankPlace& place,
           const Stopwatch& since_launch, bool profile) {
  check_trainable(experiment, settings);
  if (!experiment.run.folder) {
    throw experiment.config.root().error("model",
                                         "training needs a prefix for its checkpoints, such as runs/first/epoch");
  }
  experiment.run.folder->require_no_other_run();
  const Path folder = experiment.run.folder->path();
  const std::unique_ptr<RunLock> lock = place.rank == 0 ? std::make_unique<RunLock>(folder) : nullptr;
  const Ranks ranks(place, experiment.model().device().get());
  ranks.barrier();
  log::copy_to_file(folder / (place.rank == 0 ? "train.log" : fmt::format("train.rank-{}.log", place.rank)));
  catch_stop_signals();
  Trainer(experiment, settings, ranks, since_launch, profile).run();
}

}  // namespace rtrain
