#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace rtrain {

enum class Edit : uint8_t { correct, substitution, deletion, insertion };

// A word of the reference and one of the hypothesis. A deletion has only the first, and an insertion only the second.
struct AlignedWords {
  Edit edit;
  std::string_view reference, hypothesis;
};

// It takes a byte for each pair of words, and more pairs than this are an InputError.
constexpr int64_t kMostWordPairs = int64_t{1} << 30;

// As NIST's sclite aligns them: a substitution costs 4, and a deletion or an insertion 3. That can give more errors
// than the edit distance.
std::vector<AlignedWords> align_words(std::span<const std::string_view> reference,
                                      std::span<const std::string_view> hypothesis);

}  // namespace rtrain
