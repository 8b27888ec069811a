#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

#include "base/json.h"
#include "config/config.h"
#include "formats/text_file.h"
#include "metrics/error_analysis.h"
#include "metrics/text_metrics.h"
#include "support/scratch_folder.h"

// scripts/peer/make_speech_cases.py has recorded the results of sclite and sacreBLEU.
namespace rtrain {
namespace {

Value::List recorded_cases(const char* name) {
  return parse_json(read_text(test::fixture("fixtures/speech_cases.json"))).at(name).as_list();
}

TEST_CASE("substitutions, deletions and insertions are those that sclite counts") {
  ErrorAnalysis analysis;
  for (const Value& recorded : recorded_cases("sclite")) {
    analysis.add("", recorded.at("reference").as_string(), recorded.at("hypothesis").as_string());
    const ErrorAnalysis::Sequence& added = analysis.sequences().back();
    CAPTURE(added.reference, added.hypothesis);
    CHECK(std::vector(added.counts.edits.begin(), added.counts.edits.end()) == recorded.at("counts").as_ints());
  }
}

TEST_CASE("the bootstrap interval is that of a binomial for sequences of one word") {
  ErrorAnalysis analysis;
  for (int i = 0; i < 400; ++i) {
    analysis.add(std::to_string(i), "a", i % 5 == 0 ? "b" : "a");
  }
  // 0.2 +- 1.96 * sqrt(0.2 * 0.8 / 400)
  CHECK(analysis.bootstrap_interval().first == Catch::Approx(0.161).margin(0.006));
  CHECK(analysis.bootstrap_interval().second == Catch::Approx(0.239).margin(0.006));
  CHECK(analysis.commonest(Edit::substitution, 5).at(0).count == 80);
  CHECK(analysis.worst(3).at(1)->tag == "5");
}

TEST_CASE("BLEU with the tokenization 13a and chrF are sacreBLEU's") {
  for (const Value& recorded : recorded_cases("translation")) {
    for (const auto& [name, options] : {std::pair("bleu", "{class: bleu, tokenize: 13a}"), {"chrf", "{class: chrf}"}}) {
      const std::unique_ptr<TextMetric> metric = make_text_metric(Config::parse(options).root());
      TextMetric::Counts total = metric->count("", "");
      const std::vector<std::string> references = recorded.at("references").as_strings();
      for (size_t i = 0; const std::string& hypothesis : recorded.at("hypotheses").as_strings()) {
        std::ranges::transform(total, metric->count(hypothesis, references[i++]), total.begin(), std::plus());
      }
      CHECK(metric->value(total) == Catch::Approx(recorded.at(name).as_number()));
    }
  }
}

}  // namespace
}  // namespace rtrain
