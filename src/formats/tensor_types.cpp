#include "formats/tensor_types.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace rtrain {
namespace {

constexpr auto kTensorTypes = std::to_array<TensorType>({
    {"bool", "torch.BoolStorage", "BOOL", 1, DType::boolean},
    {"uint8", "torch.ByteStorage", "U8", 1, DType::uint8},
    {"int8", "torch.CharStorage", "I8", 1, DType::int8},
    {"uint16", "", "U16", 2, DType::uint16},
    {"int16", "torch.ShortStorage", "I16", 2, DType::int16},
    {"uint32", "", "U32", 4, DType::uint32},
    {"int32", "torch.IntStorage", "I32", 4, DType::int32},
    {"uint64", "", "U64", 8, DType::int64},
    {"int64", "torch.LongStorage", "I64", 8, DType::int64},
    {"float8_e4m3fn", "", "F8_E4M3", 1, DType::bfloat16},
    {"float8_e4m3fnuz", "", "F8_E4M3FNUZ", 1, DType::bfloat16},
    {"float8_e5m2", "", "F8_E5M2", 1, DType::bfloat16},
    {"float8_e5m2fnuz", "", "F8_E5M2FNUZ", 1, DType::bfloat16},
    {"float8_e8m0fnu", "", "F8_E8M0", 1, DType::bfloat16},
    {"float16", "torch.HalfStorage", "F16", 2, DType::float16},
    {"bfloat16", "torch.BFloat16Storage", "BF16", 2, DType::bfloat16},
    {"float32", "torch.FloatStorage", "F32", 4, DType::float32},
    {"float64", "torch.DoubleStorage", "F64", 8, DType::float64},
    {"complex32", "", "", 4, DType::float16},
    {"complex64", "torch.ComplexFloatStorage", "C64", 8, DType::float32},
    {"complex128", "torch.ComplexDoubleStorage", "", 16, DType::float64},
    // These are here for their width, which finds the next storage in a file of PyTorch's legacy format.
    {"qint8", "torch.QInt8Storage", "", 1, DType::int8},
    {"quint8", "torch.QUInt8Storage", "", 1, DType::uint8},
    {"qint32", "torch.QInt32Storage", "", 4, DType::int32},
});

// The name says all: the bits of exponent and mantissa, "fn" for no infinity, and "uz" for NaN in place of -0.
float float8_value(std::string_view name, int byte) {
  if (name == "float8_e8m0fnu") {
    return byte == 0xff ? NAN : std::ldexp(1.0F, byte - 127);
  }
  const int mantissa_bits = name.starts_with("float8_e4m3") ? 3 : 2;
  const int magnitude = byte & 0x7f;
  const int exponent = magnitude >> mantissa_bits;
  const int mantissa = magnitude & ((1 << mantissa_bits) - 1);
  if (name.ends_with("fnuz") ? byte == 0x80 : name.ends_with("fn") ? magnitude == 0x7f : magnitude > 0x7c) {
    return NAN;
  }
  const int bias = (1 << (6 - mantissa_bits)) - (name.ends_with("fnuz") ? 0 : 1);
  const int significand = exponent == 0 ? mantissa : mantissa + (1 << mantissa_bits);
  const float value = name == "float8_e5m2" && magnitude == 0x7c
                          ? INFINITY
                          : std::ldexp(float(significand), std::max(exponent, 1) - bias - mantissa_bits);
  return byte > 0x7f ? -value : value;
}

Array widen_float8(std::string_view name, const Array& bytes) {
  std::array<uint16_t, 256> bits{};
  for (size_t byte = 0; byte < bits.size(); ++byte) {
    bits[byte] = std::bit_cast<uint32_t>(float8_value(name, int(byte))) >> 16;
  }
  Array wide(DType::bfloat16, bytes.shape());
  std::ranges::transform(bytes.values<uint8_t>(), static_cast<uint16_t*>(wide.data()),
                         [&](uint8_t byte) { return bits[byte]; });
  return wide;
}

// Every `stride`-th element from `first` on.
void negate_elements(const Array& array, size_t first, size_t stride) {
  const std::span<std::byte> bytes = array.bytes();
  const size_t width = size_of(array.dtype());
  for (size_t start = first * width; start < bytes.size(); start += stride * width) {
    if (is_floating(array.dtype())) {
      bytes[start + width - 1] ^= std::byte{0x80};
    } else {
      uint64_t number = 0;
      const std::span<std::byte> low = std::as_writable_bytes(std::span(&number, 1)).first(width);
      std::ranges::copy(bytes.subspan(start, width), low.begin());
      number = 0 - number;
      std::ranges::copy(low, bytes.subspan(start).begin());
    }
  }
}

}  // namespace

const TensorType* TensorType::find(std::string_view TensorType::* column, std::string_view name) {
  const auto* found = std::ranges::find(kTensorTypes, name, column);
  return name.empty() || found == kTensorTypes.end() ? nullptr : found;
}

LazyTensor stored_tensor(const TensorType& type, const Shape& shape, std::function<void(std::span<std::byte>)> fill,
                         SignFlips flips) {
  LazyTensor tensor{type.dtype, shape, nullptr, std::string(type.name == name_of(type.dtype) ? "" : type.name)};
  const bool is_float8 = type.name.starts_with("float8");
  const bool is_complex = tensor.is_complex();
  if (is_complex) {
    tensor.shape.push_back(2);
  }
  tensor.read = [type, given = tensor.shape, fill = std::move(fill), flips, is_float8, is_complex] {
    // Booleans pass through a cast, as a byte above 1 is no valid bool.
    const Array stored(is_float8 || type.dtype == DType::boolean ? DType::uint8 : type.dtype, given);
    fill(stored.bytes());
    const Array array = is_float8 ? widen_float8(type.name, stored) : stored;
    if (flips.negated) {
      negate_elements(array, 0, 1);
    }
    if (flips.conjugated && is_complex) {
      negate_elements(array, 1, 2);
    }
    return array.cast(type.dtype);
  };
  return tensor;
}

}  // namespace rtrain
