#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "models.h"
#include "search/classes.h"

// Prompts, and sources that wait for their turn.
namespace rtrain::test {
namespace {

const Lengths kPromptSourceLengths = {9, 4, 8, 12};
const std::vector<Labels> kRaggedPrompts = {{2, 1, 1}, {}, {1}, {1, 2, 1, 2, 2}};

const std::string kScorersOfEachClass = R"(scorers: {
  history: {class: decoder, from: rnn, weight: -0.2}, ctc: {class: ctc, from: ctc, weight: 0.4},
  ngram: {class: ngram, file: "${folder}/lm.arpa", weight: 0.6}, length: {class: length, weight: 0.7},
  prior: {class: prior, file: "${folder}/prior.txt", weight: -0.3}})";

// The key `flat` holds the prompts.
NamedSequences batch_with_prompts(const std::vector<Labels>& prompts = kRaggedPrompts) {
  return {{"data", random_sequences({.lengths = kPromptSourceLengths})}, {"flat", sequences_of(prompts)}};
}

Labels concatenated(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST_CASE("a prompt's score and that of its continuation add up to the score of the whole") {
  const TinyModels models(fmt::format(R"(
out: {{class: beam_search, from: {0}, prompt: flat, vocab_of: flat, beam_size: 99, max_seq_len: 3,
      length_normalization_exponent: 0, {1}}}
prompts: {{class: sample, from: {0}, prompt: flat, vocab_of: flat, max_seq_len: 0, {1}}}
whole: {{class: rerank, from: hyps, vocab_of: flat, weights: {{{0}_score: 1, rnn_score: -0.2, ctc_score: 0.4}}, scorers: {{
  ngram: {{class: ngram, file: "${{folder}}/lm.arpa", weight: 0.6}}, length: {{class: length, weight: 0.7}},
  prior: {{class: prior, file: "${{folder}}/prior.txt", weight: -0.3}}}}}})",
                                      GENERATE("decoder", "lm"), kScorersOfEachClass));
  const auto continuations = models.search(batch_with_prompts());
  const auto prompts = models.search(batch_with_prompts(), "prompts");
  std::vector<std::vector<Labels>> lists;
  for (const Labels& prompt : kRaggedPrompts) {
    lists.emplace_back();
    for (const Labels& labels : all_sequences(1, 2)) {
      lists.back().push_back(concatenated(prompt, labels));
    }
  }
  const auto whole = models.search(TinyModels::batch_of_lists(kPromptSourceLengths, lists), "whole");

  for (size_t i = 0; i < lists.size(); ++i) {
    const Hypothesis& prompt = prompts[i].at(0);
    NBestList sums;
    for (Hypothesis sum : continuations[i]) {
      // The longest have been cut off before their end.
      if (sum.labels.size() < 3) {
        sum.labels = concatenated(prompt.labels, sum.labels);
        sum.score += prompt.score;
        std::ranges::transform(sum.parts, prompt.parts, sum.parts.begin(), std::plus());
        sums.push_back(sum);
      }
    }
    check_same(sums, whole[i]);
  }
}

TEST_CASE("a beam of one continues a language model as greedy sampling does") {
  const TinyModels models(fmt::format(R"(
out: {{class: beam_search, from: {0}, {1}, prompt: flat, beam_size: 1, max_seq_len: 5, length_normalization_exponent: 0}}
greedy: {{class: sample, from: {0}, {1}, prompt: flat, top_k: 1, max_seq_len: 5}}
prompts: {{class: sample, from: {0}, {1}, prompt: flat, max_seq_len: 0}})",
                                      GENERATE("lm", "rnn"),
                                      GENERATE("vocab_of: flat", "bos_label: null, eos_label: null")));
  const auto found = models.search(batch_with_prompts());
  const auto greedy = models.search(batch_with_prompts(), "greedy");
  const auto prompts = models.search(batch_with_prompts(), "prompts");
  for (size_t i = 0; i < found.size(); ++i) {
    const Hypothesis& best = found[i].at(0);
    check_same(greedy[i], {{prompts[i].at(0).score + best.score, concatenated(kRaggedPrompts[i], best.labels), {}}});
    check_same(found[i], models.search(select(batch_with_prompts(), int64_t(i))).at(0));
  }
}

TEST_CASE("a list is the prompt of every source, and start and end labels around a prompt are dropped") {
  const TinyModels models(R"(
out: {class: beam_search, from: decoder, prompt: flat, vocab_of: flat, beam_size: 2}
fixed: {class: beam_search, from: decoder, prompt: [2, 1], vocab_of: flat, beam_size: 2})");
  const NamedSequences batch = batch_with_prompts({{2, 1}, {0, 2, 1}, {2, 1, 0}, {0, 2, 1, 0}});
  const auto found = models.search(batch);
  const auto fixed = models.search(batch, "fixed");
  for (size_t i = 0; i < found.size(); ++i) {
    check_same(fixed[i], found[i]);
  }
}

TEST_CASE("max_seq_len counts the new labels and can depend on the prompt's length") {
  const TinyModels models(
      "out: {class: beam_search, from: rnn, prompt: flat, bos_label: 0, eos_label: null, max_seq_len: 5 - prompt_len}");
  const auto found = models.search(batch_with_prompts());
  for (size_t i = 0; i < found.size(); ++i) {
    CHECK(found[i].at(0).labels.size() == 5 - kRaggedPrompts[i].size());
  }
}

TEST_CASE("sources that wait for their turn get the same lists") {
  const std::string search = GENERATE(values<std::string>({
      "class: beam_search, from: decoder, max_seq_len: source_len - 4",
      "class: beam_search, from: decoder, prompt: flat, " + kScorersOfEachClass,
      "class: beam_search, from: lm, prompt: flat, bos_label: null, max_seq_len: 2 * prompt_len + 1",
      "class: beam_search, from: rnn, prompt: flat, max_seq_len: 2 * prompt_len",
      "class: ctc_search, from: ctc0, blank_index: 0, synchronous: label, " + kScorersOfEachClass,
  }));
  const TinyModels models(fmt::format(R"(
out: {{{0}, vocab_of: flat, beam_size: 3}}
in_turns: {{{0}, vocab_of: flat, beam_size: 3, max_active_seqs: {1}}})",
                                      search, GENERATE(1, 2)));
  const auto together = models.search(batch_with_prompts());
  const auto in_turns = models.search(batch_with_prompts(), "in_turns");
  for (size_t i = 0; i < together.size(); ++i) {
    check_same(in_turns[i], together[i]);
  }
}

// Notes how many rows each call of a module gives.
class RowCounter final : public Observer {
 public:
  void enter(const std::string&) override {}
  void leave(const std::string& path, const at::Tensor& result) override { rows[path].push_back(result.size(0)); }

  std::map<std::string, Lengths> rows;
};

TEST_CASE("a prompt is read in one pass when its source starts, and a waiting source gets no logits") {
  const TinyModels models(R"(
out: {class: beam_search, from: rnn, prompt: flat, bos_label: 0, eos_label: null, beam_size: 1,
      max_seq_len: prompt_len + 1, max_active_seqs: 2})");
  RowCounter counter;
  Context context;
  context.observer = &counter;
  const TestNetwork& network = models.network();
  network->run(network->plan(false, {"out"}), batch_with_prompts(), context);
  // The sources take 4, 1, 2 and 6 steps, and each starts by reading as many labels.
  CHECK(counter.rows["embedded"] == Lengths{4 + 1, 1 + 2, 1 + 1, 1 + 6, 1, 1, 1, 1, 1});
  CHECK(counter.rows["rnn"] == Lengths{2, 2, 2, 2, 1, 1, 1, 1, 1});
}

TEST_CASE("a long prompt over many labels is scored in pieces as the model scores it") {
  const TestNetwork network(R"(
network:
  previous: {class: pad, from: data, padding: [1, 0]}
  next: {class: pad, from: data, padding: [0, 1], value: 7}
  embedded: {class: embedding, from: previous, out_dim: 2}
  logits: {class: linear, from: embedded, out_dim: 70000}
  expected: {class: sequence_score, from: logits, target: next}
  out: {class: sample, from: logits, prompt: next, bos_label: 0, max_seq_len: 0})",
                            {{"data", labels(70000)}}, register_search_classes);
  const NamedSequences batch = {{"data", random_labels({50, 0, 21}, 70000)}};
  CHECK_THAT(network.run(batch, "out.score").values, CloseTo(network.run(batch, "expected").values));
}

TEST_CASE("a prompt that cannot work is refused when the search is built") {
  const auto [options, message] = GENERATE(table<std::string, std::string>({
      {"from: decoder, prompt: [1, 3]", "3 is not one of the model's 3 labels"},
      {"from: decoder, prompt: hyps", "expected whole sequences"},
      {"from: lm, prompt: [1]", "name the data key that it should continue"},
      {"from: lm, prompt: flat, max_seq_len: source_len", "source_len"},
      {"from: decoder, max_active_seqs: 0", "at least 1"},
  }));
  CHECK_THROWS_WITH(TinyModels("out: {class: beam_search, vocab_of: flat, " + options + "}"),
                    Catch::Matchers::ContainsSubstring(message));
}

}  // namespace
}  // namespace rtrain::test
