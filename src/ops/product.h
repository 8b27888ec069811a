#pragma once

#include <ATen/core/Tensor.h>

// Matrix products for the fast paths, by whichever code is quickest on this machine. They are not differentiable.
// Factors have one type and may be transposed views; results are contiguous.
namespace rtrain::ops {

// A hint that half or more of one factor is zeros. Terms with such a zero may be skipped, even if they would be nan.
enum class Sparse { neither, left, right };

// a * b + bias
at::Tensor product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias = {},
                   Sparse sparse = Sparse::neither);

// result = a * b, where the result may be float32 although the factors have 16 bits. On a GPU its rows may have gaps.
void write_product(const at::Tensor& result, const at::Tensor& a, const at::Tensor& b);

// sum += a * b, likewise.
void add_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b);

// For bfloat16, LibTorch keeps generated code for its last 1024 shapes, which takes most of a gigabyte and helps little
// when each batch has other sizes. Call this before the first product.
void limit_product_caches();

}  // namespace rtrain::ops
