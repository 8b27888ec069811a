#include <array>
#include <cmath>

#include "base/text.h"
#include "formats/literal.h"

namespace rtrain {
namespace {

// The last three are line breaks to Python's splitlines() and to some editors.
constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kEscapes{{{"\\", "\\\\"},
                                                                                 {"'", "\\'"},
                                                                                 {"\n", "\\n"},
                                                                                 {"\r", "\\r"},
                                                                                 {"\t", "\\t"},
                                                                                 {"\xc2\x85", "\\x85"},
                                                                                 {"\xe2\x80\xa8", "\\u2028"},
                                                                                 {"\xe2\x80\xa9", "\\u2029"}}};

// Gives the number of bytes of `text` that it has dealt with.
size_t append_escaped(std::string& literal, std::string_view text) {
  for (const auto& [raw, escaped] : kEscapes) {
    if (text.front() == raw.front() && text.starts_with(raw)) {
      literal += escaped;
      return raw.size();
    }
  }
  if (const auto byte = static_cast<unsigned char>(text.front()); byte < 0x20 || byte == 0x7f) {
    literal += fmt::format("\\x{:02x}", byte);
  } else {
    literal += text.front();
  }
  return 1;
}

template <typename Real>
std::string real_literal(Real number) {
  if (!std::isfinite(number)) {
    return std::isnan(number) ? "float('nan')" : number > 0 ? "float('inf')" : "float('-inf')";
  }
  const std::string digits = fmt::format("{}", number);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

template <typename Print>
std::string joined(size_t count, const Print& print) {
  std::string text;
  for (size_t i = 0; i < count; ++i) {
    text += i == 0 ? "" : ", ";
    text += print(i);
  }
  return text;
}

std::string array_literal(const Array& array) {
  if (!array.shape().empty()) {
    const auto row = [&](int64_t i) { return array_literal(array.slice(i, i + 1).reshaped(array.frame_shape())); };
    return fmt::format("[{}]", joined(array.length(), row));
  }
  switch (array.dtype()) {
    case DType::string:
      return string_literal(array.values<std::string>()[0]);
    case DType::boolean:
      return to_literal(array.values<bool>()[0]);
    case DType::float64:
      return float_literal(array.values<double>()[0]);
    default:
      return is_integer(array.dtype()) ? to_literal(array.cast(DType::int64).values<int64_t>()[0])
                                       : float_literal(array.cast(DType::float32).values<float>()[0]);
  }
}

}  // namespace

std::string string_literal(std::string_view text) {
  const std::string valid = replace_invalid_utf8(text);
  std::string literal = "'";
  for (std::string_view rest = valid; !rest.empty();) {
    rest.remove_prefix(append_escaped(literal, rest));
  }
  literal += '\'';
  return literal;
}

std::string float_literal(double number) { return real_literal(number); }
std::string float_literal(float number) { return real_literal(number); }

std::string to_literal(const Value& value) {
  if (value.is_list()) {
    const Value::List& items = value.as_list();
    return fmt::format("[{}]", joined(items.size(), [&](size_t i) { return to_literal(items[i]); }));
  }
  if (value.is_dict()) {
    const Value::Dict& entries = value.as_dict();
    const auto entry = [&](size_t i) { return to_literal(entries[i].first) + ": " + to_literal(entries[i].second); };
    return fmt::format("{{{}}}", joined(entries.size(), entry));
  }
  return value.is_null()     ? "None"
         : value.is_bool()   ? (value.as_bool() ? "True" : "False")
         : value.is_int()    ? std::to_string(value.as_int())
         : value.is_number() ? float_literal(value.as_number())
         : value.is_string() ? string_literal(value.as_string())
                             : array_literal(value.as_array());
}

}  // namespace rtrain
