#include "report/word_diff.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <vector>

#include "base/text.h"

namespace rtrain {
namespace {

using Words = std::vector<std::string_view>;

constexpr size_t kMaxTableCells = 4'000'000;

// [i][j] is the edit distance between the words from i on and those from j on.
std::vector<std::vector<size_t>> distances(const Words& said, const Words& meant) {
  std::vector table(said.size() + 1, std::vector<size_t>(meant.size() + 1));
  for (size_t i = said.size() + 1; i-- > 0;) {
    for (size_t j = meant.size() + 1; j-- > 0;) {
      if (i == said.size() || j == meant.size()) {
        table[i][j] = (said.size() - i) + (meant.size() - j);
      } else {
        table[i][j] =
            std::min({table[i + 1][j + 1] + (said[i] == meant[j] ? 0 : 1), table[i + 1][j] + 1, table[i][j + 1] + 1});
      }
    }
  }
  return table;
}

}  // namespace

Html with_errors_marked(const std::string& hypothesis, const std::string& reference) {
  const Words said = split_words(hypothesis);
  const Words meant = split_words(reference);
  if ((said.size() + 1) * (meant.size() + 1) > kMaxTableCells) {
    return Html::escaped(hypothesis);
  }
  const auto table = distances(said, meant);
  Html result;
  const char* written_to = hypothesis.data();
  for (size_t i = 0, j = 0; i < said.size() || j < meant.size();) {
    const bool both_go_on = i < said.size() && j < meant.size();
    const bool is_right = both_go_on && said[i] == meant[j];
    const bool is_paired = is_right || (both_go_on && table[i][j] == table[i + 1][j + 1] + 1);
    if (!is_paired && j < meant.size() && table[i][j] == table[i][j + 1] + 1) {
      result += html(R"(<mark class="gap" title="missing: {}"></mark>)", meant[j++]);
      continue;
    }
    const std::string_view space(written_to, std::to_address(said[i].begin()));
    result += is_right ? html("{}{}", space, said[i]) : html("{}<mark>{}</mark>", space, said[i]);
    written_to += space.size() + said[i++].size();
    j += is_paired ? 1 : 0;
  }
  return result;
}

}  // namespace rtrain
