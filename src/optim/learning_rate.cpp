#include "optim/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

namespace rtrain {
namespace {

constexpr double kNoLimit = std::numeric_limits<double>::infinity();

double factor(const Options& root, const std::string& key, double fallback) {
  const std::string other = "newbob_" + key;
  if (root.find(key) && root.find(other)) {
    throw root.error(other, "this is another name for {}; give only one of them", key);
  }
  return root.between(key, 0, kNoLimit, root.between(other, 0, kNoLimit, fallback));
}

Formula read_step_formula(const Options& root, std::string_view key) {
  const std::optional<Setting> setting = root.find(key);
  return setting ? setting->formula({"epoch", "epoch_continuous", "num_epochs", "global_train_step", "learning_rate"})
                 : nullptr;
}

Variables variables_at(const StepSchedule::Point& point) {
  return {{"epoch", point.epoch},
          {"epoch_continuous", double(point.epoch - 1) + point.progress},
          {"num_epochs", point.num_epochs},
          {"global_train_step", point.step},
          {"learning_rate", point.epoch_rate}};
}

}  // namespace

LearningRateControl::LearningRateControl(const Options& root)
    : initial_(root.between("learning_rate", 0, kNoLimit, 1.0)),
      listed_(root.maybe<std::vector<double>>("learning_rates").value_or(std::vector<double>{})),
      decay_(factor(root, "learning_rate_decay", 0.5)),
      growth_(factor(root, "learning_rate_growth", 1.0)),
      minimum_(root.get("min_learning_rate", 0.0)),
      relative_threshold_(root.get("newbob_relative_error_threshold", -0.01)),
      grow_threshold_(root.get("newbob_relative_error_grow_threshold", relative_threshold_)),
      absolute_threshold_(root.get("newbob_error_threshold", -0.01)),
      divide_by_old_(root.get("newbob_relative_error_div_by_old", false)),
      relative_to_rate_(root.get("learning_rate_control_relative_error_relative_lr", false)),
      window_(root.at_least("newbob_multi_num_epochs", 1, 5)),
      update_interval_(root.at_least("newbob_multi_update_interval", 1, window_)),
      epochs_per_rate_(root.at_least("learning_rate_control_min_num_epochs_per_new_lr", 0, 0)) {
  name_ = root.choice("learning_rate_control",
                      {"constant", "newbob", "newbob_rel", "newbob_relative", "newbob_abs", "newbob_multi_epoch"},
                      "constant");
  kind_ = name_ == "constant"             ? Kind::constant
          : name_ == "newbob_abs"         ? Kind::absolute
          : name_ == "newbob_multi_epoch" ? Kind::multi_epoch
                                          : Kind::relative;
}

std::vector<std::string_view> LearningRateControl::unused_keys() const {
  std::vector<std::string_view> keys;
  const auto add_if = [&](bool unused, std::initializer_list<std::string_view> more) {
    if (unused) {
      keys.insert(keys.end(), more);
    }
  };
  add_if(kind_ == Kind::constant,
         {"learning_rate_decay", "newbob_learning_rate_decay", "learning_rate_growth", "newbob_learning_rate_growth",
          "min_learning_rate", "learning_rate_control_min_num_epochs_per_new_lr"});
  add_if(kind_ == Kind::constant || kind_ == Kind::absolute,
         {"newbob_relative_error_threshold", "newbob_relative_error_div_by_old",
          "learning_rate_control_relative_error_relative_lr"});
  add_if(kind_ != Kind::absolute, {"newbob_error_threshold"});
  add_if(kind_ != Kind::multi_epoch,
         {"newbob_multi_num_epochs", "newbob_multi_update_interval", "newbob_relative_error_grow_threshold"});
  return keys;
}

bool LearningRateControl::uses_initial_rate() const {
  return listed_.empty() || (relative_to_rate_ && (kind_ == Kind::relative || kind_ == Kind::multi_epoch));
}

double LearningRateControl::rate_of(int64_t epoch, const History& history, const Ranking& ranking) const {
  int64_t known = epoch;
  while (known > 1 && known > std::ssize(listed_) && !history.contains(known)) {
    --known;
  }
  double rate = history.contains(known) ? history.at(known).learning_rate
                : listed_.empty()       ? initial_
                                        : listed_[known - 1];
  while (known++ < epoch) {
    const Verdict verdict = judge(known, history, ranking);
    rate = verdict == Verdict::decay  ? std::max(rate * decay_, minimum_)
           : verdict == Verdict::grow ? rate * growth_
                                      : rate;
  }
  return rate;
}

LearningRateControl::Verdict LearningRateControl::judge(int64_t epoch, const History& history,
                                                        const Ranking& ranking) const {
  const bool averages = kind_ == Kind::multi_epoch;
  if (kind_ == Kind::constant || !may_change_rate(epoch, history) ||
      (averages && (epoch - 1) % update_interval_ != 0)) {
    return Verdict::keep;
  }
  double sum = 0;
  double count = 0;
  for (int64_t past = epoch - 1; past >= epoch - (averages ? window_ : 1) && past > 1; --past) {
    if (const std::optional<double> change = change_in(past, history, ranking)) {
      sum += *change;
      ++count;
    }
  }
  if (count == 0) {
    return Verdict::keep;
  }
  if (sum / count > (kind_ == Kind::absolute ? absolute_threshold_ : relative_threshold_)) {
    return Verdict::decay;
  }
  return !averages || sum / count < grow_threshold_ ? Verdict::grow : Verdict::keep;
}

bool LearningRateControl::may_change_rate(int64_t epoch, const History& history) const {
  for (int64_t past = epoch - 1; epochs_per_rate_ > 1 && past >= epoch - epochs_per_rate_; --past) {
    if (!history.contains(past) || history.at(past).learning_rate != history.at(epoch - 1).learning_rate) {
      return false;
    }
  }
  return true;
}

std::optional<double> LearningRateControl::change_in(int64_t epoch, const History& history,
                                                     const Ranking& ranking) const {
  if (!history.contains(epoch) || !history.contains(epoch - 1)) {
    return std::nullopt;
  }
  const EpochRecord& record = history.at(epoch);
  const std::string name = ranking.main_score(record.scores);
  const std::optional<double> now = ranking.badness(record.scores, name);
  const std::optional<double> before = ranking.badness(history.at(epoch - 1).scores, name);
  if (!now || !before) {
    return std::nullopt;
  }
  if (kind_ == Kind::absolute || *now == *before) {
    return *now - *before;
  }
  const double change = (*now - *before) / std::abs(divide_by_old_ ? *before : *now);
  return relative_to_rate_ ? change * initial_ / record.learning_rate : change;
}

StepSchedule::StepSchedule(const Options& root)
    : rate_(read_step_formula(root, "dynamic_learning_rate")),
      accumulation_(read_step_formula(root, "accum_grad_multiple_step")),
      where_rate_(root.where("dynamic_learning_rate")) {}

double StepSchedule::rate_at(const Point& point) const {
  const double rate = rate_ ? rate_(variables_at(point)) : point.epoch_rate;
  if (!(rate >= 0 && std::isfinite(rate))) {
    throw InputError("{}: gives {} in step {}", where_rate_, rate, point.step);
  }
  return rate;
}

double StepSchedule::accumulation_at(const Point& point) const {
  return accumulation_ ? accumulation_(variables_at(point)) : 1;
}

bool StepSchedule::ignores_epoch_rate(int64_t num_epochs) const {
  if (!rate_) {
    return false;
  }
  try {
    for (const int64_t epoch : {int64_t{1}, (num_epochs + 1) / 2, num_epochs}) {
      for (int64_t step = 1; step < 100'000'000; step *= 3) {
        const auto rate_with = [&](double rate) { return rate_(variables_at({epoch, 0.5, num_epochs, step, rate})); };
        if (rate_with(1e-12) != rate_with(1e-3) || rate_with(1e-3) != rate_with(1e3)) {
          return false;
        }
      }
    }
  } catch (const InputError&) {
    return false;  // The run may never reach such a point.
  }
  return true;
}

}  // namespace rtrain
