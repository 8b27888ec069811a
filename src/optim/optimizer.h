#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/value.h"
#include "graph/network.h"
#include "optim/update_rules.h"

namespace rtrain {

// The top-level option `optimizer`.
struct OptimizerSettings {
  // An entry of `param_groups`.
  struct Group {
    // Shell patterns over parameter names.
    std::vector<std::string> patterns;
    double rate_factor = 1;
    std::optional<double> weight_decay;
    std::string where;
  };

  // Nothing if the config has no optimizer.
  static std::optional<OptimizerSettings> read(const Options& root);

  std::shared_ptr<const UpdateRule> rule;
  // If unset, the rule's default applies to every parameter, biases included.
  std::optional<double> weight_decay;
  // weight_decay_modules_blacklist, and its place in the config.
  std::vector<std::string> classes_without_decay;
  std::string where_classes;
  std::vector<Group> groups;
};

// An update rule over the trained parameters, in groups with a rate and a weight decay of their own.
class Optimizer {
 public:
  Optimizer(const OptimizerSettings& settings, std::vector<NamedParameter> parameters);

  // A parameter whose gradient is undefined is left alone. See Update for `divisor` and `skip`. It also renews the
  // parameters' 16-bit copies, and moves the averages of `moving_average`, if there are any.
  void update(const std::vector<at::Tensor>& gradients, double rate, const at::Tensor& divisor, const at::Tensor& skip,
              const ops::Followers& moving_average = {});

  // The entries `optimizer` and `param_names` of an optimizer file, and back. Parameters are matched by name.
  // The functions are for ranks that each hold a part, and take a parameter's index: `complete` gives its state, from
  // wherever that is, and `holds` whether it belongs here.
  Value::Dict save(double rate,
                   const std::function<ParameterState(size_t, const ParameterState& own)>& complete = {}) const;
  void load(const Value& file, const std::function<bool(size_t)>& holds = {});

 private:
  struct Group {
    double rate_factor;
    double weight_decay;
    std::vector<size_t> members;
  };

  std::shared_ptr<const UpdateRule> rule_;
  std::vector<NamedParameter> parameters_;
  std::vector<ParameterState> states_;
  std::vector<Group> groups_;
};

}  // namespace rtrain
