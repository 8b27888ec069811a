#include "base/array.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace rtrain {
namespace {

struct TypeFacts {
  std::string_view name;
  int64_t size;
};

constexpr std::array<TypeFacts, 13> kTypes{{{"bool", 1},
                                            {"uint8", 1},
                                            {"int8", 1},
                                            {"uint16", 2},
                                            {"int16", 2},
                                            {"uint32", 4},
                                            {"int32", 4},
                                            {"int64", 8},
                                            {"float16", 2},
                                            {"bfloat16", 2},
                                            {"float32", 4},
                                            {"float64", 8},
                                            {"string", sizeof(std::string)}}};

float from_float16(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  const float special = fraction == 0 ? std::numeric_limits<float>::infinity() : std::nanf("");
  const float magnitude = exponent == 31  ? special
                          : exponent == 0 ? std::ldexp(float(fraction), -24)
                                          : std::ldexp(float(fraction + 1024), exponent - 25);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Calls `action` with a null pointer to the C++ type of `dtype`.
template <typename Action>
void with_number_type(DType dtype, const Action& action) {
  const auto matches = [&]<typename T>(T* type) { return dtype == dtype_of<T>() && (action(type), true); };
  const auto any_of = [&]<typename... T>() { return (matches(static_cast<T*>(nullptr)) || ...); };
  if (!any_of.template
       operator()<bool, uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, int64_t, float, double>()) {
    throw Error("cannot convert to or from {}", name_of(dtype));
  }
}

}  // namespace

std::string_view name_of(DType dtype) { return kTypes.at(size_t(dtype)).name; }

DType dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, &TypeFacts::name);
  if (found == kTypes.end()) {
    throw InputError("unknown data type '{}'", name);
  }
  return DType(found - kTypes.begin());
}

int64_t size_of(DType dtype) { return kTypes.at(size_t(dtype)).size; }
bool is_floating(DType dtype) { return dtype >= DType::float16 && dtype <= DType::float64; }
bool is_integer(DType dtype) { return dtype >= DType::uint8 && dtype <= DType::int64; }

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > (int64_t{1} << 56)) {
      throw InputError("impossible array shape {}", shape);
    }
  }
  return count;
}

Array::Array(DType dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)) {
  if (dtype == DType::string) {
    data_ = std::make_shared<std::string[]>(size());
  } else {
    data_ = std::make_shared_for_overwrite<int64_t[]>((size() * size_of(dtype) + 7) / 8);
  }
}

Array::Array(DType dtype, Shape shape, std::shared_ptr<void> data)
    : dtype_(dtype), shape_(std::move(shape)), data_(std::move(data)) {}

Array Array::concatenate(std::span<const Array> parts) {
  const Array& first = parts.front();
  Shape shape = first.shape();
  shape.at(0) = 0;
  for (const Array& part : parts) {
    if (part.dtype() != first.dtype() ||
        !std::equal(shape.begin() + 1, shape.end(), part.shape().begin() + 1, part.shape().end())) {
      throw Error("cannot join {} {} and {} {}", name_of(first.dtype()), first.shape(), name_of(part.dtype()),
                  part.shape());
    }
    shape[0] += part.length();
  }
  Array joined(first.dtype(), std::move(shape));
  int64_t done = 0;
  for (const Array& part : parts) {
    if (first.dtype() == DType::string) {
      std::ranges::copy(part.values<std::string>(), joined.values<std::string>().begin() + done);
    } else {
      std::ranges::copy(part.bytes(), joined.bytes().begin() + done * size_of(first.dtype()));
    }
    done += part.size();
  }
  return joined;
}

Array Array::slice(int64_t begin, int64_t end) const {
  if (begin < 0 || end < begin || end > length()) {
    throw Error("the frames [{}, {}) are not in an array of {}", begin, end, length());
  }
  Shape shape = shape_;
  shape[0] = end - begin;
  std::byte* start = bytes().data() + begin * element_count(frame_shape()) * size_of(dtype_);
  return {dtype_, std::move(shape), std::shared_ptr<void>(data_, start)};
}

Array Array::reshaped(Shape shape) const {
  if (element_count(shape) != size()) {
    throw Error("cannot reshape {} to {}", shape_, shape);
  }
  return {dtype_, std::move(shape), data_};
}

Array Array::cast(DType dtype) const {
  if (dtype == dtype_) {
    return *this;
  }
  if (dtype_ == DType::float16 || dtype_ == DType::bfloat16) {
    Array floats(DType::float32, shape_);
    const auto* bits = static_cast<const uint16_t*>(data());
    std::transform(bits, bits + size(), floats.values<float>().begin(),
                   dtype_ == DType::float16 ? from_float16 : from_bfloat16);
    return floats.cast(dtype);
  }
  Array result(dtype, shape_);
  with_number_type(dtype_, [&]<typename From>(From*) {
    with_number_type(dtype, [&]<typename To>(To*) {
      std::copy_n(static_cast<const From*>(data()), size(), static_cast<To*>(result.data()));
    });
  });
  return result;
}

bool Array::operator==(const Array& other) const {
  return dtype_ == other.dtype_ && shape_ == other.shape_ &&
         (dtype_ == DType::string ? std::ranges::equal(values<std::string>(), other.values<std::string>())
                                  : std::ranges::equal(bytes(), other.bytes()));
}

void Array::require(DType dtype) const {
  if (dtype != dtype_) {
    throw Error("expected an array of {}, found {}", name_of(dtype), name_of(dtype_));
  }
}

}  // namespace rtrain
