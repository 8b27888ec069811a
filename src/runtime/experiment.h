#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/weights.h"
#include "cli/commands.h"
#include "config/config.h"
#include "data/catalog.h"
#include "runtime/model.h"
#include "runtime/settings.h"

namespace rtrain {

// Everything that a config describes, built and checked. Datasets are opened only as far as they are needed.
class Experiment {
 public:
  // Data keys are those of `dataset`, and of the others if the network names more. "" stands for the first there is.
  Experiment(const ConfigSource& source, const std::string& dataset, const RankPlace& place = {});
  Experiment(const Experiment&) = delete;
  Experiment& operator=(const Experiment&) = delete;

  const Path& config_file() const { return config_file_; }
  const Config& config() const { return config_; }
  Catalog& catalog() { return catalog_; }
  const Settings& settings() const { return settings_; }
  const Schema& schema() const { return schema_; }
  Model& model() { return *model_; }
  const Model& model() const { return *model_; }
  const Network& network() const { return model_->network(); }

  // The losses, and the searches of the metrics.
  Plan evaluation_plan() const;
  // The nodes that `outputs` names.
  std::vector<std::string> output_nodes() const;
  // Refuses a dataset that cannot feed the plan.
  void require_keys(const Plan& plan, const Schema& schema, const std::string& dataset) const;

  // Refuses a config that lacks something for training, or whose datasets do not fit the network.
  void check_trainable();

  // Those that a checkpoint holds: all but the nodes that only a search uses.
  std::vector<NamedParameter> model_parameters() const;
  // Those, and the ones that the plan needs besides.
  std::vector<NamedParameter> parameters_for(const Plan& plan) const;
  // Allocates the parameters and loads them, for a command that does not train. Gives the checkpoint's epoch.
  int64_t load_for_inference(const CheckpointChoice& choice, const Plan& plan);
  // The same for training, from a checkpoint if there is one. Gives the parameters to train and save.
  std::vector<NamedParameter> load_for_training(const Checkpoint* checkpoint, bool first_epoch);

 private:
  void build_model(const Device& device);
  void check_outputs_and_metrics() const;

  Path config_file_;
  Config config_;
  Catalog catalog_;
  std::string lead_;
  Settings settings_;
  Schema schema_;
  std::unique_ptr<Model> model_;
};

}  // namespace rtrain
