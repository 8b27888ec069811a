#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "search/classes.h"
#include "search/models.h"

namespace rtrain::test {
namespace {

// Over the labels 0 to 2, with the blank last.
TestNetwork tiny_transducer(const std::string& history, const std::string& search, const std::string& loss = "") {
  return {fmt::format(R"(
network:
  acoustic: {{class: linear, from: data, out_dim: 4}}
  previous: {{class: pad, from: classes, padding: [1, 0], value: 1}}
  embedded: {{class: embedding, from: previous, out_dim: 4}}
  decoder:  {{class: transformer_decoder, from: previous, model_dim: 4, num_heads: 2, num_layers: 1}}
  lm:       {{class: linear, from: embedded, out_dim: 4}}
  history:  {{{}}}
  joint:    {{class: joint, from: [acoustic, history], out_dim: 4}}
  out:      {{class: transducer_search, from: joint, {}}}
losses:
  rnnt: {{class: transducer, from: joint, target: classes, {}}})",
                      history, search, loss),
          {{"data", dense(3)}, {"classes", labels(3)}},
          register_search_classes};
}

const std::string kLstmHistory = "class: lstm, from: embedded, out_dim: 4";

std::vector<NBestList> transducer_lists(const TestNetwork& net, const Sequences& data) {
  Context context;
  const Plan plan = net->plan(false, {"out", "out.frames", "out.confidences"});
  return read_hypotheses(net->run(plan, {{"data", data}}, context).values, "out");
}

double log_probability_by_loss(const TestNetwork& net, const Sequences& data, const Labels& labels) {
  const at::NoGradGuard no_gradients;
  return -net.losses({{"data", data}, {"classes", sequences_of({labels})}}).at(0).sum.item<double>();
}

TEST_CASE("a wide transducer search gives each label sequence the probability that the loss does") {
  const std::string history = GENERATE(values<std::string>(
      {kLstmHistory, "class: conv, from: embedded, out_dim: 4, filter_size: 2, dilation_rate: 2, padding: causal",
       "class: linear, from: decoder, out_dim: 4"}));
  const std::string topology = GENERATE("standard", "monotonic");
  CAPTURE(history, topology);
  const TestNetwork net = tiny_transducer(history, "beam_size: 999, max_symbols_per_frame: 2", "topology: " + topology);
  const Sequences data = random_sequences({.lengths = {2, 0, 1}});
  const std::vector<NBestList> lists = transducer_lists(net, data);

  // All sequences of up to two labels a frame, or one.
  CHECK(lists[0].size() == (topology == "standard" ? 121 : 13));
  CHECK(lists[1].size() == 1);
  for (const int64_t source : {0, 2}) {
    CHECK(std::ranges::is_sorted(lists[source], std::greater(), &Hypothesis::score));
    for (const Hypothesis& hypothesis : lists[source]) {
      // Longer ones have paths that the limit rules out.
      if (hypothesis.labels.size() <= 2) {
        CHECK(hypothesis.score ==
              Catch::Approx(log_probability_by_loss(net, data.select(source), hypothesis.labels)).margin(1e-4));
      }
      CHECK(std::ranges::is_sorted(hypothesis.spans, {}, &LabelSpan::begin));
    }
  }
}

TEST_CASE("the greedy transducer search is a beam of one when a label uses up a frame") {
  const Sequences data = random_sequences({.lengths = {30, 0, 1, 11}});
  const auto greedy = transducer_lists(tiny_transducer(kLstmHistory, "", "topology: monotonic"), data);
  const auto narrow = transducer_lists(tiny_transducer(kLstmHistory, "beam_size: 1", "topology: monotonic"), data);
  REQUIRE(greedy[0][0].labels.size() > 3);
  for (size_t i = 0; i < greedy.size(); ++i) {
    check_same(greedy[i], narrow[i]);
    CHECK(std::ranges::equal(greedy[i][0].spans, narrow[i][0].spans, {}, &LabelSpan::begin, &LabelSpan::begin));
  }
}

TEST_CASE("a transducer search keeps to its symbols a frame, and batch mates change nothing") {
  const std::string beam = GENERATE("", ", beam_size: 3");
  const TestNetwork net = tiny_transducer(kLstmHistory, "max_symbols_per_frame: 2" + beam);
  // Labels are far likelier than the blank.
  net.parameter("joint.bias").detach()[3] = -20;
  const Sequences data = random_sequences({.lengths = {0, 19, 3}});
  const std::vector<NBestList> together = transducer_lists(net, data);
  for (int64_t i = 0; i < 3; ++i) {
    check_same(together[i], transducer_lists(net, data.select(i))[0]);
    const std::vector<LabelSpan>& spans = together[i][0].spans;
    for (int64_t frame = 0; frame < data.layout->lengths()[i]; ++frame) {
      CHECK(std::ranges::count(spans, frame, &LabelSpan::begin) <= 2);
    }
    CHECK((!beam.empty() || std::ssize(spans) == 2 * data.layout->lengths()[i]));
  }
}

TEST_CASE("a transducer search adds its scorers, also with a negative weight") {
  const TestNetwork net = tiny_transducer(kLstmHistory,
                                          "beam_size: 99, scorers: {size: {class: length, weight: 2}, lm: {class: "
                                          "decoder, from: lm, weight: -0.5, bos_label: 1, eos_label: 3}}",
                                          "topology: monotonic");
  const Sequences data = random_sequences({.lengths = {3}});
  const NBestList list = transducer_lists(net, data)[0];
  REQUIRE(list.size() == 40);
  for (const Hypothesis& hypothesis : list) {
    const at::Tensor lm =
        net.run({{"classes", sequences_of({hypothesis.labels})}}, "lm").values.detach().log_softmax(1);
    auto lm_score = lm[-1][3].item<double>();
    for (int64_t i = 0; i < std::ssize(hypothesis.labels); ++i) {
      lm_score += lm[i][hypothesis.labels[i]].item<double>();
    }
    const double own = log_probability_by_loss(net, data, hypothesis.labels);
    const auto size = double(hypothesis.labels.size());
    check_same({hypothesis}, {{own + 2 * size - 0.5 * lm_score, hypothesis.labels, {own, size, lm_score}}});
  }
}

TEST_CASE("a transducer's parts must agree") {
  using Catch::Matchers::ContainsSubstring;
  CHECK_THROWS_WITH(tiny_transducer(kLstmHistory, "topology: monotonic"),
                    ContainsSubstring("all users of a joint need the same"));
  CHECK_THROWS_WITH(tiny_transducer(kLstmHistory, "", "blank_index: 0"),
                    ContainsSubstring("give both the same blank_index"));
  CHECK_THROWS_WITH(tiny_transducer(kLstmHistory + ", direction: -1", ""), ContainsSubstring("looks ahead"));
  CHECK_THROWS_WITH(tiny_transducer("class: embedding, from: classes, out_dim: 4", ""),
                    ContainsSubstring("must start at a pad node"));
  CHECK_THROWS_WITH(tiny_transducer("class: lstm, from: embedded, out_dim: 5", ""),
                    ContainsSubstring("need the same features"));
}

}  // namespace
}  // namespace rtrain::test
