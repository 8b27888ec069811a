#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/packed_weights.h"

namespace rtrain::ops {

// A constant matrix [in, out], held as kernels::PackedWeights describes.
class PackedMatrix {
 public:
  // `matrix` may have any type, strides and device.
  PackedMatrix(const at::Tensor& matrix, kernels::WeightsType type, at::Device device);

  int64_t in_size() const { return weights_.depth; }
  int64_t out_size() const { return weights_.columns; }
  kernels::WeightsType type() const { return weights_.type; }

  // An ordinary tensor [in, out] with the same values: bfloat16 for that type, and float32 otherwise.
  at::Tensor unpacked() const;
  // Row i is column labels[i], as float32. The labels are contiguous int64 [count], and valid.
  at::Tensor columns(const at::Tensor& labels) const;
  // On the CPU: x * matrix + bias + residual, for x [rows, in]. Both terms may be undefined. The result has x's type.
  at::Tensor multiply(const at::Tensor& x, const at::Tensor& bias, const at::Tensor& residual) const;

 private:
  // [strips, lines, 16, rows of a line]
  at::Tensor lines_;
  at::Tensor scales_, sums_;
  // It points into those three.
  kernels::PackedWeights weights_;
};

// Whether products with a packed matrix are the quickest for such activations.
bool packing_pays(at::Device device, at::ScalarType compute_type);

}  // namespace rtrain::ops
