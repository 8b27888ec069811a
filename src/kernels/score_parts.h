#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "kernels/matrix.h"

// The tasks that join the scorers of a search on a GPU.
namespace rtrain::kernels {

struct ScoreParts {
  static constexpr int kMost = 8;

  struct Part {
    // [hypotheses, labels], of any type. The stride may be 0.
    Matrix values{};
    // For WeightedSumTask.
    float weight = 0;
    // For ChosenScoresTask: one for each row, to be subtracted, or null.
    const double* log_sums = nullptr;
  };

  std::array<Part, kMost> of{};
  int count = 0;
};

// A part with the weight 0 adds nothing, even if it is infinite.
struct WeightedSumTask {
  static constexpr std::string_view kName = "weighted sum of scores";

  ScoreParts parts;
  // float32
  Matrix sum;
};

struct ChosenScoresTask {
  static constexpr std::string_view kName = "chosen scores";

  ScoreParts parts;
  const int64_t* labels = nullptr;
  int64_t choices = 0;
  // One for each run of `choices_per_row` choices. Null for the rows in their order.
  const int64_t* rows = nullptr;
  int64_t choices_per_row = 1;
  // [choices, 1 + parts]: the label, and its score in each part.
  double* table = nullptr;
};

}  // namespace rtrain::kernels
