#include "runtime/settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "optim/update_rules.h"
#include "runlog/metrics_log.h"

namespace rtrain {
namespace {

constexpr double kNoLimit = std::numeric_limits<double>::infinity();

std::optional<double> maybe_between(const Options& options, std::string_view key, double low, double high) {
  return options.find(key) ? std::optional(options.between(key, low, high)) : std::nullopt;
}

Formula schedule(const Options& root, std::string_view key, const Formula& fallback) {
  const std::optional<Setting> setting = root.find(key);
  return setting ? setting->formula({"epoch", "epoch_continuous", "num_epochs", "global_train_step", "learning_rate"})
                 : fallback;
}

std::optional<OptimizerSettings> read_optimizer(const Options& root) {
  if (!root.find("optimizer")) {
    return std::nullopt;
  }
  const Options options = root.child("optimizer");
  OptimizerSettings optimizer{.rule = make_update_rule(options),
                              .weight_decay = maybe_between(options, "weight_decay", 0, kNoLimit),
                              .spared_classes = options.strings("weight_decay_modules_blacklist"),
                              .groups = {},
                              .where_spared = options.where("weight_decay_modules_blacklist")};
  if (const std::optional<Setting> groups = options.find("param_groups")) {
    for (const Setting& item : groups->items()) {
      const Options group = item.options();
      const std::string where = group.at("match").where();
      optimizer.groups.push_back({group.strings("match"), group.between("learning_rate_multiplier", 0, kNoLimit, 1.0),
                                  maybe_between(group, "weight_decay", 0, kNoLimit), where});
    }
  }
  return optimizer;
}

std::vector<Metric> read_metrics(const Options& entries) {
  std::vector<Metric> metrics;
  for (const std::string& name : entries.keys()) {
    const Options options = entries.child(name);
    metrics.push_back({name, options.at("from"), options.at("target"), make_text_metric(options)});
  }
  return metrics;
}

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

DeviceSettings DeviceSettings::read(const Options& root) {
  DeviceSettings device;
  device.name = root.get("device", "auto");
  const bool numbered = device.name.starts_with("cuda:") && device.name.size() > 5 && device.name.size() < 8 &&
                        device.name.find_first_not_of("0123456789", 5) == std::string::npos;
  if (!numbered) {
    device.name = root.choice("device", {"auto", "cpu", "cuda", "gpu"}, "auto");
  }
  const std::vector<std::string> types{"float32", "bfloat16", "float16"};
  const std::optional<Setting> amp = root.find("torch_amp");
  device.precision =
      amp && amp->is_map() ? amp->options().choice("dtype", types) : root.choice("torch_amp", types, "float32");
  device.threads = root.at_least("num_threads", 0, 0);
  const Options cuda = root.child_or_empty("cuda");
  device.tf32 = cuda.get("tf32", false);
  device.copy_stream = cuda.get("copy_stream", false);
  device.variable_length_attention = cuda.get("variable_length_attention", false);
  device.graphs = cuda.get("graphs", false);
  device.max_graphs = cuda.at_least("max_graphs", 1, 128);
  return device;
}

Settings::Settings(const Options& root, const std::vector<std::string>& datasets)
    : device(DeviceSettings::read(root)),
      seed(root.get("random_seed", 42)),
      loader_threads(root.at_least("loader_threads", 0, 2)),
      log_steps(root.at_least("log_verbosity", 0, 3) >= 5),
      train_batching(BatchingRules::read(root, BatchingRules::Purpose::train)),
      evaluation_batching(BatchingRules::read(root, BatchingRules::Purpose::evaluate)),
      forward_batching(BatchingRules::read(root, BatchingRules::Purpose::forward)),
      split_training_on_oom(root.get("train_auto_split_batch_on_oom", true)),
      split_inference_on_oom(root.get("forward_auto_split_batch_on_oom", true)),
      metrics(read_metrics(root.child_or_empty("metrics"))),
      exp_losses(root.get("calculate_exp_loss", false)),
      scored_datasets(read_scored_datasets(root, datasets)),
      ranking{root.get("learning_rate_control_error_measure", ""), {}},
      num_epochs(root.at_least("num_epochs", 1, 5)),
      optimizer(read_optimizer(root)),
      learning_rate(root),
      dynamic_learning_rate(schedule(root, "dynamic_learning_rate", nullptr)),
      accumulation(schedule(root, "accum_grad_multiple_step", [](const Variables&) { return 1.0; })),
      clip_value(root.between("gradient_clip", 0, kNoLimit, 0.0)),
      clip_norm(root.between("gradient_clip_global_norm", 0, kNoLimit, 0.0)),
      log_grad_norm(root.get("log_grad_norm", false)),
      stop_on_nonfinite(root.get("stop_on_nonfinite_train_score", true)),
      average_decay(maybe_between(root, "moving_average_decay", 0, 1)),
      run(root.maybe<Path>("model")),
      learning_rate_file(root.maybe<Path>("learning_rate_file")),
      import_model(root.maybe<Path>("import_model_train_epoch1")),
      preloads(read_preloads(root)),
      save_interval(root.at_least("save_interval", 1, 1)),
      save_interval_steps(root.at_least("save_interval_steps", 0, 0)),
      save_interval_minutes(root.between("save_interval_minutes", 0, kNoLimit, 10.0)),
      time_limit_minutes(maybe_between(root, "time_limit_minutes", 0, kNoLimit)),
      cleanup(Cleanup::read(root)),
      use_tensorboard(root.get("use_tensorboard", false)) {
  const Options named_outputs = root.child_or_empty("outputs");
  for (const std::string& name : named_outputs.keys()) {
    if (name == "seq_tag") {
      throw named_outputs.error(name, "every result has a seq_tag of its own; choose another name");
    }
    outputs.emplace_back(name, named_outputs.at(name));
  }
  for (const Metric& metric : metrics) {
    for (const std::string& dataset : datasets) {
      if (metric.measure->higher_is_better()) {
        ranking.higher_is_better.insert(dataset + "_" + metric.name);
      }
    }
  }
  const Options distributed = root.child_or_empty("torch_distributed");
  if (distributed.choice("reduce_type", {"grad", "param"}, "grad") == "param") {
    parameter_sync_steps = distributed.at_least("param_sync_step", 1, 1);
  } else {
    bucket_bytes = int64_t(distributed.between("bucket_cap_mb", 0, 1e6, 25.0) * (1 << 20));
  }
}

History Settings::read_history() const {
  if (learning_rate_file) {
    return read_learning_rate_file(*learning_rate_file);
  }
  return run ? read_metrics_history(run->metrics()) : History{};
}

}  // namespace rtrain
