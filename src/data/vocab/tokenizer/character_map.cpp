#include <yaml-cpp/binary.h>

#include <cstring>
#include <memory>
#include <optional>

#include "base/text.h"
#include "data/vocab/tokenizer/stages.h"
#include "data/vocab/tokenizer/unicode.h"

namespace rtrain::tokenizer {
namespace {

// The table is the size of a trie in bytes, the trie as a double array of 32-bit units, and then the replacements, each
// ended by a zero byte.
class CharacterMap {
 public:
  explicit CharacterMap(const std::vector<unsigned char>& table) {
    uint32_t trie_bytes = 0;
    if (table.size() >= sizeof trie_bytes) {
      std::memcpy(&trie_bytes, table.data(), sizeof trie_bytes);
    }
    if (trie_bytes == 0 || trie_bytes % sizeof(uint32_t) != 0 || trie_bytes > table.size() - sizeof trie_bytes) {
      throw damaged();
    }
    units_.resize(trie_bytes / sizeof(uint32_t));
    std::memcpy(units_.data(), table.data() + sizeof trie_bytes, trie_bytes);
    replacements_.assign(table.begin() + sizeof trie_bytes + trie_bytes, table.end());
    if (find_invalid_utf8(replacements_) != std::string::npos) {
      throw damaged();
    }
  }

  // Unlike SentencePiece, `tokenizers` looks up short graphemes whole, and all else by code points.
  std::string apply(std::string_view text) const {
    constexpr size_t kLongestGrapheme = 5;
    std::string result;
    for (const std::string_view grapheme : split_graphemes(text)) {
      if (const auto whole = grapheme.size() <= kLongestGrapheme ? of_shortest_prefix(grapheme) : std::nullopt) {
        result += *whole;
        continue;
      }
      for (size_t offset = 0; offset < grapheme.size(); offset += code_point_size(grapheme, offset)) {
        const std::string_view character = grapheme.substr(offset, code_point_size(grapheme, offset));
        result += of_shortest_prefix(character).value_or(character);
      }
    }
    return result;
  }

 private:
  static constexpr uint32_t kIsValue = 1U << 31;
  static constexpr uint32_t kHasValue = 1U << 8;
  static constexpr uint32_t kIsFar = 1U << 9;

  static InputError damaged() { return InputError("the tokenizer's table of characters is damaged"); }
  static uint32_t to_children(uint32_t unit) { return (unit >> 10) << ((unit & kIsFar) != 0 ? 8 : 0); }

  uint32_t unit_at(uint32_t place) const { return place < units_.size() ? units_[place] : throw damaged(); }

  std::optional<std::string_view> of_shortest_prefix(std::string_view key) const {
    uint32_t place = to_children(units_[0]);
    for (const char character : key) {
      const auto byte = static_cast<unsigned char>(character);
      const uint32_t unit = unit_at(place ^ byte);
      if (byte == 0 || (unit & (kIsValue | 0xffU)) != byte) {
        break;
      }
      place ^= byte ^ to_children(unit);
      if ((unit & kHasValue) != 0) {
        const size_t start = unit_at(place) & ~kIsValue;
        if (start >= replacements_.size() || code_point_size(replacements_, start) == 0) {
          throw damaged();
        }
        return replacements_.c_str() + start;
      }
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

Normalizer make_character_map(const Part& base64) {
  const std::vector<unsigned char> table = YAML::DecodeBase64(base64.text());
  return [map = base64.read([&] { return std::make_shared<const CharacterMap>(table); })](std::string_view text) {
    return map->apply(text);
  };
}

}  // namespace rtrain::tokenizer
