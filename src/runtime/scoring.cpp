#include "runtime/scoring.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "graph/network.h"

namespace rtrain {
namespace {

std::vector<std::string> read_scored_datasets(const Options& root, std::vector<std::string> datasets) {
  std::erase(datasets, "train");
  if (!root.find("score_datasets")) {
    return datasets;
  }
  std::vector<std::string> chosen = root.strings("score_datasets");
  for (const std::string& name : chosen) {
    if (std::ranges::count(datasets, name) == 0) {
      throw root.error("score_datasets", "'{}' is not among the evaluation sets {}", name, datasets);
    }
  }
  return chosen;
}

}  // namespace

ScoreSettings ScoreSettings::read(const Options& root, const std::vector<std::string>& datasets) {
  ScoreSettings scoring{.metrics = read_metrics(root),
                        .datasets = read_scored_datasets(root, datasets),
                        .ranking = {root.get("learning_rate_control_error_measure", ""), {}},
                        .exp_losses = root.get("calculate_exp_loss", false),
                        .filters_lengths = root.get("filter_scored_seqs", false)};
  for (const Metric& metric : scoring.metrics) {
    for (const std::string& dataset : datasets) {
      if (metric.measure->higher_is_better()) {
        scoring.ranking.higher_is_better.insert(dataset + "_" + metric.name);
      }
    }
  }
  return scoring;
}

Scores ScoreSettings::mean_losses(const std::vector<LossInfo>& losses, std::span<const double> sums,
                                  std::span<const double> counts, std::span<const double> too_short) const {
  Scores means;
  for (size_t i = 0; i < sums.size(); ++i) {
    if (counts[i] > 0) {
      means[losses[i].name] = sums[i] / counts[i];
      if (exp_losses && !losses[i].as_error) {
        means[losses[i].name + ":exp"] = std::exp(sums[i] / counts[i]);
      }
    }
    if (i < too_short.size() && too_short[i] > 0) {
      means[losses[i].name + ":too_short"] = too_short[i] / counts[i];
      if (too_short[i] < counts[i]) {
        means[losses[i].name + ":long_enough"] = sums[i] / (counts[i] - too_short[i]);
      }
    }
  }
  return means;
}

std::vector<std::string> ScoreSettings::score_names(const std::string& dataset,
                                                    const std::vector<LossInfo>& losses) const {
  std::vector<std::string> names;
  for (const LossInfo& loss : losses) {
    names.push_back(fmt::format("{}_loss_{}", dataset, loss.name));
    if (exp_losses && !loss.as_error) {
      names.push_back(names.back() + ":exp");
    }
  }
  if (dataset == "train") {
    names.emplace_back("train_loss_grad_norm:p2");
    return names;
  }
  for (const Metric& metric : metrics) {
    names.push_back(fmt::format("{}_{}", dataset, metric.name));
  }
  return names;
}

}  // namespace rtrain
