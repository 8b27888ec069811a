#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "base/value.h"
#include "graph/network.h"
#include "optim/update_rules.h"
#include "runtime/settings.h"

namespace rtrain {

// An update rule over the trained parameters, in groups with a rate and a weight decay of their own.
class Optimizer {
 public:
  Optimizer(const OptimizerSettings& settings, std::vector<NamedParameter> parameters);

  // A parameter whose gradient is undefined is left alone. See Update for the last two.
  void update(const std::vector<at::Tensor>& gradients, double rate, const at::Tensor& divisor, const at::Tensor& skip);

  // The entries `optimizer` and `param_names` of an optimizer file, and back. Parameters are matched by name.
  Value::Dict save(double rate) const;
  void load(const Value& file);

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
