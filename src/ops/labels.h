#pragma once

#include <ATen/core/Tensor.h>

namespace rtrain::ops {

class PackedMatrix;

// The labels as contiguous int64 [count]. On the CPU, one that is not below `classes` is an Error.
at::Tensor checked_labels(const at::Tensor& labels, int64_t classes);
// The same for the target of CTC or a transducer, in which the blank is an Error too. Another device asserts instead,
// and gets labels that are safe to index with, since it reports that only later.
at::Tensor labels_without_blank(const at::Tensor& labels, int64_t classes, int64_t blank);

// The rows of `weight` for int32 or int64 labels of any shape. On the CPU, a label out of range is an Error.
at::Tensor embedding(const at::Tensor& labels, const at::Tensor& weight);
// The same from a matrix [features, classes], as float32.
at::Tensor embedding(const at::Tensor& labels, const PackedMatrix& weight);

}  // namespace rtrain::ops
