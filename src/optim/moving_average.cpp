#include "optim/moving_average.h"

#include <ATen/TensorOperators.h>

#include <algorithm>

namespace rtrain {

std::optional<double> MovingAverage::read_decay(const Options& root) {
  return root.find("moving_average_decay") ? std::optional(root.between("moving_average_decay", 0, 1)) : std::nullopt;
}

MovingAverage::MovingAverage(std::vector<at::Tensor> weights, double decay)
    : weights_(std::move(weights)), decay_(decay) {
  averages_.reserve(weights_.size());
  for (const at::Tensor& weight : weights_) {
    averages_.push_back(weight.detach().clone());
  }
}

void MovingAverage::update(int64_t step, const at::Tensor& skip) {
  // Early on the average forgets faster, so that the start values leave no trace.
  const at::Tensor share = (1 - skip) * (1 - std::min(decay_, double(step + 1) / double(step + 10)));
  for (size_t i = 0; i < averages_.size(); ++i) {
    averages_[i].lerp_(weights_[i], share);
  }
}

void MovingAverage::swap_with_weights() {
  for (size_t i = 0; i < averages_.size(); ++i) {
    const at::Tensor current = weights_[i].data();
    weights_[i].set_data(averages_[i]);
    averages_[i] = current;
  }
}

}  // namespace rtrain
