#pragma once

#include <cstdint>
#include <string_view>

namespace rtrain::kernels {

struct Ngram {
  // The index, one level down, of the n-gram without its last word.
  int32_t context;
  int32_t word;
  float score;
  float back_off;
};

// Some last words of a history. The default stands for a context that the model does not have.
struct NgramContext {
  // The n-grams that go on from it, in the level above its own.
  int32_t first = 0;
  int32_t count = 0;
  float back_off = 0;
};

// The score of every label after each of some histories, in a back-off model. A word starts with its 1-gram's score.
// Each context in turn replaces that if it has seen the word, and otherwise adds its back-off weight.
struct NgramScoresTask {
  static constexpr std::string_view kName = "n-gram scores";

  // The 1-grams, one for each word, then the 2-grams and so on. Each level is sorted by context and word.
  const Ngram* const* levels = nullptr;
  int64_t order = 0;
  int64_t words = 0;
  const int32_t* word_of_label = nullptr;
  int64_t labels = 0;
  // [histories, order - 1]: the last word, the last two, and so on.
  const NgramContext* contexts = nullptr;
  int64_t histories = 0;
  // [histories, labels]
  float* scores = nullptr;
};

}  // namespace rtrain::kernels
