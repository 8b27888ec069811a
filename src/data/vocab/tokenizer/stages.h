#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/vocab/tokenizer/part.h"

// The stages of a tokenizer.json, each made from its part of the file. A stage that the file lacks changes nothing.
namespace rtrain::tokenizer {

using Normalizer = std::function<std::string(std::string_view text)>;
Normalizer make_normalizer(const Part& part);
// SentencePiece's table of replacements, from its base64 text.
Normalizer make_character_map(const Part& base64);

// A stretch of text that no token reaches beyond.
struct Word {
  std::string text;
  bool starts_the_text = false;
};

using PreTokenizer = std::function<void(const Word& text, std::vector<Word>& words)>;
PreTokenizer make_pre_tokenizer(const Part& part);

// How the `Metaspace` pre-tokenizer and decoder mark the start of a word.
struct SpaceMark {
  enum class Prepend { always, first, never };

  explicit SpaceMark(const Part& part);

  std::string mark;
  Prepend prepend;
};

// The ids that the post-processor puts around a text.
struct Affixes {
  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

Affixes read_affixes(const Part& part, int64_t num_tokens);

// Turns tokens into pieces of text, which are then joined with nothing between them.
using TokenDecoder = std::function<void(std::vector<std::string>& tokens)>;
TokenDecoder make_token_decoder(const Part& part);

}  // namespace rtrain::tokenizer
