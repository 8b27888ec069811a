#include "metrics/text_metrics.h"

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

#include "config/config.h"

namespace rtrain {
namespace {

using Catch::Approx;
using Texts = std::vector<std::string>;

std::unique_ptr<TextMetric> metric_of(const std::string& options) {
  return make_text_metric(Config::parse("metric: " + options).root().child("metric"));
}

double score(const std::string& name, const Texts& hypotheses, const Texts& references) {
  const auto metric = metric_of(name);
  TextMetric::Counts total(metric->count("", "").size());
  for (size_t i = 0; i < hypotheses.size(); ++i) {
    const TextMetric::Counts counts = metric->count(hypotheses[i], references[i]);
    for (size_t k = 0; k < total.size(); ++k) {
      total[k] += counts.at(k);
    }
  }
  return metric->value(total);
}

const Texts kHypotheses = {"the cat sat on the mat today", "a b", "größe der straße ist gut", "x"};
const Texts kReferences = {"the cat is on the mat", "a b c d e", "die größe der straße ist gut", ""};

TEST_CASE("BLEU has the values of sacreBLEU 2.6 without tokenizing") {
  CHECK(score("bleu", kHypotheses, kReferences) == Approx(48.83746114286732));
  CHECK(score("bleu", {"a b c d e"}, {"a b x d e"}) == Approx(30.213753973567677));
  CHECK(score("bleu", {"the the the the the"}, {"the cat the dog"}) == Approx(12.70331870386537));
  CHECK(score("bleu", {"a b c"}, {"a b c"}) == 0);
  CHECK(score("bleu", {"q r s t"}, {"a b c d"}) == 0);
  CHECK(score("bleu", {""}, {"a"}) == 0);
}

TEST_CASE("word and character error rates have the values of jiwer") {
  CHECK(score("wer", kHypotheses, kReferences) == Approx(0.4117647058823529));
  CHECK(score("cer", kHypotheses, kReferences) == Approx(0.3448275862068966));
  CHECK(score("wer", {"a  b\tc", " x "}, {"a b c", "x y"}) == Approx(0.6));
  CHECK(score("cer", {"a  b\tc", " x "}, {"a b c", "x y"}) == Approx(0.5));
  CHECK(score("wer", {"a\t\tb"}, {"a b"}) == 0);
  CHECK(score("wer", {"a b"}, {""}) == 2);
  CHECK(score("cer", {""}, {""}) == 0);
}

TEST_CASE("a metric can ignore case and punctuation") {
  const Texts found = {"ÄRGER wont REENTER"}, wanted = {"Ärger – won't re-enter!"};
  CHECK(score("{class: wer, ignore_case: true, ignore_punctuation: true}", found, wanted) == 0);
  CHECK(score("{class: wer, ignore_case: true}", found, wanted) == 0.75);
  CHECK(score("{class: wer, ignore_punctuation: true}", found, wanted) == Approx(2.0 / 3));
  CHECK(metric_of("{class: wer, ignore_punctuation: true}")->count_words(wanted[0]) == 3);
}

TEST_CASE("the sequence error is the share of texts that differ") {
  CHECK(score("sequence_error", {"a b", "a", "", ""}, {"a b", "a b", "", "c"}) == 0.5);
}

TEST_CASE("a cut UTF-8 sequence counts as one wrong character") { CHECK(score("cer", {"gr\xc3"}, {"grün"}) == 0.5); }

TEST_CASE("an oracle takes the hypothesis with the fewest errors") {
  const Texts list = {"x y c", "a b x", "x"};
  CHECK(metric_of("wer")->count_list(list, "a b c") == TextMetric::Counts{2, 3});
  CHECK(metric_of("{class: wer, oracle: true}")->count_list(list, "a b c") == TextMetric::Counts{1, 3});
  CHECK_THROWS_AS(metric_of("{class: bleu, oracle: true}"), InputError);
}

}  // namespace
}  // namespace rtrain
