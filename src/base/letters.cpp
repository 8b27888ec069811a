#include "base/letters.h"

#include <utf8.h>
#include <utf8proc.h>

#include "base/text.h"

namespace rtrain {
namespace {

// `write` appends what stands for one code point.
template <typename Write>
std::string rewritten(std::string_view text, const Write& write) {
  std::string result;
  for (auto next = text.begin(); next != text.end();) {
    write(static_cast<utf8proc_int32_t>(utf8::unchecked::next(next)), result);
  }
  return result;
}

}  // namespace

std::string to_lower_case(std::string_view text) {
  return rewritten(text, [](utf8proc_int32_t letter, std::string& result) {
    // The only letter whose lower case is two code points.
    if (letter == U'İ') {
      result += "i\u0307";
    } else {
      append_utf8(result, utf8proc_tolower(letter));
    }
  });
}

std::string to_upper_case(std::string_view text) {
  return rewritten(text,
                   [](utf8proc_int32_t letter, std::string& result) { append_utf8(result, utf8proc_toupper(letter)); });
}

std::string without_punctuation(std::string_view text) {
  return rewritten(text, [](utf8proc_int32_t letter, std::string& result) {
    if (*utf8proc_category_string(letter) != 'P') {
      append_utf8(result, letter);
    }
  });
}

}  // namespace rtrain
