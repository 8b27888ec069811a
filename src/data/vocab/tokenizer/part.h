#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/value.h"
#include "data/vocab/tokenizer/pattern.h"

namespace rtrain::tokenizer {

// A value in tokenizer.json, which knows its place for errors. One that is missing counts as null.
class Part {
 public:
  explicit Part(const Value& value, std::string place = "") : value_(&value), place_(std::move(place)) {}

  explicit operator bool() const { return !value_->is_null(); }
  const Value& value() const { return *value_; }
  Part operator[](std::string_view key) const;
  std::vector<Part> items() const;

  // These throw an InputError for a value of another kind. The argument is what null stands for.
  std::string text() const;
  std::string text(std::string_view fallback) const { return *this ? text() : std::string(fallback); }
  int64_t number() const;
  bool flag(bool fallback) const;
  // {"String": ...} or {"Regex": ...}
  Pattern pattern() const;

  // Runs `reader`, and puts this place before the message of its InputError.
  template <typename Reader>
  auto read(const Reader& reader) const {
    try {
      return reader();
    } catch (const InputError& cause) {
      throw error(cause.what());
    }
  }

  InputError error(std::string_view message) const;
  // For a text that names something that is not implemented.
  InputError unsupported() const;

 private:
  const Value* value_;
  std::string place_;
};

}  // namespace rtrain::tokenizer
