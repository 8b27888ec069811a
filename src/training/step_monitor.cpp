#include "training/step_monitor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"

namespace rtrain {
namespace {

constexpr const char* kGradientNorm = "grad_norm:p2";

}  // namespace

std::string describe_scores(const Scores& scores) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : scores) {
    parts.push_back(fmt::format("{} {:.4g}", name, value));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

void StepMonitor::flush() {
  const std::optional<PendingStep> pending = std::exchange(pending_, std::nullopt);
  if (!pending) {
    return;
  }
  const Step& step = pending->step;
  StepOutcome outcome;
  if (const std::optional<Failure> failure = attempt([&] { outcome = pending->outcome(); })) {
    reporter_.fail(*failure, training_activity(), step.batch, step.pass);
  }
  Scores losses =
      experiment_.scoring.mean_losses(experiment_.network().losses(), outcome.sums, outcome.counts, outcome.too_short);
  const bool logs_norm = settings_.log_grad_norm && step.updates;
  if (logs_norm) {
    losses[kGradientNorm] = outcome.gradient_norm;
  }
  Value line = Value::Dict{{"event", "step"},
                           {"epoch", step.pass.epoch},
                           {"step", step.pass.step},
                           {"learning_rate", step.rate},
                           {"losses", Value::dict_of(losses)},
                           {"grad_norm", outcome.gradient_norm},
                           {"updated", step.updates},
                           {"num_seqs", pending->sequences},
                           {"frames", pending->frames},
                           {"seconds", pending->seconds}};
  if (pending->audio_seconds > 0) {
    line.set("audio_seconds", pending->audio_seconds);
  }
  reporter_.note_step(line);
  if (outcome.failed) {
    fail_not_finite(step, outcome);
  }
  journal_.add_step(line);
  if (settings_.log_steps) {
    log::info("epoch {}, step {}: {}", step.pass.epoch, step.pass.step, describe_scores(losses));
  }

  for (size_t i = 0; i < outcome.sums.size(); ++i) {
    const std::string& name = experiment_.network().losses()[i].name;
    add_to_totals(name, outcome.sums[i], outcome.counts[i]);
    position_.too_short[name] += outcome.too_short[i];
  }
  // With loss scaling, an overflow now and then only means a skipped update.
  if (logs_norm && (std::isfinite(outcome.gradient_norm) || experiment_.device.compute_type != at::kHalf)) {
    add_to_totals(kGradientNorm, outcome.gradient_norm, 1);
  }
  ++position_.steps_in_epoch;
  position_.frames += pending->frames;
  position_.audio_seconds += pending->audio_seconds;
}

void StepMonitor::add_to_totals(const std::string& name, double sum, double count) {
  position_.totals[name].first += sum;
  position_.totals[name].second += count;
}

// All ranks get here together. Those whose batch may be the cause write a report, and one of them shows it.
void StepMonitor::fail_not_finite(const Step& step, const StepOutcome& outcome) const {
  const auto is_bad = [](double sum) { return !std::isfinite(sum); };
  const size_t loss = std::ranges::find_if(outcome.sums, is_bad) - outcome.sums.begin();
  const bool in_loss = loss < outcome.sums.size();
  const Failure failure{Failure::Kind::not_finite,
                        in_loss ? fmt::format("inf or nan in the loss '{}'", experiment_.network().losses()[loss].name)
                                : "inf or nan in the gradients"};
  const bool own_is_bad = std::ranges::any_of(outcome.own_sums, is_bad);
  const bool suspected = (!ranks_.any(own_is_bad) || own_is_bad) && step.batch.size() > 0;
  std::vector<double> claims(ranks_.size());
  CrashReport report;
  if (suspected) {
    report = reporter_.write(failure, training_activity(), step.batch, step.pass);
    claims[ranks_.rank()] = report.has_culprits ? 2 : 1;
  }
  claims = ranks_.all_reduce(claims);
  if (std::ranges::max_element(claims) - claims.begin() == ranks_.rank() && claim_failure()) {
    log::write(log::Level::error, report.summary);
  }
  ranks_.barrier();
  throw Exit{1};
}

Scores StepMonitor::epoch_losses() const {
  std::vector<double> sums, counts, too_short;
  for (const LossInfo& loss : experiment_.network().losses()) {
    const auto found = position_.totals.find(loss.name);
    sums.push_back(found == position_.totals.end() ? 0 : found->second.first);
    counts.push_back(found == position_.totals.end() ? 0 : found->second.second);
    too_short.push_back(position_.too_short.contains(loss.name) ? position_.too_short.at(loss.name) : 0);
  }
  Scores losses = experiment_.scoring.mean_losses(experiment_.network().losses(), sums, counts, too_short);
  if (const auto norm = position_.totals.find(kGradientNorm); norm != position_.totals.end()) {
    losses[kGradientNorm] = norm->second.first / norm->second.second;
  }
  return losses;
}

}  // namespace rtrain
