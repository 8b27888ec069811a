#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace rtrain::tokenizer {

// Tokens such as <|endoftext|>, which are cut out of a text before the rest is split into words.
class AddedTokens {
 public:
  struct Token {
    std::string text;
    int32_t id;
    bool only_as_whole_word;
    bool takes_space_before;
    bool takes_space_after;
  };

  // The text must not be empty.
  void add(Token token);

  // Appends the ids of the added tokens in `text`, and calls `encode_other` for each stretch between them.
  void encode(std::string_view text, std::vector<int32_t>& ids,
              const std::function<void(std::string_view)>& encode_other) const;

 private:
  const Token* longest_at_start_of(std::string_view text) const;

  // By their first byte, longest first.
  std::array<std::vector<Token>, 256> tokens_;
};

}  // namespace rtrain::tokenizer
