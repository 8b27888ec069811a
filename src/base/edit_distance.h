#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace rtrain {

// The fewest insertions, deletions and substitutions that turn one list into the other.
template <typename List>
int64_t edit_distance(const List& a, const List& b) {
  std::vector<int64_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const auto& item : a) {
    int64_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const int64_t best = std::min({row[j] + 1, row[j + 1] + 1, diagonal + (item == b[j] ? 0 : 1)});
      diagonal = row[j + 1];
      row[j + 1] = best;
    }
  }
  return row.back();
}

}  // namespace rtrain
