#pragma once

#include <cstdint>
#include <vector>

#include "config/options.h"
#include "runlog/history.h"

namespace rtrain {

// Sets each epoch's learning rate from the scores of the epochs before it.
class LearningRateControl {
 public:
  explicit LearningRateControl(const Options& root);

  double rate_of(int64_t epoch, const History& history, const Ranking& ranking) const;

 private:
  enum class Kind { constant, relative, absolute, multi_epoch };
  enum class Verdict { keep, decay, grow };

  Verdict judge(int64_t epoch, const History& history, const Ranking& ranking) const;
  bool has_settled(int64_t epoch, const History& history) const;
  // Of the score from the epoch before this one to this one; relative unless the control is absolute.
  std::optional<double> change_in(int64_t epoch, const History& history, const Ranking& ranking) const;

  Kind kind_ = Kind::constant;
  double initial_;
  std::vector<double> listed_;
  double decay_, growth_, minimum_;
  double relative_threshold_, grow_threshold_, absolute_threshold_;
  bool divide_by_old_, relative_to_rate_;
  int64_t window_, update_interval_, epochs_per_rate_;
};

}  // namespace rtrain
