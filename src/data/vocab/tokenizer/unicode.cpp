#include "data/vocab/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace rtrain::tokenizer {
namespace {

const utf8proc_uint8_t* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

int32_t code_point_at(std::string_view text, size_t offset) {
  int32_t code_point = 0;
  utf8proc_iterate(unsigned_bytes(text) + offset, std::ssize(text.substr(offset)), &code_point);
  return code_point;
}

bool is_white_space(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return (code_point >= '\t' && code_point <= '\r') || code_point == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

// The printable bytes of Latin-1 stand for themselves, and the other 68 for the characters from U+0100 on.
struct ByteAlphabet {
  constexpr ByteAlphabet() {
    byte_of.fill(-1);
    int32_t next = 0x100;
    for (int32_t byte = 0; byte < 256; ++byte) {
      const bool is_printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      character_of[byte] = is_printable ? byte : next++;
      byte_of[character_of[byte]] = byte;
    }
  }

  std::array<int32_t, 256> character_of{};
  std::array<int32_t, 256 + 68> byte_of{};
};

constexpr ByteAlphabet kByteAlphabet;

}  // namespace

std::string to_normal_form(std::string_view text, NormalForm form) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) {
    return std::string(text);
  }
  const int options = (form == NormalForm::nfc || form == NormalForm::nfkc ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (form == NormalForm::nfkc || form == NormalForm::nfkd ? UTF8PROC_COMPAT : 0) | UTF8PROC_STABLE;
  utf8proc_uint8_t* result = nullptr;
  const auto size = utf8proc_map(unsigned_bytes(text), std::ssize(text), &result, utf8proc_option_t(options));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (size < 0) {
    throw InputError("cannot normalize '{}': {}", excerpt(text), utf8proc_errmsg(size));
  }
  return {reinterpret_cast<const char*>(result), size_t(size)};
}

std::vector<std::string_view> split_graphemes(std::string_view text) {
  std::vector<std::string_view> graphemes;
  int32_t state = 0;
  for (size_t start = 0, offset = 0; offset < text.size();) {
    const size_t next = offset + code_point_size(text, offset);
    if (next == text.size() ||
        utf8proc_grapheme_break_stateful(code_point_at(text, offset), code_point_at(text, next), &state)) {
      graphemes.push_back(text.substr(start, next - start));
      start = next;
    }
    offset = next;
  }
  return graphemes;
}

size_t code_point_size(std::string_view text, size_t offset) {
  return utf8proc_utf8class[static_cast<unsigned char>(text[offset])];
}

size_t previous_code_point(std::string_view text, size_t offset) {
  do {
    --offset;
  } while (code_point_size(text, offset) == 0);
  return offset;
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_white_space(code_point_at(text, 0))) {
    text.remove_prefix(code_point_size(text, 0));
  }
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_white_space(code_point_at(text, previous_code_point(text, text.size())))) {
    text = text.substr(0, previous_code_point(text, text.size()));
  }
  return text;
}

std::string spell_bytes(std::string_view bytes) {
  std::string spelt;
  for (const char byte : bytes) {
    append_utf8(spelt, kByteAlphabet.character_of[static_cast<unsigned char>(byte)]);
  }
  return spelt;
}

std::string unspell_bytes(std::string_view token) {
  std::string bytes;
  for (size_t offset = 0; offset < token.size(); offset += code_point_size(token, offset)) {
    const int32_t character = code_point_at(token, offset);
    if (character >= std::ssize(kByteAlphabet.byte_of) || kByteAlphabet.byte_of[character] < 0) {
      return std::string(token);
    }
    bytes += char(kByteAlphabet.byte_of[character]);
  }
  return bytes;
}

}  // namespace rtrain::tokenizer
