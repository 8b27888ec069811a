#include "report/word_diff.h"

#include <memory>

#include "base/text.h"
#include "metrics/word_alignment.h"

namespace rtrain {

Html with_errors_marked(const std::string& hypothesis, const std::string& reference) {
  constexpr size_t kMostPairs = 4'000'000;
  const std::vector<std::string_view> said = split_words(hypothesis), meant = split_words(reference);
  if ((said.size() + 1) * (meant.size() + 1) > kMostPairs) {
    return Html::escaped(hypothesis);
  }
  Html result;
  const char* written_to = hypothesis.data();
  for (const auto& [edit, wanted, word] : align_words(meant, said)) {
    if (edit == Edit::deletion) {
      result += html(R"(<mark class="gap" title="missing: {}"></mark>)", wanted);
      continue;
    }
    const std::string_view space(written_to, std::to_address(word.begin()));
    result += edit == Edit::correct ? html("{}{}", space, word) : html("{}<mark>{}</mark>", space, word);
    written_to += space.size() + word.size();
  }
  return result;
}

}  // namespace rtrain
