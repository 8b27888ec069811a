#include "data/vocab/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"
#include "base/text.h"
#include "data/vocab/tokenizer/unicode.h"

namespace rtrain::tokenizer {
namespace {

std::string pcre_reason(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

// The files' patterns are written for Oniguruma, whose white space is Unicode's. PCRE2's also holds U+180E.
std::string with_unicode_white_space(std::string_view expression) {
  std::string result;
  for (size_t i = 0; i < expression.size(); ++i) {
    const std::string_view token = expression.substr(i, expression[i] == '\\' ? 2 : 1);
    result += token == R"(\s)" ? R"(\p{White_Space})" : token == R"(\S)" ? R"(\P{White_Space})" : token;
    i += token.size() - 1;
  }
  return result;
}

}  // namespace

struct Pattern::Compiled {
  Compiled(std::string_view source, uint32_t options) : code(nullptr, pcre2_code_free) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), options | PCRE2_UTF, &error,
                             &offset, nullptr));
    if (!code) {
      throw InputError("the pattern '{}' is not supported: {}", excerpt(source), pcre_reason(error));
    }
    // Where the system allows no generated code, matching interprets the pattern.
    pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  }

  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code;
};

Pattern Pattern::regex(std::string_view expression) {
  // \C could end a match inside a code point.
  return Pattern(std::make_shared<Compiled>(with_unicode_white_space(expression),
                                            PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C));
}

Pattern Pattern::literal(std::string_view text) {
  if (text.empty()) {
    throw InputError("a pattern is empty");
  }
  return Pattern(std::make_shared<Compiled>(text, PCRE2_LITERAL));
}

std::vector<std::string_view> Pattern::matches(std::string_view text) const {
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> found(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(found.get());
  std::vector<std::string_view> result;
  for (size_t offset = 0; offset < text.size();) {
    // Checking the encoding at each match would take quadratic time.
    const int status = pcre2_match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                                   offset, PCRE2_NO_UTF_CHECK, found.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) {
      break;
    }
    if (status < 0) {
      throw InputError("the tokenizer's pattern fails on '{}': {}", excerpt(text), pcre_reason(status));
    }
    const bool is_empty = bounds[0] == bounds[1];
    if (!is_empty || result.empty() || result.back().data() + result.back().size() != text.data() + bounds[0]) {
      result.push_back(text.substr(bounds[0], bounds[1] - bounds[0]));
    }
    offset = bounds[1] + (is_empty && bounds[1] < text.size() ? code_point_size(text, bounds[1]) : 0);
  }
  return result;
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  return replace(text, [&](std::string_view) { return std::string(replacement); });
}

std::string Pattern::replace(std::string_view text,
                             const std::function<std::string(std::string_view match)>& replacement) const {
  std::string result;
  size_t done = 0;
  for (const std::string_view match : matches(text)) {
    const size_t start = match.data() - text.data();
    result.append(text.substr(done, start - done)).append(replacement(match));
    done = start + match.size();
  }
  return result.append(text.substr(done));
}

}  // namespace rtrain::tokenizer
