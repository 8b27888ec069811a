#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "base/located.h"
#include "base/log.h"
#include "base/version.h"
#include "cli/commands.h"
#include "diagnostics/profiler.h"
#include "inference/inference.h"
#include "training/journal.h"
#include "training/saves.h"

namespace rtrain {
namespace {

constexpr const char* kGradientNorm = "grad_norm:p2";

std::string in_words(const Scores& scores) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : scores) {
    parts.push_back(fmt::format("{} {:.4g}", name, value));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

int64_t frames_in(const Batch& batch) {
  const auto column = batch.columns.contains("data") ? batch.columns.find("data") : batch.columns.begin();
  return column == batch.columns.end() ? 0 : column->second.values.length();
}

class Trainer {
 public:
  Trainer(Experiment& experiment, const Ranks& ranks, const Stopwatch& since_launch, bool profile)
      : experiment_(experiment),
        settings_(experiment.settings()),
        ranks_(ranks),
        since_launch_(since_launch),
        reporter_(experiment, ranks.rank()),
        saves_(settings_, ranks),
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
      if (position_.epoch % settings_.save_interval == 0 || position_.epoch == settings_.num_epochs) {
        journal_->sync();
        saves_.save_epoch(*learner_, position_, step_rate_);
        since_save_.lap();
      }
      score_epoch();
    }
    finish_profile();
  }

 private:
  // What the ranks tell each other before a step.
  struct Agreement {
    bool has_batch, stop, save;
    int64_t sequences, frames;
    double progress;
  };

  // A step whose numbers have not been read yet.
  struct Pending {
    Step step;
    Agreement agreed;
    Learner::LateOutcome outcome;
    double seconds = 0;
  };

  // Says whether there is anything left to do.
  bool start() {
    const std::optional<Resumable> resumed = saves_.find_newest();
    const bool after_epoch = resumed && !resumed->inside_epoch;
    if (after_epoch && resumed->position.epoch == settings_.num_epochs && saves_.has_any_after(settings_.num_epochs)) {
      return false;  // Under a lowered num_epochs, the record of the later epochs stays as it is.
    }
    load_parameters(resumed);
    journal_.emplace(experiment_, ranks_, resumed);
    saves_.start_at(position_.step);
    if (journal_->lacks_resumed_epoch()) {
      choose_rate();
      score_epoch();
    }
    if (after_epoch) {
      saves_.clean_up(position_.epoch, journal_->history());
      position_ = {.epoch = position_.epoch + 1, .step = position_.step};
    }
    return position_.epoch <= settings_.num_epochs;
  }

  void load_parameters(const std::optional<Resumable>& resumed) {
    const std::optional<Checkpoint> source = resumed ? std::optional(resumed->model)
                                             : settings_.import_model
                                                 ? std::optional(Checkpoint::read(*settings_.import_model))
                                                 : std::nullopt;
    std::vector<NamedParameter> saved = experiment_.load_for_training(source ? &*source : nullptr, !resumed);
    int64_t size = 0;
    for (const NamedParameter& named : saved) {
      size += named.parameter->trainable ? element_count(named.parameter->shape) : 0;
    }
    log::info("rtrain {}: training {} parameters on {}{}", version(), size, experiment_.model().device().describe(),
              ranks_.size() > 1 ? fmt::format(", {} ranks", ranks_.size()) : "");
    learner_.emplace(experiment_, ranks_, std::move(saved));
    if (!resumed) {
      position_.step = source ? source->number("step") : 0;
      return;
    }
    position_ = resumed->position;
    const auto where = [&] { return resumed->optimizer.file; };
    located(where, [&] {
      learner_->load_optimizer_state(resumed->optimizer.content);
      if (resumed->inside_epoch) {
        learner_->load_local_state(resumed->local);
      }
    });
    log::info("resuming from {}, at step {}", resumed->model.file, position_.step);
  }

  void choose_rate() {
    epoch_rate_ = settings_.learning_rate.rate_of(position_.epoch, journal_->history(), settings_.ranking);
    step_rate_ = epoch_rate_;
  }

  void train_epoch() {
    since_count_.lap();
    since_step_.lap();
    Loader loader(experiment_.catalog().get("train"), settings_.train_batching,
                  {position_.epoch,
                   {ranks_.rank(), ranks_.size()},
                   settings_.rng("data"),
                   position_.cursor,
                   settings_.loader_threads});
    Progress progress(fmt::format("epoch {}/{}", position_.epoch, settings_.num_epochs), ranks_.is_first());
    while (true) {
      std::optional<Batch> batch;
      measure("(waiting for data)",
              [&] { batch = reporter_.next_batch(loader, training_, pass(), [&] { settle(); }); });
      const Agreement agreed = agree(batch);
      if (!agreed.has_batch) {
        break;
      }
      if (agreed.stop) {
        save_and_stop();
      }
      if (agreed.save) {
        save_inside_epoch();
      }
      take_step(batch ? std::move(*batch) : Batch{}, agreed);
      if (progress.is_due()) {
        progress.show(agreed.progress,
                      fmt::format("step {}, {}, {:.0f} frames/s", position_.step, in_words(train_losses()),
                                  double(position_.frames) / (position_.seconds + since_count_.seconds())));
      }
    }
    settle();
    if (position_.steps_in_epoch > 0 && position_.steps_since_update == position_.steps_in_epoch) {
      log::warning("epoch {} changed no weight: accum_grad_multiple_step is more than its {} steps", position_.epoch,
                   position_.steps_in_epoch);
    }
    learner_->end_epoch();
    position_.steps_since_update = 0;
    position_.seconds += since_count_.lap();
    notices_.finish(fmt::format("epoch {}", position_.epoch));
    if (const auto left = ranks_.sum({double(loader.num_dropped()), double(loader.num_sequences())}); left[0] > 0) {
      log::info("epoch {}: {} of {} sequences were too long or too short, and left out", position_.epoch,
                int64_t(left[0]), int64_t(left[1]));
    }
    if (position_.steps_in_epoch == 0) {
      log::warning("epoch {} has no batch", position_.epoch);
    }
  }

  Agreement agree(const std::optional<Batch>& batch) const {
    const bool save_by_steps = settings_.save_interval_steps > 0 && position_.step % settings_.save_interval_steps == 0;
    const bool save_by_time =
        settings_.save_interval_minutes > 0 && since_save_.seconds() >= 60 * settings_.save_interval_minutes;
    const std::vector<double> sums =
        ranks_.sum({batch ? double(batch->size()) : 0, batch ? double(frames_in(*batch)) : 0,
                    batch ? batch->progress : 1, double(wants_to_stop()), double(save_by_steps || save_by_time)});
    return {.has_batch = sums[0] > 0,
            .stop = sums[3] > 0,
            .save = sums[4] > 0,
            .sequences = int64_t(sums[0]),
            .frames = int64_t(sums[1]),
            .progress = sums[2] / double(ranks_.size())};
  }

  Pass pass() const {
    const uint64_t key =
        settings_.rng("step").derive(position_.epoch).derive(position_.step).derive(ranks_.rank()).next();
    return {true, position_.epoch, position_.step, key, profiler_.get()};
  }

  void take_step(Batch batch, const Agreement& agreed) {
    const Variables variables{{"epoch", position_.epoch},
                              {"epoch_continuous", double(position_.epoch - 1) + agreed.progress},
                              {"num_epochs", settings_.num_epochs},
                              {"global_train_step", position_.step},
                              {"learning_rate", epoch_rate_}};
    step_rate_ = settings_.dynamic_learning_rate ? settings_.dynamic_learning_rate(variables) : epoch_rate_;
    if (!(step_rate_ >= 0 && std::isfinite(step_rate_))) {
      throw experiment_.config().root().error("dynamic_learning_rate", "gives {} in step {}", step_rate_,
                                              position_.step);
    }
    const bool updates = double(position_.steps_since_update + 1) >= settings_.accumulation(variables);
    Pending next{{std::move(batch), pass(), step_rate_, updates}, agreed, nullptr};

    reporter_.note_batch(training_, next.step.batch, next.step.pass);
    std::optional<Failure> failure;
    measure("(update and engine)", [&] { failure = learner_->take(next.step, notices_, next.outcome); });
    settle();
    if (failure) {
      reporter_.fail(*failure, training_, next.step.batch, next.step.pass);
    }
    if (next.step.batch.size() > 0) {
      position_.cursor = next.step.batch.next;
    }
    position_.steps_since_update = updates ? 0 : position_.steps_since_update + 1;
    ++position_.step;
    next.seconds = since_step_.lap();
    pending_ = std::move(next);
    if (profiler_) {
      profiler_->end_step();
    }
  }

  // Reads the previous step's numbers, which by now costs no wait, and writes its line.
  void settle() {
    const std::optional<Pending> pending = std::exchange(pending_, std::nullopt);
    if (!pending) {
      return;
    }
    const Step& step = pending->step;
    StepOutcome outcome;
    if (const std::optional<Failure> failure = attempt([&] { outcome = pending->outcome(); })) {
      reporter_.fail(*failure, training_, step.batch, step.pass);
    }
    Scores losses = reported_losses(experiment_, outcome.sums, outcome.counts);
    const bool logs_norm = settings_.log_grad_norm && step.updates;
    if (logs_norm) {
      losses[kGradientNorm] = outcome.gradient_norm;
    }
    const Value line = Value::Dict{{"event", "step"},
                                   {"epoch", step.pass.epoch},
                                   {"step", step.pass.step},
                                   {"learning_rate", step.rate},
                                   {"losses", Value::dict_of(losses)},
                                   {"grad_norm", outcome.gradient_norm},
                                   {"updated", step.updates},
                                   {"num_seqs", pending->agreed.sequences},
                                   {"frames", pending->agreed.frames},
                                   {"seconds", pending->seconds}};
    reporter_.note_step(line);
    if (outcome.failed) {
      fail_not_finite(step, outcome);
    }
    journal_->add_step(line);
    if (settings_.log_steps) {
      log::info("epoch {}, step {}: {}", step.pass.epoch, step.pass.step, in_words(losses));
    }

    const auto add = [&](const std::string& name, double sum, double count) {
      position_.totals[name].first += sum;
      position_.totals[name].second += count;
    };
    for (size_t i = 0; i < outcome.sums.size(); ++i) {
      add(experiment_.network().losses()[i].name, outcome.sums[i], outcome.counts[i]);
    }
    // With loss scaling, an overflow now and then only means a skipped update.
    if (logs_norm && (std::isfinite(outcome.gradient_norm) || settings_.device.precision != "float16")) {
      add(kGradientNorm, outcome.gradient_norm, 1);
    }
    ++position_.steps_in_epoch;
    position_.frames += pending->agreed.frames;
  }

  // All ranks get here together. Those whose batch may be the cause write a report, and one of them shows it.
  [[noreturn]] void fail_not_finite(const Step& step, const StepOutcome& outcome) {
    const auto is_bad = [](double sum) { return !std::isfinite(sum); };
    const size_t loss = std::ranges::find_if(outcome.sums, is_bad) - outcome.sums.begin();
    const bool in_loss = loss < outcome.sums.size();
    const Failure failure{Failure::Kind::not_finite, in_loss ? fmt::format("inf or nan in the loss '{}'",
                                                                           experiment_.network().losses()[loss].name)
                                                             : "inf or nan in the gradients"};
    const bool own_is_bad = std::ranges::any_of(outcome.own_sums, is_bad);
    const bool suspected = (!ranks_.any(own_is_bad) || own_is_bad) && step.batch.size() > 0;
    std::vector<double> claims(ranks_.size());
    CrashReport report;
    if (suspected) {
      report = reporter_.write(failure, training_, step.batch, step.pass);
      claims[ranks_.rank()] = report.has_culprits ? 2 : 1;
    }
    claims = ranks_.sum(claims);
    if (std::ranges::max_element(claims) - claims.begin() == ranks_.rank() && claim_failure()) {
      log::write(log::Level::error, report.summary);
    }
    ranks_.barrier();
    throw Exit{1};
  }

  Scores train_losses() const {
    std::vector<double> sums, counts;
    for (const LossInfo& loss : experiment_.network().losses()) {
      const auto found = position_.totals.find(loss.name);
      sums.push_back(found == position_.totals.end() ? 0 : found->second.first);
      counts.push_back(found == position_.totals.end() ? 0 : found->second.second);
    }
    Scores losses = reported_losses(experiment_, sums, counts);
    if (const auto norm = position_.totals.find(kGradientNorm); norm != position_.totals.end()) {
      losses[kGradientNorm] = norm->second.first / norm->second.second;
    }
    return losses;
  }

  void score_epoch() {
    Scores scores;
    const auto add = [&](const std::string& prefix, const Scores& values) {
      for (const auto& [name, value] : values) {
        scores[prefix + name] = value;
      }
    };
    add("train_loss_", train_losses());
    Value::Dict samples;
    for (const std::string& name : settings_.scored_datasets) {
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
    if (const std::string& measure = settings_.ranking.measure; !measure.empty() && !scores.contains(measure)) {
      log::warning("there is no score named {}; {} stands in for it", measure, settings_.ranking.main_score(scores));
    }
    journal_->add_epoch(position_, epoch_rate_, scores, samples);
    log::info("epoch {}/{}: {}; {} steps in {}, {:.0f} frames/s, rate {:.3g}, peak memory {} MB", position_.epoch,
              settings_.num_epochs, in_words(scores), position_.steps_in_epoch, format_duration(position_.seconds),
              double(position_.frames) / std::max(position_.seconds, 1e-9), step_rate_,
              experiment_.model().device().peak_bytes() >> 20);
    saves_.clean_up(position_.epoch, journal_->history());
  }

  bool wants_to_stop() const {
    return stop_signal() != 0 ||
           (settings_.time_limit_minutes && since_launch_.seconds() >= 60 * *settings_.time_limit_minutes);
  }

  void save_inside_epoch() {
    settle();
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
    ranks_.part();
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
      profiler_->finish(settings_.run->path() / "profile.json");
    }
  }

  Experiment& experiment_;
  const Settings& settings_;
  const Ranks& ranks_;
  const Stopwatch& since_launch_;
  const Activity training_{"training", true};
  CrashReporter reporter_;
  Saves saves_;
  std::unique_ptr<Profiler> profiler_;
  std::optional<Learner> learner_;
  std::optional<Journal> journal_;
  NoticeLog notices_;

  Position position_;
  double epoch_rate_ = 0, step_rate_ = 0;
  std::optional<Pending> pending_;
  // `since_count_` is the time that Position::seconds does not have yet.
  Stopwatch since_count_, since_step_, since_save_;
};

}  // namespace

void train(const ConfigSource& source, bool profile) {
  const Stopwatch since_launch;
  const RankPlace place = RankPlace::from_environment();
  if (place.rank > 0) {
    log::set_terminal_level(log::Level::warning);
  }
  Experiment experiment(source, "train", place);
  experiment.check_trainable();
  if (!experiment.settings().run) {
    throw experiment.config().root().error("model",
                                           "training needs a prefix for its checkpoints, such as runs/first/epoch");
  }
  experiment.settings().run->require_no_other_run();
  const Path folder = experiment.settings().run->path();
  const std::unique_ptr<RunLock> lock = place.rank == 0 ? std::make_unique<RunLock>(folder) : nullptr;
  const Ranks ranks(place, experiment.model().device().get());
  ranks.barrier();
  log::copy_to_file(folder / (place.rank == 0 ? "train.log" : fmt::format("train.rank-{}.log", place.rank)));
  catch_stop_signals();
  Trainer(experiment, ranks, since_launch, profile).run();
}

}  // namespace rtrain
