#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/value.h"
#include "config/options.h"
#include "ops/optimizer_kernels.h"

namespace rtrain {

// What an optimizer remembers of one parameter, under the names that torch.optim gives it. Empty before its first
// update.
using ParameterState = std::map<std::string, at::Tensor>;

// Parameters that are updated alike. `divisor` and `skip` are float32 scalars on the device: the gradients are to be
// divided by the first, and nothing may change if the second is 1.
struct Update {
  std::vector<at::Tensor> parameters, gradients;
  std::vector<ParameterState*> states;
  // Whether each parameter is a matrix or filter inside the network, not a vector or an embedding.
  std::vector<bool> hidden;
  double rate = 0;
  double weight_decay = 0;
  at::Tensor divisor, skip;
  ops::Followers followers = {};
};

class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  virtual void apply(const Update& update) const = 0;
  // Whether `apply` also brings the update's followers up to date, in the same pass.
  virtual bool updates_followers() const { return false; }
  // Whether a stored state is one that this rule can go on from.
  virtual bool continues(const ParameterState& state) const = 0;
  // For `param_groups` in the optimizer file.
  virtual Value::Dict options() const = 0;
  virtual double default_weight_decay() const { return 0; }
};

class Registry;

// Its names are in lower case, and a config may capitalise them in any way.
struct OptimizerClass {
  static constexpr std::string_view kName = "optimizer";
  using Maker = std::function<std::shared_ptr<const UpdateRule>(const Options& options)>;
  static void add_builtin(Registry& registry);
};

// Builds the class that the options name.
std::shared_ptr<const UpdateRule> make_update_rule(const Options& options);

}  // namespace rtrain
