#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rtrain::tokenizer {

// A compiled regular expression, for valid UTF-8. Cheap to copy, and safe across threads.
class Pattern {
 public:
  // Both throw an InputError for a pattern that does not compile.
  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);

  // The matches from left to right, as parts of `text`.
  std::vector<std::string_view> matches(std::string_view text) const;
  std::string replace(std::string_view text, std::string_view replacement) const;
  std::string replace(std::string_view text,
                      const std::function<std::string(std::string_view match)>& replacement) const;

 private:
  struct Compiled;
  explicit Pattern(std::shared_ptr<const Compiled> compiled) : compiled_(std::move(compiled)) {}

  std::shared_ptr<const Compiled> compiled_;
};

// What counts as part of a word, for use in a character class.
constexpr std::string_view kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";

}  // namespace rtrain::tokenizer
