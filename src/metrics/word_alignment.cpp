#include "metrics/word_alignment.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace rtrain {

std::vector<AlignedWords> align_words(std::span<const std::string_view> reference,
                                      std::span<const std::string_view> hypothesis) {
  constexpr int64_t kSubstitutionCost = 4, kGapCost = 3;
  const size_t columns = hypothesis.size() + 1;
  if (int64_t(columns * (reference.size() + 1)) > kMostWordPairs) {
    throw InputError("texts of {} and {} words are too long to align", reference.size(), hypothesis.size());
  }
  // The last edit of the best alignment of each two starts, and the costs for the present start of the reference.
  std::vector<Edit> edits(columns * (reference.size() + 1), Edit::insertion);
  std::vector<int64_t> costs(columns);
  for (size_t j = 0; j < columns; ++j) {
    costs[j] = int64_t(j) * kGapCost;
  }
  for (size_t i = 1; i <= reference.size(); ++i) {
    int64_t diagonal = std::exchange(costs[0], costs[0] + kGapCost);
    edits[i * columns] = Edit::deletion;
    for (size_t j = 1; j < columns; ++j) {
      const bool is_right = reference[i - 1] == hypothesis[j - 1];
      const int64_t paired = diagonal + (is_right ? 0 : kSubstitutionCost);
      const int64_t inserted = costs[j - 1] + kGapCost, deleted = costs[j] + kGapCost;
      diagonal = std::exchange(costs[j], std::min({paired, inserted, deleted}));
      // The order among equals is sclite's.
      edits[i * columns + j] = costs[j] == paired     ? (is_right ? Edit::correct : Edit::substitution)
                               : costs[j] == inserted ? Edit::insertion
                                                      : Edit::deletion;
    }
  }
  std::vector<AlignedWords> pairs;
  for (size_t i = reference.size(), j = hypothesis.size(); i + j > 0;) {
    const Edit edit = edits[i * columns + j];
    pairs.push_back(
        {edit, edit == Edit::insertion ? "" : reference[--i], edit == Edit::deletion ? "" : hypothesis[--j]});
  }
  std::ranges::reverse(pairs);
  return pairs;
}

}  // namespace rtrain
