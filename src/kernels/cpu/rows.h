#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/rows.h"

// Single passes that mask, sum or move rows and columns.
namespace rtrain::kernels {

void run(const ResidualTask& task);
void run(const MaskedSumsTask& task);
void run(const LabelSumsTask& task);

// The columns that a mask shared by rows does not drop.
std::vector<int64_t> kept_columns(const Mask& mask, int64_t columns);

// y[:, i] = x[:, columns[i]], or 0 where that index is negative. Both have the same type; likewise for rows.
void select_columns(Matrix x, std::span<const int64_t> columns, Matrix y);
void select_rows(Matrix x, std::span<const int64_t> rows, Matrix y);

}  // namespace rtrain::kernels
