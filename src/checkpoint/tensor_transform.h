#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "base/array.h"
#include "config/options.h"

namespace rtrain {

// How to make one tensor from those in a file: take one by name, or split or join the results of other transforms, and
// then transpose. docs/reference/checkpoints.md has the config's form.
struct TensorTransform {
  enum class Kind { take, zeros, split, join };

  static TensorTransform take(std::string name) { return {.name = std::move(name)}; }
  static TensorTransform read(const Setting& setting);

  // The tensors that it takes. A name may come more than once.
  std::vector<std::string> names() const;
  TensorTransform renamed(const std::function<std::string(const std::string&)>& rename) const;

  // `tensor_named` gives tensors on `device`. On the meta device this finds the shape without reading anything.
  // The result is a view where that is possible. Shapes that do not fit are an InputError.
  at::Tensor apply(const std::function<at::Tensor(const std::string&)>& tensor_named, at::Device device) const;

  Kind kind = Kind::take;
  std::string name{};
  Shape zeros_shape{};
  // One for a split, and any number for a join.
  std::vector<TensorTransform> inputs{};
  // Of a split or join. A negative one counts from the end.
  int64_t axis = 0;
  // The fused tensor has this many groups, such as heads, and each group has its share of every part in turn.
  int64_t groups = 1;
  // A split makes `num_parts` equal parts, unless it has `part_sizes`, and takes the one numbered `part`.
  int64_t num_parts = 1;
  Shape part_sizes{};
  int64_t part = 0;
  // Axis i of the result is axis axis_order[i] before transposing. Empty for no change.
  Shape axis_order{};
  // Makes a vector of the result.
  bool flattens = false;
};

}  // namespace rtrain
