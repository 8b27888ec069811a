#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace rtrain {

using Shape = std::vector<int64_t>;
using Lengths = std::vector<int64_t>;

enum class DType {
  boolean,
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  string
};

// As NumPy and PyTorch spell them: "bool", "int32", "float32" ...
std::string_view name_of(DType dtype);
DType dtype_named(std::string_view name);
int64_t size_of(DType dtype);
bool is_floating(DType dtype);
bool is_integer(DType dtype);
int64_t element_count(const Shape& shape);

template <typename T>
consteval DType dtype_of() {
  using std::is_same_v;
  using U = std::remove_const_t<T>;
  static_assert(std::is_arithmetic_v<U> || is_same_v<U, std::string>);
  return is_same_v<U, bool>       ? DType::boolean
         : is_same_v<U, uint8_t>  ? DType::uint8
         : is_same_v<U, int8_t>   ? DType::int8
         : is_same_v<U, uint16_t> ? DType::uint16
         : is_same_v<U, int16_t>  ? DType::int16
         : is_same_v<U, uint32_t> ? DType::uint32
         : is_same_v<U, int32_t>  ? DType::int32
         : is_same_v<U, int64_t>  ? DType::int64
         : is_same_v<U, float>    ? DType::float32
         : is_same_v<U, double>   ? DType::float64
                                  : DType::string;
}

// A contiguous n-dimensional array in host memory. Copies share their elements.
class Array {
 public:
  Array() = default;
  // Numbers start undefined, strings empty.
  Array(DType dtype, Shape shape);
  // Borrows the elements at `data`, which keeps them alive.
  Array(DType dtype, Shape shape, std::shared_ptr<void> data);

  // Takes over the vector; the shape defaults to its length.
  template <typename T>
  static Array of(std::vector<T> values) {
    Shape shape{std::ssize(values)};
    return of(std::move(values), std::move(shape));
  }
  template <typename T>
  static Array of(std::vector<T> values, Shape shape) {
    const auto owner = std::make_shared<std::vector<T>>(std::move(values));
    return {dtype_of<T>(), std::move(shape), std::shared_ptr<void>(owner, owner->data())};
  }

  // Joins arrays of one type and frame shape along the first axis. There must be at least one.
  static Array concatenate(std::span<const Array> parts);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return element_count(shape_); }
  // The size of the first axis, and the shape without it.
  int64_t length() const { return shape_.at(0); }
  Shape frame_shape() const { return {shape_.begin() + 1, shape_.end()}; }

  void* data() const { return data_.get(); }
  std::span<std::byte> bytes() const { return {static_cast<std::byte*>(data()), size_t(size() * size_of(dtype_))}; }

  template <typename T>
  std::span<T> values() const {
    require(dtype_of<T>());
    return {static_cast<T*>(data()), size_t(size())};
  }

  // These two share the elements.
  Array slice(int64_t begin, int64_t end) const;
  Array reshaped(Shape shape) const;

  // Converts numbers as a C++ cast does; the 16-bit floats can only be a source. Shares if the type is the same.
  Array cast(DType dtype) const;

  // The same type, shape and bits.
  bool operator==(const Array& other) const;

 private:
  void require(DType dtype) const;

  DType dtype_ = DType::float32;
  Shape shape_{0};
  std::shared_ptr<void> data_;
};

}  // namespace rtrain
