#include "kernels/cpu/ngram.h"

#include <algorithm>
#include <span>
#include <vector>

namespace rtrain::kernels {

void run(const NgramScoresTask& task) {
  std::vector<float> by_word(task.words);
  for (int64_t history = 0; history < task.histories; ++history) {
    std::ranges::transform(std::span(task.levels[0], task.words), by_word.begin(), &Ngram::score);
    for (int64_t level = 1; level < task.order; ++level) {
      const NgramContext context = task.contexts[history * (task.order - 1) + level - 1];
      for (int64_t word = 0; word < task.words && context.back_off != 0; ++word) {
        by_word[word] += context.back_off;
      }
      for (const Ngram& ngram : std::span(task.levels[level] + context.first, context.count)) {
        by_word[ngram.word] = ngram.score;
      }
    }
    std::ranges::transform(std::span(task.word_of_label, task.labels), task.scores + history * task.labels,
                           [&](int32_t word) { return by_word[word]; });
  }
}

}  // namespace rtrain::kernels
