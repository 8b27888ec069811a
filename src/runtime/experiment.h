#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/model.h"
#include "runtime/setup.h"

namespace rtrain {

// A setup with its model, built and checked. The parameters have no values yet: see runtime/parameters.h.
class Experiment : public Setup {
 public:
  Experiment(const ConfigSource& config_source, const std::optional<std::string>& dataset, const RankPlace& place = {});

  // The data keys that the model was built for.
  const Schema& schema() const { return data_keys.known(); }
  Model& model() { return *model_; }
  const Model& model() const { return *model_; }
  const Network& network() const { return model_->network(); }

  // The losses, and the searches of the metrics.
  Plan evaluation_plan() const;
  // The nodes that `outputs` names.
  std::vector<std::string> output_nodes() const;
  // Refuses a dataset, with the schema `given`, that cannot feed the plan.
  void require_keys(const Plan& plan, const Schema& given, const std::string& dataset) const;
  // For training: refuses a learning_rate_control_error_measure that no dataset could give, and two scores of one name.
  void require_known_measure() const;

 private:
  // Gives false if the config names a data key that was not known before, and is now.
  bool try_to_build(const Device& target);
  void check_outputs_and_metrics() const;

  std::unique_ptr<Model> model_;
};

}  // namespace rtrain
