#include "report/html.h"

#include "base/text.h"

namespace rtrain {

Html Html::trusted(std::string_view markup) {
  Html result;
  result.markup_ = markup;
  return result;
}

Html Html::escaped(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  Html result;
  for (const char c : replace_invalid_utf8(text)) {
    if (kSpecial.find(c) != std::string_view::npos) {
      result.markup_ += fmt::format("&#{};", static_cast<int>(c));
    } else {
      result.markup_ += c;
    }
  }
  return result;
}

}  // namespace rtrain
