#include "optim/moving_average.h"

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

ops::Followers MovingAverage::at_step(int64_t step) const {
  // Early on the average forgets faster, so that the start values leave no trace.
  return {averages_, 1 - std::min(decay_, double(step + 1) / double(step + 10))};
}

void MovingAverage::swap_with_weights() {
  for (size_t i = 0; i < averages_.size(); ++i) {
    const at::Tensor current = weights_[i].data();
    weights_[i].set_data(averages_[i]);
    averages_[i] = current;
  }
}

}  // namespace rtrain
