#include <ATen/TensorOperators.h>
#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <map>
#include <numbers>

#include "models.h"
#include "ops/transfer.h"

namespace rtrain::test {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

const Lengths kSources = {3, 0, 1, 4};

const std::string kScorers = R"(
  scorers:
    other: {class: decoder, from: other, weight: 0.5}
    lm: {class: decoder, from: lm, weight: 0.3}
    rnn: {class: decoder, from: rnn, weight: -0.2}
    second: {class: ctc, from: ctc, weight: 0.4}
    ngram: {class: ngram, file: "${folder}/lm.arpa", weight: 0.6}
    prior: {class: prior, file: "${folder}/prior.txt", weight: -0.3}
    length: {class: length, weight: 0.7}
)";

// The same sum as that of `model_score` and kScorers, with the networks run on whole hypotheses.
std::string rerank_by_all(const std::string& model_score) {
  return R"(
all:
  class: rerank
  from: hyps
  vocab_of: flat
  weights: {)" +
         model_score + R"(: 0.8, other_score: 0.5, lm_score: 0.3, rnn_score: -0.2, ctc_score: 0.4}
  scorers:
    ngram: {class: ngram, file: "${folder}/lm.arpa", weight: 0.6}
    prior: {class: prior, file: "${folder}/prior.txt", weight: -0.3}
    length: {class: length, weight: 0.7}
)";
}

std::string search_with_scorers(const std::string& name, const std::string& from, int beam_size) {
  return fmt::format("\nout:\n  class: {}\n  from: {}\n  weight: 0.8\n  vocab_of: flat\n  beam_size: {}{}", name, from,
                     beam_size, kScorers);
}

// The possible hypotheses of a reranked list, as a search would score and order them.
NBestList as_search_result(NBestList list, double length_exponent) {
  std::erase_if(list, [](const Hypothesis& hypothesis) { return std::isinf(hypothesis.score); });
  for (Hypothesis& hypothesis : list) {
    hypothesis.score /= std::pow(double(hypothesis.labels.size() + 1), length_exponent);
  }
  sort_by_score(list);
  return list;
}

NBestList without_parts(NBestList list) {
  for (Hypothesis& hypothesis : list) {
    hypothesis.parts.clear();
  }
  return list;
}

NBestList shorter_than(size_t limit, NBestList list) {
  std::erase_if(list, [&](const Hypothesis& hypothesis) { return hypothesis.labels.size() >= limit; });
  return list;
}

std::vector<Labels> labels_of(const NBestList& list) {
  std::vector<Labels> labels(list.size());
  std::ranges::transform(list, labels.begin(), &Hypothesis::labels);
  return labels;
}

TEST_CASE("a wide beam search is an exhaustive one") {
  const double exponent = GENERATE(0.0, 0.6);
  const TinyModels models(fmt::format(R"(
out: {{class: beam_search, from: decoder, vocab_of: flat, beam_size: 99, max_seq_len: 4,
       length_normalization_exponent: {}}}
all: {{class: rerank, from: hyps, weights: {{decoder_score: 1}}}})",
                                      exponent));
  const NamedSequences batch = TinyModels::batch(kSources, all_sequences(1, 3));
  const auto found = models.search(batch);
  const auto all = models.search(batch, "all");
  for (size_t i = 0; i < kSources.size(); ++i) {
    // 15 have ended, and 16 are cut off.
    CHECK(found[i].size() == 31);
    check_same(shorter_than(4, found[i]), without_parts(as_search_result(all[i], exponent)));
  }
}

TEST_CASE("a wide beam search with every kind of scorer is an exhaustive one") {
  const TinyModels models(search_with_scorers("beam_search", "decoder", 99) + "  max_seq_len: source_len + 1" +
                          rerank_by_all("decoder_score"));
  const NamedSequences batch = TinyModels::batch(kSources, all_sequences(1, 4));
  const auto found = models.search(batch);
  const auto all = models.search(batch, "all");
  for (size_t i = 0; i < kSources.size(); ++i) {
    check_same(found[i], as_search_result(all[i], 1));
  }
}

TEST_CASE("a wide CTC search with every kind of scorer is an exhaustive one") {
  const TinyModels models(search_with_scorers("ctc_search", "ctc0", 99) + "  blank_index: 0\n  synchronous: " +
                          GENERATE(as<std::string>(), "time", "label") + rerank_by_all("ctc0_score"));
  const NamedSequences batch = TinyModels::batch(kSources, all_sequences(1, 4));
  const auto found = models.search(batch);
  const auto all = models.search(batch, "all");
  for (size_t i = 0; i < kSources.size(); ++i) {
    check_same(found[i], as_search_result(all[i], 0));
  }
}

TEST_CASE("a wide CTC search sums over all paths") {
  const TinyModels models(fmt::format("out: {{class: ctc_search, from: ctc, beam_size: 99, synchronous: {}}}",
                                      GENERATE(as<std::string>(), "time", "label")));
  const NamedSequences batch = TinyModels::batch({4});
  const Array probs = to_array(models.network().run(batch, "ctc").values.detach().softmax(1));

  std::map<Labels, double> sums;
  for (int path = 0; path < 256; ++path) {
    Labels labels;
    double probability = 1;
    for (int t = 0, last = 3; t < 4; ++t) {
      const int label = (path >> (2 * t)) % 4;
      probability *= probs.values<float>()[4 * t + label];
      if (label != 3 && label != last) {
        labels.push_back(label);
      }
      last = label;
    }
    sums[labels] += probability;
  }
  NBestList expected;
  for (const auto& [labels, sum] : sums) {
    expected.push_back({std::log(sum), labels, {}});
  }
  sort_by_score(expected);
  check_same(models.search(batch)[0], expected);
}

TEST_CASE("rescoring the output of a narrow search gives back its scores") {
  const TinyModels models(search_with_scorers("ctc_search", "ctc0", 3) + "  blank_index: 0\n  synchronous: " +
                          GENERATE(as<std::string>(), "time", "label") + rerank_by_all("ctc0_score"));
  const Lengths sources = {200, 0, 9};
  const auto found = models.search(TinyModels::batch(sources));
  const auto again = models.search(
      TinyModels::batch_of_lists(sources, {labels_of(found[0]), labels_of(found[1]), labels_of(found[2])}), "all");
  for (size_t i = 0; i < sources.size(); ++i) {
    check_same(again[i], found[i]);
  }
}

TEST_CASE("a search feeds a rerank within one network") {
  const TinyModels models(R"(
first: {class: ctc_search, from: ctc, beam_size: 4, vocab_of: flat, scorers: {lm: {class: decoder, from: lm}}}
found: {class: hypotheses, from: first}
again: {class: ctc_score, from: ctc, target: found}
by_nodes: {class: rerank, from: found, weights: {again: 1, first.scores.lm: 1}}
by_scorers: {class: rerank, from: first, vocab_of: flat,
             scorers: {ctc: {class: ctc, from: ctc}, lm: {class: decoder, from: lm}}})");
  const NamedSequences batch = TinyModels::batch(kSources);
  const auto first = models.search(batch, "first");
  const auto reranked = models.search(batch, GENERATE("by_nodes", "by_scorers"));
  for (size_t i = 0; i < kSources.size(); ++i) {
    check_same(reranked[i], first[i]);
  }
}

TEST_CASE("n-gram, prior and length scores have the values worked out by hand") {
  const TinyModels models(R"(
out:
  class: rerank
  from: hyps
  vocab_of: flat
  weights: {scores: 2}
  scorers:
    ngram: {class: ngram, file: "${folder}/lm.arpa", weight: 0}
    prior: {class: prior, file: "${folder}/prior.txt", weight: 0}
    length: {class: length, weight: 3})");
  const double ln10 = std::numbers::ln10;
  check_same(models.search(TinyModels::batch({1}, {{}, {1, 2}, {2, 1, 1}}))[0],
             {{3, {2, 1, 1}, {-3, ln10 * (-0.5 - 0.7 - 0.6 - 0.25 - 0.6 - 0.25 - 1), -2.25, 3}},
              {2, {1, 2}, {-2, ln10 * (-0.2 - 0.3 - 1), -1.75, 2}},
              {0, {}, {0, ln10 * (-0.5 - 1), 0, 0}}});
}

TEST_CASE("a source gets the same list alone and in a batch") {
  const TinyModels models(GENERATE(values<std::string>({
      "out: {class: beam_search, from: decoder, vocab_of: flat, beam_size: 2}",
      "out: {class: beam_search, from: decoder, vocab_of: flat, beam_size: 3, max_seq_len: 5}",
      search_with_scorers("beam_search", "decoder", 2),
      "out: {class: ctc_search, from: ctc}",
      "out: {class: ctc_search, from: ctc, beam_size: 2}",
      search_with_scorers("ctc_search", "ctc", 3),
      "even: {class: subtract_prior, from: ctc, file: '${folder}/prior.txt'}\nout: {class: ctc_search, from: even}",
      "out: {class: rerank, from: hyps, weights: {scores: 1, decoder_score: 1, ctc_score: 0, rnn_score: 1}}",
      "out: {class: sample, from: decoder, prompt: flat, vocab_of: flat, top_k: 1, max_seq_len: 4}",
  })));
  const NamedSequences batch = TinyModels::batch_of_lists(
      {7, 0, 1, 4, 2}, {{{1, 2, 2}, {}, {2}}, {{}}, {{1}, {2, 1}}, {}, {{2}, {1}, {1, 1}, {2, 1, 2, 1}}});
  const auto together = models.search(batch);
  for (int i = 0; i < 5; ++i) {
    CAPTURE(i);
    CHECK(!together.at(i).empty());
    check_same(together[i], models.search(select(batch, i)).at(0));
  }
}

TEST_CASE("zero steps give one empty hypothesis") {
  const TinyModels models("out: {class: beam_search, from: decoder, vocab_of: flat, max_seq_len: 0}");
  check_same(models.search(TinyModels::batch({3}))[0], {{0, {}, {}}});
}

TEST_CASE("of equal candidates the better hypothesis and then the lower label wins") {
  const TinyModels models(R"(
wide: {class: linear, from: data, out_dim: 40}
out: {class: ctc_search, from: wide, weight: 0, beam_size: 3, synchronous: label, scorers: {length: length}})");
  CHECK(labels_of(models.search(TinyModels::batch({1}))[0]) == std::vector<Labels>{{0, 0}, {0, 1}, {0, 2}});
}

TEST_CASE("a label above a tie stays in the beam, with the lowest of the tied ones") {
  const TinyModels models(R"(
wide: {class: linear, from: data, out_dim: 9}
out:
  class: ctc_search
  from: wide
  weight: 0
  beam_size: 3
  synchronous: label
  scorers: {prior: {class: prior, file: '${folder}/p.txt'}, length: {class: length, weight: 3}})");
  models.folder().write("p.txt", "-3 -2 -3 -2 -2 -2 -2 -1");
  CHECK(labels_of(models.search(TinyModels::batch({1}))[0]) == std::vector<Labels>{{7, 7}, {7, 1}, {7, 3}});
}

TEST_CASE("greedy CTC merges runs before it drops blanks") {
  const TinyModels models("out: {class: ctc_search, from: data, blank_index: 1}");
  const at::Tensor logits = to_tensor(Array::of<float>({2, 0, 0, 2, 0, 0, 0, 2, 0, 2, 0, 0, 0, 0, 2}, {5, 3}));
  const double frame = 2 - std::log(std::exp(2) + 2);
  check_same(models.search({{"data", {logits, Layout::make({5}, at::kCPU)}}})[0], {{5 * frame, {0, 0, 2}, {}}});
}

TEST_CASE("a prior is read from lines or JSON, and subtracted from each frame") {
  const auto [name, text] = GENERATE(table<std::string, std::string>(
      {{"p.txt", "\xEF\xBB\xBF-1\r\n\r\n-2.0e0\r\n-4"}, {"p.txt", "-1 -2 -4\n"}, {"p.json", "[-1, -2.0, -4]"}}));
  const TinyModels models("out: {class: subtract_prior, from: data, scale: 0.5, file: '${folder}/" + name + "'}");
  models.folder().write(name, text);
  const Sequences data = random_sequences({.lengths = {2, 0, 1}});
  CHECK_THAT(models.network().run(data).values, CloseTo(data.values + to_tensor(Array::of<float>({0.5, 1, 2}))));
}

TEST_CASE("a faulty prior is refused when it is first used") {
  const auto [text, message] = GENERATE(table<std::string, std::string>(
      {{"-1\n0.25\n-1\n", "p.txt:2: expected a log-probability"}, {"-1\n-2\n", "2 values, but 3 labels"}}));
  const TinyModels models("out: {class: subtract_prior, from: data, file: '${folder}/p.txt'}");
  models.folder().write("p.txt", text);
  CHECK_THROWS_WITH(models.network().run(random_sequences({.lengths = {2}})), ContainsSubstring(message));
}

TEST_CASE("a search that cannot work is refused when it is built") {
  const auto [node, message] = GENERATE(table<std::string, std::string>({
      {"{class: beam_search, from: decoder, bos_label: 0}", "out.eos_label: a label is needed"},
      {"{class: beam_search, from: decoder, bos_label: 3, eos_label: 0}", "3 is not one of the model's 3 labels"},
      {"{class: beam_search, from: lm, vocab_of: flat}", "no encoder"},
      {"{class: ctc_search, from: ctc, vocab_of: data}", "has no vocabulary"},
      {"{class: ctc_search, from: ctc, scorers: {lm: {class: ngram, file: x}}}", "vocab_of"},
      {"{class: ctc_search, from: ctc, scorers: {ctc: length}}", "already names"},
      {"{class: ctc_search, from: encoder, scorers: {x: {class: ctc, from: ctc0}}}", "share a vocabulary"},
      {"{class: rerank, from: hyps, weights: {lm: 1}}", "one number for each hypothesis"},
      {"{class: rerank, from: hyps}", "nothing to rank by"},
      {"{class: sample, from: lm, vocab_of: flat, temperature: 0}", "not above 0"},
  }));
  CHECK_THROWS_WITH(TinyModels("out: " + node), ContainsSubstring(message));
}

TEST_CASE("lengths that do not fit the joined hypotheses fail the run") {
  const TinyModels models("out: {class: rerank, from: hyps, weights: {scores: 1}}");
  NamedSequences batch = TinyModels::batch({1}, {{1, 2}, {1}});
  batch["lens"] = sequences_of({{2, 2}});
  CHECK_THROWS_WITH(models.search(batch), ContainsSubstring("adds up to 4, but `from` has 3"));
}

TEST_CASE("a model that gives nan fails the search") {
  const TinyModels models("out: {class: ctc_search, from: ctc, beam_size: 2}");
  const NamedSequences batch = TinyModels::batch({3});
  batch.at("data").values[1].fill_(NAN);
  CHECK_THROWS_WITH(models.search(batch), ContainsSubstring("nan"));
}

TEST_CASE("samples follow the model's distribution") {
  constexpr int kSamples = 4000;
  const TinyModels models(R"(
out: {class: sample, from: rnn, vocab_of: flat, num_samples: 4000, max_seq_len: 3}
all: {class: rerank, from: hyps, weights: {rnn_score: 1}})");
  const NamedSequences batch = TinyModels::batch({1}, all_sequences(1, 2));
  const NBestList samples = models.search(batch)[0];
  const NBestList all = models.search(batch, "all")[0];
  for (const Hypothesis& expected : all) {
    const double probability = std::exp(expected.score);
    const double share = double(std::ranges::count(samples, expected.labels, &Hypothesis::labels)) / kSamples;
    CHECK(share == Approx(probability).margin(4 * std::sqrt(probability / kSamples)));
  }
  CHECK(labels_of(samples) == labels_of(models.search(batch)[0]));
  CHECK(labels_of(samples) != labels_of(models.search(batch, "out", 1)[0]));
}

TEST_CASE("temperature, top_k and top_p reshape the distribution") {
  const auto [option, shares] = GENERATE(table<std::string, std::vector<double>>({
      {"temperature: 1", {0.2, 0.5, 0.3}},
      {"temperature: 0.5", {0.04 / 0.38, 0.25 / 0.38, 0.09 / 0.38}},
      {"top_k: 2", {0, 0.625, 0.375}},
      {"top_p: 0.6", {0, 0.625, 0.375}},
      {"top_p: 0", {0, 1, 0}},
      {"top_k: 2, top_p: 0.6", {0, 1, 0}},
  }));
  const TinyModels models(
      "out: {class: sample, from: lm, weight: 0, vocab_of: flat, eos_label: null, num_samples: 4000, max_seq_len: 1, "
      "scorers: {p: {class: prior, file: '${folder}/p.txt'}}, " +
      option + "}");
  models.folder().write("p.txt", fmt::format("{}\n{}\n{}\n", std::log(0.2), std::log(0.5), std::log(0.3)));
  const NBestList samples = models.search(TinyModels::batch({1}))[0];
  for (int32_t label = 0; label < 3; ++label) {
    const double share = double(std::ranges::count(samples, Labels{label}, &Hypothesis::labels)) / 4000;
    CHECK(share == Approx(shares[label]).margin(shares[label] == 0 ? 0 : 0.03));
  }
}

TEST_CASE("a sample starts with its prompt and scores as the model does") {
  const TinyModels models(R"(
out: {class: sample, from: lm, prompt: flat, vocab_of: flat, num_samples: 5, max_seq_len: 500, temperature: 9}
all: {class: rerank, from: hyps, weights: {lm_score: 1}})");
  const auto samples = models.search({{"flat", sequences_of({{2, 1, 2, 0}, {}})}});
  for (const Hypothesis& sample : samples[0]) {
    CHECK(std::ranges::equal(std::span(sample.labels).first(3), Labels{2, 1, 2}));
  }
  for (const NBestList& list : samples) {
    check_same(list, without_parts(models.search(TinyModels::batch({1}, labels_of(list)), "all")[0]));
  }
}

TEST_CASE("a model without start and end labels goes on from its prompt") {
  const TinyModels models("out: {class: sample, from: " + std::string(GENERATE("lm", "rnn")) +
                          ", prompt: flat, bos_label: null, max_seq_len: 6, num_samples: 2}");
  const auto samples = models.search({{"flat", sequences_of({{0, 2}, {}})}});
  CHECK(samples[0].at(1).labels.size() == 8);
  CHECK(samples[0].at(1).labels[1] == 2);
  CHECK(samples[1].at(0).labels.size() == 6);
}

}  // namespace
}  // namespace rtrain::test
