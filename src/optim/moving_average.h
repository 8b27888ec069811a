#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "config/options.h"

namespace rtrain {

// An exponential moving average of the weights.
class MovingAverage {
 public:
  // The top-level option moving_average_decay.
  static std::optional<double> read_decay(const Options& root);

  // Starts at the weights' present values.
  MovingAverage(std::vector<at::Tensor> weights, double decay);

  // Call after each update. Nothing changes if `skip`, a scalar on the device, is 1.
  void update(int64_t step, const at::Tensor& skip);
  // Puts the averages in place of the weights; a second call undoes that.
  void swap_with_weights();
  const std::vector<at::Tensor>& averages() const { return averages_; }

 private:
  std::vector<at::Tensor> weights_, averages_;
  double decay_;
};

}  // namespace rtrain
