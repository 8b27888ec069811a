#include "data/schema.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "data/fingerprint.h"

namespace rtrain {
namespace {

std::optional<DType> common_type(DType a, DType b) {
  if (a == b) {
    return a;
  }
  const auto either = [&](DType dtype) { return a == dtype || b == dtype; };
  if (is_integer(a) && is_integer(b)) {
    return either(DType::int64) || either(DType::uint32) ? DType::int64 : DType::int32;
  }
  if (is_floating(a) && is_floating(b)) {
    return either(DType::float64) ? DType::float64 : DType::float32;
  }
  return std::nullopt;
}

}  // namespace

std::string describe(const Field& field) {
  std::vector<std::string> axes;
  if (field.has_time) {
    axes.emplace_back("time");
  }
  for (const int64_t size : field.frame_shape) {
    axes.push_back(std::to_string(size));
  }
  const std::string classes = field.classes ? fmt::format(", {} classes", *field.classes) : "";
  return fmt::format("{} [{}]{}", name_of(field.dtype), fmt::join(axes, ", "), classes);
}

std::vector<std::string> keys_of(const Schema& schema) {
  std::vector<std::string> keys;
  keys.reserve(schema.size());
  for (const auto& [key, field] : schema) {
    keys.push_back(key);
  }
  return keys;
}

std::optional<Field> common_field(const Field& a, const Field& b) {
  const std::optional<DType> dtype = common_type(a.dtype, b.dtype);
  const bool classes_fit = a.classes == b.classes || a.classes_is_placeholder || b.classes_is_placeholder;
  if (!dtype || a.frame_shape != b.frame_shape || a.has_time != b.has_time || !classes_fit) {
    return std::nullopt;
  }
  Field common = a.vocab || a.audio || b.classes_is_placeholder ? a : b;
  common.dtype = *dtype;
  return common;
}

Schema common_schema(const Schema& a, const Schema& b, const std::string& where) {
  if (keys_of(a) != keys_of(b)) {
    throw InputError("{}: has the data keys {}, but the data before it has {}", where, fmt::join(keys_of(b), ", "),
                     fmt::join(keys_of(a), ", "));
  }
  Schema schema;
  for (const auto& [key, field] : a) {
    const std::optional<Field> common = common_field(field, b.at(key));
    if (!common) {
      throw InputError("{}: the key '{}' is {}, but in the data before it {}", where, key, describe(b.at(key)),
                       describe(field));
    }
    check_same_labels(b.at(key), fmt::format("{}: the key '{}'", where, key), field, "the data before it");
    schema.emplace(key, *common);
  }
  return schema;
}

Array empty_value(const Field& field) {
  Shape shape = field.frame_shape;
  shape.insert(shape.begin(), field.has_time ? 0 : 1);
  Array value(field.dtype, shape);
  if (field.dtype != DType::string) {
    std::ranges::fill(value.bytes(), std::byte{0});
  }
  return value;
}

}  // namespace rtrain
