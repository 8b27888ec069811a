#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/tiles.h"

namespace rtrain::ops {

// The memory of a kernel's sums over rows.
class ColumnSums {
 public:
  // None are wanted.
  ColumnSums() = default;
  // `sets` sums for each of `columns`, on the device of `like`. A GPU finds them in `parts` parts.
  ColumnSums(const at::Tensor& like, int64_t parts, int64_t columns, int64_t sets = 1);

  kernels::ColumnSums task() const;
  // One set with the shape and type of `parameter`; undefined if that is.
  at::Tensor gradient_of(const at::Tensor& parameter, int64_t set = 0) const;

 private:
  at::Tensor sums_;
  at::Tensor work_;
  int64_t columns_ = 0;
};

}  // namespace rtrain::ops
