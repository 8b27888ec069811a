#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "config/options.h"
#include "ops/optimizer_kernels.h"

namespace rtrain {

// An exponential moving average of the weights.
class MovingAverage {
 public:
  // The top-level option moving_average_decay.
  static std::optional<double> read_decay(const Options& root);

  // Starts at the weights' present values.
  MovingAverage(std::vector<at::Tensor> weights, double decay);

  // What the update of this step has to move, in the order of the weights.
  ops::Followers at_step(int64_t step) const;
  // Puts the averages in place of the weights; a second call undoes that.
  void swap_with_weights();
  const std::vector<at::Tensor>& averages() const { return averages_; }

 private:
  std::vector<at::Tensor> weights_, averages_;
  double decay_;
};

}  // namespace rtrain
