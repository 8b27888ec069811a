#include "training/trainer.h"

#include <algorithm>
#include <csignal>

#include "base/located.h"
#include "base/log.h"
#include "base/notice.h"
#include "base/version.h"
#include "data/loader.h"
#include "diagnostics/profiler.h"
#include "inference/evaluation.h"
#include "runtime/parameters.h"
#include "training/data_changes.h"
#include "training/step_monitor.h"
#include "training/waiting_notice.h"

namespace rtrain {
namespace {

int64_t frames_in(const Batch& batch) {
  const auto column = batch.columns.contains("data") ? batch.columns.find("data") : batch.columns.begin();
  return column == batch.columns.end() ? 0 : column->second.values.length();
}

// After so many steps in a row at the rate 0 the warning comes, without waiting for the end of a long epoch.
constexpr int64_t kStepsAtRateZero = 100;

// For ranks but the first, which shows all.
void show_from(log::Level level, int64_t rank) {
  if (rank > 0) {
    log::set_terminal_level(level);
  }
}

Saves::Facts facts_for_saves(const Experiment& experiment, const TrainingSettings& settings) {
  Saves::Facts facts{.num_epochs = settings.num_epochs,
                     .ranks_share_weights = !settings.learner.distributed.parameter_sync_steps,
                     .inputs = {},
                     .labels = model_labels(experiment)};
  for (const Preload& preload : experiment.preloads) {
    facts.inputs.push_back(preload.file);
  }
  if (settings.import_model) {
    facts.inputs.push_back(*settings.import_model);
  }
  return facts;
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
        saves_(settings.saves, *experiment.run.folder, facts_for_saves(experiment, settings), ranks),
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
    double audio_seconds, progress;
  };

  // A rank's batch for the next step, with the ranks' agreement on that step under way.
  struct Upcoming {
    std::optional<Batch> batch;
    // Of loading it. The rank still joins the sum, as others follow before the failure is reported.
    std::optional<Failure> failure;
    Ranks::PendingNumbers sums;
  };

  // Says whether there is anything left to do. If the run is done already, it changes no file.
  bool start() {
    if (is_past_last_epoch()) {
      return false;
    }
    const std::optional<Resumable> resumed = saves_.find_newest();
    const bool after_epoch = resumed && !resumed->inside_epoch;
    journal_.emplace(experiment_, ranks_, resumed);
    if (after_epoch && resumed->position.epoch == settings_.num_epochs && !journal_->lacks_resumed_epoch()) {
      return false;
    }
    show_from(log::Level::error, ranks_.rank());
    load_parameters(resumed);
    if (resumed) {
      compare_data(position_, experiment_, {ranks_.rank(), ranks_.size()}, resumed->inside_epoch);
    }
    show_from(log::Level::warning, ranks_.rank());
    journal_->open(settings_.journal);
    monitor_.emplace(experiment_, settings_.journal, ranks_, reporter_, *journal_, position_);
    saves_.start_at(position_.step);
    if (journal_->lacks_resumed_epoch()) {
      choose_rate();
      score_epoch();
    }
    if (after_epoch) {
      if (ranks_.is_first()) {
        saves_.remove_old_optimizer_files(position_.epoch);
      }
      saves_.clean_up(position_.epoch, journal_->history(), experiment_.scoring.ranking);
      position_ = {.epoch = position_.epoch + 1, .step = position_.step};
    }
    return position_.epoch <= settings_.num_epochs;
  }

  // Under a lowered num_epochs, the saves and the record of the later epochs stay as they are.
  bool is_past_last_epoch() const {
    const int64_t latest = saves_.latest_epoch();
    if (latest <= settings_.num_epochs) {
      return false;
    }
    if (const Path last = experiment_.run.folder->model(settings_.num_epochs); !std::filesystem::exists(last)) {
      throw experiment_.config.root().error(
          "num_epochs",
          "the run has reached epoch {} and has no {}; raise num_epochs, or name another folder in `model`", latest,
          last);
    }
    log::info(
        "the run has reached epoch {}, and the other commands take its last checkpoint unless --epoch says otherwise",
        latest);
    return true;
  }

  void load_parameters(const std::optional<Resumable>& resumed) {
    // Under LoRA that file is a base among the preloads.
    const bool imports = !resumed && settings_.import_model && !experiment_.network().has_lora();
    const std::optional<Checkpoint> imported =
        imports ? std::optional(Checkpoint::read(*settings_.import_model)) : std::nullopt;
    const Checkpoint* source = resumed ? &resumed->model : imported ? &*imported : nullptr;
    auto [saved, record] = load_for_training(experiment_, source, !resumed);
    saves_.record_with_models(std::move(record));
    int64_t size = 0;
    for (const NamedParameter& named : saved) {
      size += named.parameter->trainable ? element_count(named.parameter->shape) : 0;
    }
    log::info("rtrain {}: training {} parameters on {}{}", version(), size, experiment_.model().device().describe(),
              ranks_.size() > 1 ? fmt::format(", {} ranks", ranks_.size()) : "");
    learner_.emplace(experiment_.model(), settings_.learner, ranks_, std::move(saved));
    if (!resumed) {
      position_.step = source != nullptr ? source->number("step") : 0;
      if (source != nullptr) {
        log::info("imported {}; global_train_step goes on from {}", source->model().description, position_.step);
      }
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
    record_data(position_, experiment_, loader);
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
        progress.show(agreed.progress,
                      fmt::format("step {}, {}, {}", position_.step, describe_scores(monitor_->epoch_losses()),
                                  describe_speed(double(position_.frames), position_.audio_seconds,
                                                 position_.seconds + since_count_.seconds())));
      }
    }
    monitor_->flush();
    if (position_.steps_in_epoch > 0 && position_.steps_since_update == position_.steps_in_epoch) {
      log::warning("epoch {} changed no weight: accum_grad_multiple_step is more than its {} steps", position_.epoch,
                   position_.steps_in_epoch);
    }
    if (position_.steps_in_epoch > 0 && steps_at_rate_zero_ >= position_.steps_in_epoch) {
      warn_of_rate_zero();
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
    next.sums = ranks_.start_all_reduce(std::vector<double>{
        batch ? double(batch->size()) : 0, batch ? double(frames_in(*batch)) : 0, batch ? batch->progress : 1,
        double(wants_to_stop()), double(save_by_time), batch ? batch->audio_seconds : 0});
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
            .audio_seconds = sums[5],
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
    steps_at_rate_zero_ = step_rate_ == 0 ? steps_at_rate_zero_ + 1 : 0;
    if (steps_at_rate_zero_ == kStepsAtRateZero) {
      warn_of_rate_zero();
    }
    const bool updates = double(position_.steps_since_update + 1) >= settings_.schedule.accumulation_at(point);
    StepMonitor::PendingStep next{
        .step = {std::move(batch), pass(), step_rate_, updates, experiment_.loading.train.split_on_oom},
        .outcome = nullptr,
        .sequences = agreed.sequences,
        .frames = agreed.frames,
        .audio_seconds = agreed.audio_seconds};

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

  void warn_of_rate_zero() const {
    if (!ranks_.is_first()) {
      return;
    }
    const Options& root = experiment_.config.root();
    const bool by_schedule = epoch_rate_ > 0;
    const char* key = by_schedule                   ? "dynamic_learning_rate"
                      : root.find("learning_rates") ? "learning_rates"
                                                    : "learning_rate";
    warn_once(
        "zero_learning_rate", "{}: the rate stays at 0, so the steps change no weight{}", root.where(key),
        by_schedule && settings_.import_model
            ? "; global_train_step has gone on from the imported model's, which it would not with preload_from_files"
            : "");
  }

  void score_epoch() {
    Scores scores;
    const auto add = [&](const std::string& prefix, const Scores& values) {
      for (const auto& [name, value] : values) {
        scores[prefix + name] = value;
      }
    };
    add("train_loss_", monitor_->epoch_losses());
    Value::Dict samples, counts;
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
      counts.emplace_back(name, result->counts);
      if (!result->samples.empty()) {
        samples.emplace_back(name, result->samples);
      }
    }
    if (const std::string& measure = experiment_.scoring.ranking.measure;
        !measure.empty() && !scores.contains(measure) && ranks_.is_first()) {
      warn_once("no_effect", "{}: there is no score named {}; {} stands in for it",
                experiment_.config.root().where("learning_rate_control_error_measure"), measure,
                experiment_.scoring.ranking.main_score(scores));
    }
    journal_->add_epoch(position_, epoch_rate_, scores, samples, counts);
    log::info("epoch {}/{}: {}; {} steps in {}, {}, rate {:.3g}, peak memory {} MB", position_.epoch,
              settings_.num_epochs, describe_scores(scores), position_.steps_in_epoch,
              format_duration(position_.seconds),
              describe_speed(double(position_.frames), position_.audio_seconds, position_.seconds), step_rate_,
              experiment_.model().device().peak_bytes() >> 20);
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
    throw Exit{stop_status(signal)};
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
  int64_t steps_at_rate_zero_ = 0;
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
  experiment.run.folder->require_no_foreign_files();
  const Path folder = experiment.run.folder->path();
  const std::unique_ptr<RunLock> lock = place.rank == 0 ? std::make_unique<RunLock>(folder) : nullptr;
  if (const Options& root = experiment.config.root(); place.size == 1 && root.find("torch_distributed")) {
    warn_once("no_effect", "{}: has no effect on a single rank; --nproc starts more", root.where("torch_distributed"));
  }
  show_from(log::Level::info, place.rank);
  std::optional<WaitingNotice> waiting(place);
  const Ranks ranks(place, experiment.model().device().get());
  ranks.barrier();
  waiting.reset();
  show_from(log::Level::warning, place.rank);
  log::copy_to_file(folder / (place.rank == 0 ? "train.log" : fmt::format("train.rank-{}.log", place.rank)));
  catch_stop_signals();
  Trainer(experiment, settings, ranks, since_launch, profile).run();
}

}  // namespace rtrain
