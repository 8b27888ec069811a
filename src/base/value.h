#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/array.h"

namespace rtrain {

// What JSON, a Python literal, a pickle or a checkpoint holds. A dict keeps its order; a tensor is an Array.
class Value {
 public:
  using List = std::vector<Value>;
  using Dict = std::vector<std::pair<Value, Value>>;

  Value() = default;
  Value(bool value) : held_(value) {}
  template <std::integral T>
  Value(T value) : held_(static_cast<int64_t>(value)) {}
  Value(double value) : held_(value) {}
  Value(const char* value) : held_(std::string(value)) {}
  Value(std::string_view value) : held_(std::string(value)) {}
  Value(std::string value) : held_(std::move(value)) {}
  Value(Array value) : held_(std::move(value)) {}
  Value(List value);
  Value(Dict value);

  // Out of line, because the variant's are slow to compile.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  template <typename Range>
  static Value list_of(const Range& items) {
    return List(items.begin(), items.end());
  }
  template <typename Map>
  static Value dict_of(const Map& entries) {
    return Dict(entries.begin(), entries.end());
  }

  bool is_null() const { return held_.index() == 0; }
  bool is_bool() const { return std::holds_alternative<bool>(held_); }
  bool is_int() const { return std::holds_alternative<int64_t>(held_); }
  bool is_number() const { return is_int() || std::holds_alternative<double>(held_); }
  bool is_string() const { return std::holds_alternative<std::string>(held_); }
  bool is_array() const { return std::holds_alternative<Array>(held_); }
  bool is_list() const { return std::holds_alternative<List>(held_); }
  bool is_dict() const { return std::holds_alternative<Dict>(held_); }
  // "a string", "a list" ...
  std::string_view kind() const;

  // Each throws an InputError for another kind; the caller adds the file.
  bool as_bool() const;
  int64_t as_int() const;
  double as_number() const;
  const std::string& as_string() const;
  const Array& as_array() const;
  const List& as_list() const;
  List& as_list();
  const Dict& as_dict() const;
  Dict& as_dict();
  // Of a list whose items are all of that kind.
  std::vector<int64_t> as_ints() const;
  std::vector<std::string> as_strings() const;

  // Linear searches of a dict. `find` gives null for a missing key, `at` throws.
  const Value* find(const Value& key) const;
  const Value& at(const Value& key) const;
  void set(Value key, Value value);

  bool operator==(const Value& other) const;

 private:
  template <typename T>
  const T& expect(std::string_view expected) const;

  std::variant<std::monostate, bool, int64_t, double, std::string, Array, List, Dict> held_;
};

}  // namespace rtrain
