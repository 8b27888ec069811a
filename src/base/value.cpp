#include "base/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"

namespace rtrain {

Value::Value(List value) : held_(std::move(value)) {}
Value::Value(Dict value) : held_(std::move(value)) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

std::string_view Value::kind() const {
  static constexpr std::array<std::string_view, 8> kKinds{"null",     "a boolean", "a whole number", "a number",
                                                          "a string", "a tensor",  "a list",         "a dict"};
  return kKinds.at(held_.index());
}

template <typename T>
const T& Value::expect(std::string_view expected) const {
  if (const T* value = std::get_if<T>(&held_)) {
    return *value;
  }
  throw InputError("expected {}, found {}", expected, kind());
}

bool Value::as_bool() const { return expect<bool>("a boolean"); }
int64_t Value::as_int() const { return expect<int64_t>("a whole number"); }
double Value::as_number() const { return is_int() ? double(as_int()) : expect<double>("a number"); }
const std::string& Value::as_string() const { return expect<std::string>("a string"); }
const Array& Value::as_array() const { return expect<Array>("a tensor"); }
const Value::List& Value::as_list() const { return expect<List>("a list"); }
Value::List& Value::as_list() { return const_cast<List&>(expect<List>("a list")); }
const Value::Dict& Value::as_dict() const { return expect<Dict>("a dict"); }
Value::Dict& Value::as_dict() { return const_cast<Dict&>(expect<Dict>("a dict")); }

std::vector<int64_t> Value::as_ints() const {
  std::vector<int64_t> numbers(as_list().size());
  std::ranges::transform(as_list(), numbers.begin(), &Value::as_int);
  return numbers;
}

std::vector<std::string> Value::as_strings() const {
  std::vector<std::string> strings(as_list().size());
  std::ranges::transform(as_list(), strings.begin(), &Value::as_string);
  return strings;
}

const Value* Value::find(const Value& key) const {
  for (const auto& [candidate, value] : as_dict()) {
    if (candidate == key) {
      return &value;
    }
  }
  return nullptr;
}

const Value& Value::at(const Value& key) const {
  if (const Value* value = find(key)) {
    return *value;
  }
  throw InputError("the entry {} is missing", to_json(key));
}

void Value::set(Value key, Value value) {
  if (const Value* existing = find(key)) {
    *const_cast<Value*>(existing) = std::move(value);
  } else {
    as_dict().emplace_back(std::move(key), std::move(value));
  }
}

bool Value::operator==(const Value& other) const { return held_ == other.held_; }

}  // namespace rtrain
