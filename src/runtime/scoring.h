#pragma once

#include <span>
#include <string>
#include <vector>

#include "config/options.h"
#include "metrics/text_metrics.h"
#include "runlog/history.h"

namespace rtrain {

struct LossInfo;

// The top-level options that say which scores a model gets, and which of them count.
struct ScoreSettings {
  // `datasets` are the names of the config's datasets.
  static ScoreSettings read(const Options& root, const std::vector<std::string>& datasets);

  // The values that are reported for each loss's sum and count. A loss that counted nothing is left out.
  // `too_short` has each loss's LossValue::too_short, or is empty.
  Scores mean_losses(const std::vector<LossInfo>& losses, std::span<const double> sums, std::span<const double> counts,
                     std::span<const double> too_short = {}) const;
  // Those that the dataset can get, such as dev_loss_ce and dev_wer.
  std::vector<std::string> score_names(const std::string& dataset, const std::vector<LossInfo>& losses) const;

  std::vector<Metric> metrics;
  // The evaluation sets that are scored after each epoch.
  std::vector<std::string> datasets;
  Ranking ranking;
  // Whether each loss is also reported as its exponential, which for cross entropy is the perplexity.
  bool exp_losses = false;
  // Whether min_seq_length and max_seq_length also take sequences out of a score.
  bool filters_lengths = false;
};

}  // namespace rtrain
