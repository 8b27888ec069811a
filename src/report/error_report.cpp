#include "report/error_report.h"

#include <algorithm>

#include "base/text.h"
#include "report/html.h"
#include "report/page_assets.h"

namespace rtrain {
namespace {

constexpr size_t kListed = 20;
constexpr std::array kErrorKinds{std::pair(Edit::substitution, "substitutions"), std::pair(Edit::deletion, "deletions"),
                                 std::pair(Edit::insertion, "insertions")};

std::string describe_counts(const ErrorAnalysis::Counts& counts) {
  return fmt::format("{} errors in {} words: {} substitutions, {} deletions, {} insertions", counts.errors(),
                     counts.words(), counts[Edit::substitution], counts[Edit::deletion], counts[Edit::insertion]);
}

std::string describe_confusion(const AlignedWords& pair) {
  return fmt::format("{}{}{}", pair.reference, pair.edit == Edit::substitution ? " -> " : "", pair.hypothesis);
}

// The reference above the hypothesis, and below them a letter for each error.
std::string aligned_as_text(const ErrorAnalysis::Sequence& sequence) {
  constexpr size_t kLineWidth = 120;
  std::string text = fmt::format("{}: {}\n", excerpt(sequence.tag, 500), describe_counts(sequence.counts));
  for (auto next = sequence.pairs.begin(); next != sequence.pairs.end();) {
    std::array<std::string, 3> lines{"  REF:", "  HYP:", "      "};
    for (size_t used = 0; next != sequence.pairs.end() && used < kLineWidth; ++next) {
      const size_t width = std::max(count_code_points(next->reference), count_code_points(next->hypothesis));
      const auto padded = [&](std::string_view word) {
        return fmt::format(" {}{}", word, std::string(width - count_code_points(word), word.empty() ? '*' : ' '));
      };
      lines[0] += padded(next->reference);
      lines[1] += padded(next->hypothesis);
      lines[2] += padded(std::string_view(" SDI").substr(size_t(next->edit), 1));
      used += width + 1;
    }
    for (const std::string& line : lines) {
      text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
    }
  }
  return text;
}

Html aligned_as_html(const ErrorAnalysis::Sequence& sequence) {
  Html words;
  for (const AlignedWords& pair : sequence.pairs) {
    words += pair.edit == Edit::correct
                 ? html("{} ", pair.reference)
                 : html("<mark><del>{}</del> <ins>{}</ins></mark> ", pair.reference, pair.hypothesis);
  }
  return html("<tr><th>{}</th><td>{}</td><td>{}</td></tr>\n", sequence.tag, sequence.counts.errors(), words);
}

}  // namespace

std::string summarize_errors(const ErrorAnalysis& analysis) {
  const ErrorAnalysis::Counts& total = analysis.total();
  const auto [low, high] = analysis.bootstrap_interval();
  return fmt::format("WER {:.2f}% (95% interval {:.2f}% to {:.2f}%), {}",
                     100.0 * double(total.errors()) / double(std::max<int64_t>(total.words(), 1)), 100 * low,
                     100 * high, describe_counts(total));
}

std::string errors_as_text(const ErrorAnalysis& analysis, const std::string& title) {
  std::string text =
      fmt::format("{}, {} sequences\n{}\n", title, analysis.sequences().size(), summarize_errors(analysis));
  for (const auto& [edit, name] : kErrorKinds) {
    text += fmt::format("\nCommonest {}\n", name);
    for (const auto& [pair, count] : analysis.commonest(edit, kListed)) {
      text += fmt::format("{:6}  {}\n", count, describe_confusion(pair));
    }
  }
  text += "\nWorst sequences\n";
  for (const ErrorAnalysis::Sequence* sequence : analysis.worst(kListed)) {
    text += aligned_as_text(*sequence);
  }
  text += "\nAll sequences\n";
  for (const ErrorAnalysis::Sequence& sequence : analysis.sequences()) {
    text += aligned_as_text(sequence);
  }
  return text;
}

std::string errors_as_html(const ErrorAnalysis& analysis, const std::string& title) {
  Html confusions, worst, all;
  for (const auto& [edit, name] : kErrorKinds) {
    Html rows;
    for (const auto& [pair, count] : analysis.commonest(edit, kListed)) {
      rows += html("<tr><td>{}</td><td>{}</td></tr>\n", describe_confusion(pair), count);
    }
    confusions += html("<figure><b>Commonest {}</b><table>{}</table></figure>\n", name, rows);
  }
  for (const ErrorAnalysis::Sequence* sequence : analysis.worst(kListed)) {
    worst += aligned_as_html(*sequence);
  }
  for (const ErrorAnalysis::Sequence& sequence : analysis.sequences()) {
    all += aligned_as_html(sequence);
  }
  const auto table = [](const Html& rows) {
    return html("<div class=\"card\"><table><tr><th>sequence</th><th>errors</th><th>words</th></tr>\n{}</table></div>",
                rows);
  };
  return html(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{0}</title>
<style>{1}</style></head><body><h1>{0}, {2} sequences</h1>
<div class="card">{3}<br><small>A wrong word shows as <mark><del>reference</del> <ins>hypothesis</ins></mark>.</small></div>
<div class="charts">{4}</div><h2>Worst sequences</h2>{5}<h2>All sequences</h2>{6}</body></html>
)",
              title, Html::trusted(kPageStyle), analysis.sequences().size(), summarize_errors(analysis), confusions,
              table(worst), table(all))
      .markup();
}

}  // namespace rtrain
