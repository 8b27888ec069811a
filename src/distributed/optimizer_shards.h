#pragma once

#include <map>
#include <string>
#include <vector>

#include "distributed/ranks.h"

namespace rtrain {

// Deals the parameters out to the ranks, as in the first stage of ZeRO (Rajbhandari et al., 2020). Only a parameter's
// owner keeps its optimizer state and updates it. Lists have an entry for each parameter.
class OptimizerShards {
 public:
  OptimizerShards(const Ranks& ranks, std::vector<at::Tensor> weights);

  bool owns(size_t parameter) const { return owners_[parameter] == ranks_.rank(); }
  // The gradients of other ranks' parameters become undefined.
  std::vector<at::Tensor> own_part(std::vector<at::Tensor> gradients) const;
  // Gives every rank the owners' weights.
  void share_weights() const;

  // float32 tensors by name, each a scalar or of the parameter's shape.
  using State = std::map<std::string, at::Tensor>;
  // All ranks call it with what they hold. The first gets the owner's state, and the others nothing.
  State collect_state(size_t parameter, const State& own) const;

 private:
  std::string text_of_owner(size_t parameter, const std::string& own) const;

  const Ranks& ranks_;
  std::vector<at::Tensor> weights_;
  std::vector<int64_t> owners_;
};

}  // namespace rtrain
