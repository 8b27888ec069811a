#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace rtrain::vocab {

struct VocabularyRequest {
  // words, characters, unigram or bpe
  std::string type;
  // The most labels, the special ones included.
  std::optional<int64_t> size{};
  // Of a word or character.
  int64_t least_count = 1;
};

struct MadeVocabulary {
  std::string file_content;
  int64_t size;
  // The options that read it, with {} for the file.
  std::string options;
};

// Gives each text to the function that it is called with.
using Texts = std::function<void(const std::function<void(std::string_view text)>&)>;

// The unknown label has the number 0, the start 1 and the end 2.
MadeVocabulary train_vocabulary(const Texts& texts, const VocabularyRequest& request);

}  // namespace rtrain::vocab
