#pragma once

#include <cstdint>

#include "kernels/cpu/wide_vectors.h"
#include "kernels/mask.h"

namespace rtrain::kernels {

// The factors of one row of a mask.
class RowMask {
 public:
  RowMask(const Mask& mask, int64_t row) : threshold_(mask.threshold), scale_(mask.scale), draws_(mask, row) {}

  // The factors of a vector of columns from `column` on.
  template <typename Lanes = Whole, typename V = typename Lanes::Vector>
  RTRAIN_INLINE V at(int64_t column, Lanes lanes = {}) const {
    const V kept = splat<V>(scale_);
    return threshold_ == 0 ? kept : if_less(draws_.at(count_from(column, lanes)), threshold_, V{}, kept);
  }

 private:
  int32_t threshold_;
  float scale_;
  RowDraws draws_;
};

}  // namespace rtrain::kernels
