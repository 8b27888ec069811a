#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <utility>

#include "graph/context.h"
#include "nn/layers/dropout.h"
#include "nn/layers/norm.h"
#include "ops/norm.h"

namespace rtrain {

// The values that a stack's blocks read through norms and add their results to. A block that is told which norm comes
// after it can apply that in the pass that adds its result.
class ResidualStream {
 public:
  ResidualStream(at::Tensor values, Context& context) : values_(std::move(values)), context_(context) {}

  const at::Tensor& values() const { return values_; }

  at::Tensor normalized(const Norm& norm) const {
    return &norm == next_norm_ ? context_.within(norm, [&] { return next_->of(values_); })
                               : norm.forward(values_, context_);
  }

  // Replaces the values with their norm.
  void normalize(const Norm& norm) {
    values_ = normalized(norm);
    next_norm_ = nullptr;
    next_.reset();
  }

  // `block` takes a Residual and gives the new values. `next_norm` may be null.
  template <typename Block>
  void add(const Block& block, Dropout dropout, double scale, const Norm* next_norm) {
    std::optional<ops::NextNorm> next;
    if (next_norm != nullptr) {
      next = {next_norm->settings()};
    }
    values_ = block(Residual{values_, dropout, scale, next ? &*next : nullptr});
    next_norm_ = next_norm;
    next_ = std::move(next);
  }

 private:
  at::Tensor values_;
  Context& context_;
  const Norm* next_norm_ = nullptr;
  std::optional<ops::NextNorm> next_;
};

}  // namespace rtrain
