#include "models.h"

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

#include "ops/transfer.h"
#include "search/classes.h"

namespace rtrain::test {
namespace {

constexpr std::string_view kNodes = R"(
hyps: {class: hypotheses, from: flat, lengths: lens}
previous: {class: pad, from: hyps, padding: [1, 0]}
next: {class: pad, from: hyps, padding: [0, 1]}
encoder: {class: linear, from: data, out_dim: 5}
decoder: {class: transformer_decoder, from: previous, encoder: encoder, model_dim: 8, num_layers: 2, num_heads: 2}
other: {class: transformer_decoder, from: previous, encoder: data, model_dim: 4, num_layers: 1, num_heads: 1}
lm: {class: transformer_decoder, from: previous, model_dim: 4, num_layers: 1, num_heads: 2}
embedded: {class: embedding, from: previous, out_dim: 3}
lstm: {class: lstm, from: embedded, out_dim: 5}
rnn: {class: linear, from: lstm, out_dim: 3}
ctc: {class: linear, from: encoder, out_dim: 4}
ctc0: {class: linear, from: encoder, out_dim: 3}
decoder_score: {class: sequence_score, from: decoder, target: next}
other_score: {class: sequence_score, from: other, target: next}
lm_score: {class: sequence_score, from: lm, target: next}
rnn_score: {class: sequence_score, from: rnn, target: next}
ctc_score: {class: ctc_score, from: ctc, target: hyps}
ctc0_score: {class: ctc_score, from: ctc0, target: hyps, blank_index: 0}
)";

constexpr std::string_view kArpa = R"(\data\
ngram 1=4
ngram 2=2
\1-grams:
-1 </s>
-99 <s> -0.5
-0.6 a -0.25
-0.7 b
\2-grams:
-0.2 <s> a
-0.3 a b
\end\
)";

std::string config_of(const std::string& nodes, const ScratchFolder& folder) {
  folder.write("lm.arpa", kArpa);
  folder.write("prior.txt", "-3\n-0.5\n-1.25\n-2\n");
  std::string config = fmt::format("vars: {{folder: '{}'}}\nnetwork:", folder.path().string());
  for (const char c : std::string(kNodes) + nodes) {
    config += c == '\n' ? std::string("\n  ") : std::string(1, c);
  }
  return config;
}

Specs data_specs() {
  Spec words = labels(3);
  words.label_name = [](int64_t label) { return std::vector<std::string>{"</s>", "a", "b"}.at(label); };
  words.bos_label = words.eos_label = 0;
  return {{"data", dense(3)}, {"flat", words}, {"lens", {.kind = Spec::Kind::integer}}, {"scores", {}}};
}

}  // namespace

Sequences sequences_of(const std::vector<Labels>& labels) {
  std::vector<int64_t> joined;
  Lengths lengths;
  for (const Labels& own : labels) {
    joined.insert(joined.end(), own.begin(), own.end());
    lengths.push_back(std::ssize(own));
  }
  return {to_tensor(Array::of(joined)), Layout::make(lengths, at::kCPU)};
}

std::vector<Labels> all_sequences(int32_t first, size_t max_length) {
  std::vector<Labels> all = {{}};
  for (size_t i = 0; i < all.size() && all[i].size() < max_length; ++i) {
    for (int32_t label = first; label < 3; ++label) {
      all.push_back(all[i]);
      all.back().push_back(label);
    }
  }
  return all;
}

TinyModels::TinyModels(const std::string& nodes)
    : network_(config_of(nodes, folder_), data_specs(), register_search_classes) {}

NamedSequences TinyModels::batch(const Lengths& sources, const std::vector<Labels>& list) {
  return batch_of_lists(sources, std::vector(sources.size(), list));
}

NamedSequences TinyModels::batch_of_lists(const Lengths& sources, const std::vector<std::vector<Labels>>& lists) {
  std::vector<Labels> flat(lists.size());
  std::vector<Labels> lengths(lists.size());
  for (size_t i = 0; i < lists.size(); ++i) {
    for (const Labels& labels : lists[i]) {
      flat[i].insert(flat[i].end(), labels.begin(), labels.end());
      lengths[i].push_back(int32_t(labels.size()));
    }
  }
  const Sequences lens = sequences_of(lengths);
  // The first pass gave each hypothesis -1 a label.
  return {{"data", random_sequences({.lengths = sources})},
          {"flat", sequences_of(flat)},
          {"lens", lens},
          {"scores", lens.with_values(-lens.values.to(at::kFloat))}};
}

std::vector<NBestList> TinyModels::search(const NamedSequences& batch, const std::string& name, uint64_t seed) const {
  Context context;
  context.rng = Rng(seed);
  return read_hypotheses(network_->run(network_->plan(false, {name}), batch, context).values, name);
}

void check_same(const NBestList& found, const NBestList& expected) {
  const auto near = [](double value) { return Catch::Approx(value).epsilon(1e-4).margin(1e-4); };
  REQUIRE(found.size() == expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    CAPTURE(i);
    REQUIRE(found[i].labels == expected[i].labels);
    CHECK(found[i].score == near(expected[i].score));
    REQUIRE(found[i].parts.size() == expected[i].parts.size());
    for (size_t part = 0; part < found[i].parts.size(); ++part) {
      CHECK(found[i].parts[part] == near(expected[i].parts[part]));
    }
  }
}

}  // namespace rtrain::test
