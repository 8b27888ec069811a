#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

#include "formats/lazy_value.h"

// The element types of weight files, which are more than an Array has.
namespace rtrain {

struct TensorType {
  // As PyTorch spells it.
  std::string_view name;
  // Empty for PyTorch's newer types, whose tensors name a dtype and lie in untyped bytes.
  std::string_view torch_storage;
  std::string_view safetensors_name;
  // Of an element in the file, in bytes.
  int64_t width;
  // What the elements are read as. A complex one becomes a pair, and a float of 8 bits a bfloat16 of the same value.
  DType dtype;

  // The type with this name in that column, or null.
  static const TensorType* find(std::string_view TensorType::* column, std::string_view name);
  static const TensorType* of(DType dtype) { return find(&TensorType::name, name_of(dtype)); }
};

constexpr std::string_view kUntypedStorage = "torch.storage.UntypedStorage";

// PyTorch can leave the stored numbers as they are, and only note that a tensor is their negative or conjugate.
struct SignFlips {
  bool negated = false;
  bool conjugated = false;

  auto operator<=>(const SignFlips&) const = default;
};

// `fill` writes the stored elements, without gaps, into the bytes that it is given.
LazyTensor stored_tensor(const TensorType& type, const Shape& shape, std::function<void(std::span<std::byte>)> fill,
                         SignFlips flips = {});

}  // namespace rtrain
