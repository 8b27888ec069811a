#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "config/options.h"
#include "graph/context.h"
#include "ops/dropout.h"

namespace rtrain {

// The identity outside training.
struct Dropout {
  double rate = 0;
  // One mask over the features for all frames of the batch, in place of a draw for each element.
  bool broadcast = false;

  // Takes the context's next key if it drops anything.
  ops::Dropout in(Context& context) const {
    if (!context.training || rate == 0) {
      return {};
    }
    const auto [key, offset] = context.next_dropout_key();
    return {rate, broadcast, key, offset};
  }
  at::Tensor operator()(const at::Tensor& x, Context& context) const { return ops::dropout(x, in(context)); }
};

// A number from 0 to below 1; required if there is no fallback.
double read_dropout_rate(const Options& options, std::string_view key, std::optional<double> fallback = std::nullopt);

// `base + scale * dropout(y)`. A block that is given one adds its own result y in the same pass as its last bias.
struct Residual {
  at::Tensor base;
  Dropout dropout{};
  double scale = 1;
  ops::NextNorm* next_norm = nullptr;

  ops::Residual in(Context& context) const { return {base, dropout.in(context), scale, next_norm}; }
};

}  // namespace rtrain
