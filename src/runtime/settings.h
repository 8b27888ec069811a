#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/rng.h"
#include "checkpoint/preload.h"
#include "checkpoint/run_folder.h"
#include "config/options.h"
#include "data/batching.h"
#include "metrics/text_metrics.h"
#include "optim/learning_rate.h"
#include "runlog/history.h"

namespace rtrain {

class UpdateRule;

struct DeviceSettings {
  static DeviceSettings read(const Options& root);

  std::string name;
  // Of activations: float32, bfloat16 or float16.
  std::string precision;
  // 0 leaves it to LibTorch.
  int64_t threads = 0;
  bool tf32 = false;
  bool copy_stream = false;
  bool variable_length_attention = false;
  bool graphs = false;
  int64_t max_graphs = 0;
};

struct OptimizerSettings {
  struct Group {
    // Shell patterns over parameter names.
    std::vector<std::string> patterns;
    double rate_factor = 1;
    std::optional<double> weight_decay;
    std::string where;
  };

  std::shared_ptr<const UpdateRule> rule;
  // Nothing if the config leaves it to the rule's default, which spares no parameter.
  std::optional<double> weight_decay;
  std::vector<std::string> spared_classes;
  std::vector<Group> groups;
  std::string where_spared;
};

struct Metric {
  std::string name;
  Setting search;
  Setting target;
  std::shared_ptr<const TextMetric> measure;
};

// The top-level keys of the engine. Every command reads them all, so that a misspelt one never passes.
struct Settings {
  // `datasets` are the names of the config's datasets.
  Settings(const Options& root, const std::vector<std::string>& datasets);

  // The root of every random stream.
  Rng rng(std::string_view purpose) const { return Rng(seed).derive(purpose); }
  // From learning_rate_file if the config names one, otherwise from metrics.jsonl.
  History read_history() const;

  DeviceSettings device;
  uint64_t seed;
  int64_t loader_threads;
  bool log_steps;
  BatchingRules train_batching, evaluation_batching, forward_batching;
  bool split_training_on_oom, split_inference_on_oom;

  std::vector<std::pair<std::string, Setting>> outputs;
  std::vector<Metric> metrics;
  bool exp_losses;
  // The evaluation sets that are scored after each epoch.
  std::vector<std::string> scored_datasets;
  Ranking ranking;

  int64_t num_epochs;
  std::optional<OptimizerSettings> optimizer;
  LearningRateControl learning_rate;
  // The first is empty if the config has none.
  Formula dynamic_learning_rate, accumulation;
  double clip_value, clip_norm;
  bool log_grad_norm, stop_on_nonfinite;
  std::optional<double> average_decay;
  // With several ranks: average the parameters every so many steps, in place of summing gradients.
  std::optional<int64_t> parameter_sync_steps;
  int64_t bucket_bytes = 0;

  std::optional<RunFolder> run;
  std::optional<Path> learning_rate_file, import_model;
  // In the order in which they win.
  std::vector<Preload> preloads;
  int64_t save_interval, save_interval_steps;
  double save_interval_minutes;
  std::optional<double> time_limit_minutes;
  std::optional<Cleanup> cleanup;
  bool use_tensorboard;
};

}  // namespace rtrain
