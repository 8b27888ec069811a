#pragma once

#include <cstdint>
#include <span>

namespace rtrain::kernels {

double sum_of_squares(std::span<const std::span<const float>> arrays);

struct AdamParameter {
  int64_t size;
  float* values;
  const float* gradient;
  float* first_moment;
  float* second_moment;
  // Counting this update.
  double step;
};

struct AdamRule {
  double rate, beta1, beta2, eps;
  // The gradient that Adam sees is gradient_factor * gradient + penalty * value.
  double gradient_factor, penalty;
  // What the value is multiplied by before it moves.
  double shrinkage;
};

void adam_update(std::span<const AdamParameter> parameters, const AdamRule& rule);

}  // namespace rtrain::kernels
