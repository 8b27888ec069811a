#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>
#include <vector>

#include "support/network.h"

// Corners of single nodes. The reference cases pin their ordinary results.
namespace rtrain {
namespace {

using Catch::Matchers::ContainsSubstring;
using test::CloseTo;

Sequences whole_numbers(const std::vector<int64_t>& values, const Lengths& lengths) {
  return {at::tensor(values), Layout::make(lengths, at::kCPU)};
}

NamedSequences batch() {
  return {{"a", whole_numbers({2, 0, 2, 1, 3}, {3, 2})},
          {"b", whole_numbers({1, 0, 2}, {3, 0})},
          {"data", test::random_sequences({.lengths = {3, 2}})}};
}

Sequences result_of(const std::string& nodes) {
  return test::network(nodes, {{"a", test::labels(4)}, {"b", test::labels(4)}, {"data", test::dense(3)}})
      .run(batch(), "out");
}

TEST_CASE("a run fails, naming the sequence, when lengths or indices do not fit") {
  const auto [nodes, message] = GENERATE(table<std::string, std::string>({
      {"out: {class: combine, from: [a, b], kind: add}",
       "'a' and 'b' are paired frame by frame, but their lengths are 2 and 0 in sequence 1"},
      {"out: {class: reduce, from: b, mode: max, axis: time}",
       "max over time needs at least one frame, but sequence 1"},
      {"out: {class: gather, from: b, indices: 0, clip_to_valid: true}", "gather over time needs at least one frame"},
      {"out: {class: gather, from: a, indices: 2}", "index 2 is outside the 2 frames of sequence 1"},
      {"out: {class: gather, from: a, indices: -1}", "index -1 is outside the 3 frames of sequence 0"},
      {"out: {class: gather, from: data, indices: a}", "index 3 is outside the 2 frames of sequence 1"},
      {"out: {class: gather, from: data, indices: a, axis: feature}",
       "index 3 is outside the 3 features of sequence 1"},
      {"m: {class: compare, from: [a, 2], kind: equal}\nout: {class: masked_scatter, from: b, mask: m}",
       "their lengths are 3 and 2 in sequence 0"},
      {"c: {class: chunk, from: data, chunk_size: 2, chunk_step: 1}\np: {class: pad, from: c, padding: [1, 0]}\n"
       "out: {class: unchunk, from: p, chunking_layer: c}",
       "'p' and 'c' are paired frame by frame"},
  }));
  CAPTURE(nodes);
  CHECK_THROWS_WITH(result_of(nodes), ContainsSubstring(message));
}

TEST_CASE("whole numbers and booleans go through the nodes that select and combine") {
  const std::string mask = "m: {class: compare, from: [a, 2], kind: equal}\n";
  const auto [nodes, values, lengths] = GENERATE(table<std::string, std::vector<int64_t>, Lengths>({
      {"out: {class: reduce, from: a, mode: argmax, axis: time}", {0, 1}, {1, 1}},
      {"out: {class: reduce, from: a, mode: min, axis: time}", {0, 1}, {1, 1}},
      {"out: {class: reduce, from: b, mode: sum, axis: time}", {3, 0}, {1, 1}},
      {"out: {class: reduce, from: m, mode: sum, axis: time}", {2, 0}, {1, 1}},
      {"out: {class: combine, from: [5, m, a], kind: sub}", {2, 5, 2, 4, 2}, {3, 2}},
      {"out: {class: where, cond: m, from: [7, -7]}", {7, -7, 7, -7, -7}, {3, 2}},
      {"out: {class: gather, from: a, indices: b}", {0, 2, 2}, {3, 0}},
      {"s: {class: masked_select, from: a, mask: m}\nout: {class: masked_scatter, from: s, mask: m, backup: 3}",
       {2, 3, 2, 3, 3},
       {3, 2}},
      {"out: {class: chunk, from: b, chunk_size: 2, chunk_step: 2}", {1, 0, 2}, {2, 1, 0}},
      {"c: {class: chunk, from: b, chunk_size: 2, chunk_step: 2}\nout: {class: unchunk, from: c, chunking_layer: c}",
       {1, 0, 2},
       {3, 0}},
  }));
  CAPTURE(nodes);
  const Sequences result = result_of(mask + nodes);

  CHECK(result.values.scalar_type() == at::kLong);
  CHECK_THAT(result, CloseTo(whole_numbers(values, lengths)));
}

TEST_CASE("chunks of chunks join again, and see what their sequence has without time") {
  const Sequences joined = result_of(R"(
total: {class: reduce, from: data, mode: sum, axis: time}
outer: {class: chunk, from: data, chunk_size: 2, chunk_step: 1}
inner: {class: chunk, from: outer, chunk_size: 1, chunk_step: 1}
moved: {class: combine, from: [total, inner], kind: add}
half:  {class: unchunk, from: moved, chunking_layer: inner}
out:   {class: unchunk, from: half, chunking_layer: outer})");

  CHECK_THAT(joined, CloseTo(result_of(R"(
total: {class: reduce, from: data, mode: sum, axis: time}
out:   {class: combine, from: [total, data], kind: add})")));
}

TEST_CASE("a loss takes a value without time as one frame") {
  const test::TestNetwork net(R"(
network:
  pooled: {class: reduce, from: data, mode: mean, axis: time}
losses:
  ce: {class: cross_entropy, from: pooled, target: speaker})",
                              {{"data", test::dense(3)}, {"speaker", test::labels(3)}});
  const NamedSequences data = {{"data", batch().at("data")}, {"speaker", whole_numbers({2, 0}, {1, 1})}};
  const at::Tensor scores = net.run(data, "pooled").values.log_softmax(1);
  const LossValue loss = net.losses(data).at(0);

  CHECK(loss.count == 2);
  CHECK_THAT(loss.sum, CloseTo(-scores[0][2] - scores[1][0]));
}

TEST_CASE("a layer's dropout shares one mask between all frames unless rf_dropout_broadcast is false") {
  const bool broadcast = GENERATE(true, false);
  const test::TestNetwork net(fmt::format(R"(
rf_dropout_broadcast: {}
network:
  out: {{class: transformer_encoder, from: a, num_layers: 1, model_dim: 32, pos_enc: null,
        dropout: 0.5, att_dropout: 0, input_dropout: 0}})",
                                          broadcast),
                              {{"a", test::labels(4)}});
  const NamedSequences twins = {{"a", whole_numbers({1, 1}, {1, 1})}};
  Context context;
  context.training = true;
  const at::Tensor trained = net.run(twins, "out", context).values;

  CHECK(net.run(twins, "out", context).values.equal(trained));
  context.dropout_keys = Rng(1);
  CHECK_FALSE(net.run(twins, "out", context).values.equal(trained));
  CHECK(trained[0].allclose(trained[1], 1e-4, 1e-4) == broadcast);
  CHECK_FALSE(trained.allclose(net.run(twins, "out").values, 1e-4, 1e-4));
}

}  // namespace
}  // namespace rtrain
