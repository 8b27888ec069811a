#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/mask.h"
#include "kernels/matrix.h"

// Single passes that mask, sum or move rows and columns.
namespace rtrain::kernels {

// y = stream + mask * x. The stream may be null, and y may be x.
void apply_mask(Matrix x, const Mask& mask, Matrix stream, Matrix y);

// The sums over the rows of mask * x, which is also written to y unless that is null.
std::vector<float> sum_masked_rows(Matrix x, const Mask& mask, Matrix y);

// The columns that a mask shared by rows does not drop.
std::vector<int64_t> kept_columns(const Mask& mask, int64_t columns);

// y[:, i] = x[:, columns[i]], or 0 where that index is negative. Both have the same type; likewise for rows.
void select_columns(Matrix x, std::span<const int64_t> columns, Matrix y);
void select_rows(Matrix x, std::span<const int64_t> rows, Matrix y);

// Row r of y becomes the sum of the rows i of x with rows[i] == r.
void sum_into_rows(Matrix x, std::span<const int64_t> rows, Matrix y);

}  // namespace rtrain::kernels
