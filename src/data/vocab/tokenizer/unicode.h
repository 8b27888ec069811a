#pragma once

#include <string>
#include <string_view>
#include <vector>

// What tokenizers need of Unicode. All of these take valid UTF-8.
namespace rtrain::tokenizer {

enum class NormalForm { nfc, nfd, nfkc, nfkd };

std::string to_normal_form(std::string_view text, NormalForm form);
// What readers see as one character, such as a letter with its accents.
std::vector<std::string_view> split_graphemes(std::string_view text);

// The number of bytes of the code point at `offset`.
size_t code_point_size(std::string_view text, size_t offset);
// Where the code point before `offset` starts.
size_t previous_code_point(std::string_view text, size_t offset);

// White space is Unicode's here, which lacks the four separators that Python's has.
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

// Byte-level BPE spells each byte as a printable character, as GPT-2 did.
std::string spell_bytes(std::string_view bytes);
// The reverse. A token with any other character stands for itself.
std::string unspell_bytes(std::string_view token);

}  // namespace rtrain::tokenizer
