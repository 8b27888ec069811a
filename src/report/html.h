#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace rtrain {

// Markup. Text gets in only as an argument of `html`, which escapes it.
class Html {
 public:
  Html() = default;
  // For markup that is part of the program.
  static Html trusted(std::string_view markup);
  // Safe in an element and in a quoted attribute.
  static Html escaped(std::string_view text);

  const std::string& markup() const { return markup_; }
  bool empty() const { return markup_.empty(); }
  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }

 private:
  std::string markup_;
};

// Numbers stay numbers, so that they can have a format of their own.
template <typename T>
auto html_argument(const T& argument) {
  if constexpr (std::is_arithmetic_v<T>) {
    return argument;
  } else if constexpr (std::is_same_v<T, Html>) {
    return argument.markup();
  } else {
    return Html::escaped(argument).markup();
  }
}

template <typename... Args>
Html html(fmt::format_string<decltype(html_argument(std::declval<Args>()))...> format, Args&&... args) {
  return Html::trusted(fmt::format(format, html_argument(args)...));
}

}  // namespace rtrain
