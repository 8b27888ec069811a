#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"
#include "runlog/history.h"

namespace rtrain {

// Sets each epoch's learning rate from the scores of the epochs before it.
class LearningRateControl {
 public:
  explicit LearningRateControl(const Options& root);

  double rate_of(int64_t epoch, const History& history, const Ranking& ranking) const;

  // The value of learning_rate_control, and the keys that only other controls look at.
  const std::string& name() const { return name_; }
  std::vector<std::string_view> unused_keys() const;
  bool uses_initial_rate() const;
  int64_t listed_epochs() const { return std::ssize(listed_); }
  bool grows() const { return growth_ != 1; }

 private:
  enum class Kind { constant, relative, absolute, multi_epoch };
  enum class Verdict { keep, decay, grow };

  Verdict judge(int64_t epoch, const History& history, const Ranking& ranking) const;
  // Whether the rate has been the same for learning_rate_control_min_num_epochs_per_new_lr epochs.
  bool may_change_rate(int64_t epoch, const History& history) const;
  // Of the score from the epoch before this one to this one; relative unless the control is absolute.
  std::optional<double> change_in(int64_t epoch, const History& history, const Ranking& ranking) const;

  std::string name_;
  Kind kind_ = Kind::constant;
  double initial_;
  std::vector<double> listed_;
  double decay_, growth_, minimum_;
  double relative_threshold_, grow_threshold_, absolute_threshold_;
  bool divide_by_old_, relative_to_rate_;
  int64_t window_, update_interval_, epochs_per_rate_;
};

// The options that are formulas over the progress of training: dynamic_learning_rate and accum_grad_multiple_step.
class StepSchedule {
 public:
  struct Point {
    int64_t epoch;
    // The share of the epoch that is done, from 0 to 1.
    double progress;
    int64_t num_epochs;
    int64_t step;
    double epoch_rate;
  };

  explicit StepSchedule(const Options& root);

  // A rate that is negative or not finite is an InputError.
  double rate_at(const Point& point) const;
  // Over how many steps the gradients are added up for one update.
  double accumulation_at(const Point& point) const;
  // Whether the steps' rates are the same whatever the epoch's is. It tries points all over a run.
  bool ignores_epoch_rate(int64_t num_epochs) const;

 private:
  // Empty if the config has none.
  Formula rate_, accumulation_;
  std::string where_rate_;
};

}  // namespace rtrain
