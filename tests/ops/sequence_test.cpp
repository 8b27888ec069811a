#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <optional>

#include "ops/attention.h"
#include "ops/both_paths.h"
#include "ops/lstm.h"
#include "ops/paths.h"

namespace rtrain::test {
namespace {

constexpr int64_t kHeads = 3;

LayoutPtr layout_of(const Lengths& lengths) { return Layout::make(lengths, at::kCPU); }

TEST_CASE("self-attention matches the plain path") {
  const LayoutPtr layout = layout_of(GENERATE(Lengths{0, 0}, Lengths{1}, Lengths{7, 0, 1, 53, 24}));
  const int64_t size = GENERATE(2, 36);
  const auto [causal, rotary, dropout] =
      GENERATE(table<bool, bool, double>({{false, false, 0}, {true, false, 0}, {false, true, 0.3}, {true, true, 0.3}}));
  CAPTURE(layout->rows(), size, causal, rotary, dropout);
  const ops::Attention attention{kHeads, {dropout}, causal, rotary};
  seed_torch(1);
  check_against_plain([&](const Tensors& t) { return ops::self_attention({t[0], layout}, attention); },
                      {normal({layout->rows(), kHeads * 3 * size})}, 1);
}

TEST_CASE("attention with relative positions matches the plain path") {
  const LayoutPtr layout = layout_of(GENERATE(Lengths{1}, Lengths{2, 0, 51, 1, 25}));
  const int64_t size = GENERATE(5, 36);
  const auto [table_heads, with_bias, dropout] =
      GENERATE(table<int64_t, bool, double>({{kHeads, true, 0.2}, {1, true, 0}, {kHeads, false, 0}}));
  const int64_t spare = GENERATE(0, 3);
  CAPTURE(layout->rows(), size, table_heads, with_bias, spare);
  const ops::Attention settings{kHeads, {dropout}};
  seed_torch(2);
  check_against_plain(
      [&](const Tensors& t) {
        ops::Attention attention = settings;
        attention.relative = {t[1], t[2], t[3]};
        return ops::self_attention({t[0], layout}, attention);
      },
      {normal({layout->rows(), kHeads * 3 * size}),
       normal({2 * (layout->max_length() + spare) - 1, table_heads * size}),
       with_bias ? normal({kHeads, size}) : at::Tensor(), with_bias ? normal({kHeads, size}) : at::Tensor()},
      2);
}

TEST_CASE("cross-attention matches the plain path, and gives zeros without keys") {
  const LayoutPtr queries = layout_of({3, 0, 30, 1});
  const LayoutPtr keys = layout_of(GENERATE(Lengths{0, 4, 41, 1}, Lengths{0, 0, 0, 0}));
  const double dropout = GENERATE(0.0, 0.25);
  seed_torch(3);
  const Tensors inputs = {normal({queries->rows(), kHeads * 12}), normal({keys->rows(), kHeads * 24})};
  const Operation attend = [&](const Tensors& t) {
    return ops::cross_attention({t[0], queries}, {t[1], keys}, {kHeads, {dropout}});
  };
  check_against_plain(attend, inputs, 2);
  CHECK(attend(inputs).narrow(0, 0, 3).count_nonzero().item<int64_t>() == 0);
}

TEST_CASE("a nan stays in its own sequence") {
  const LayoutPtr layout = layout_of({29, 3});
  seed_torch(4);
  const at::Tensor x = normal({32, 18});
  x[GENERATE(0, 28)] = NAN;
  const at::Tensor table = normal({57, 6});
  const auto check_rows = [&](const Operation& operation) {
    const Tensors all = result_and_gradients(operation, {x});
    CHECK(all[0][28].isnan().all().item<bool>());
    CHECK(all[0].narrow(0, 29, 3).isfinite().all().item<bool>());
    CHECK(all[1].narrow(0, 29, 3).isfinite().all().item<bool>());
  };
  check_rows([&](const Tensors& t) { return ops::self_attention({t[0], layout}, {.heads = 1, .relative = {table}}); });
  check_rows([&](const Tensors& t) { return ops::lstm({t[0], layout}, {{normal({18, 20})}, {normal({5, 20})}}, 1); });
}

TEST_CASE("attention step by step equals causal attention") {
  const ops::Attention attention{.heads = kHeads, .causal = true, .rotary = GENERATE(false, true)};
  std::optional<ops::PlainPaths> plain;
  if (GENERATE(false, true)) {
    plain.emplace();
  }
  seed_torch(5);
  const at::Tensor qkv = normal({2, 11, kHeads * 3 * 10});
  const at::Tensor cache = qkv.new_full({2, 13, kHeads * 2 * 10}, NAN);
  Tensors steps;
  for (int64_t position = 0; position < 11; ++position) {
    steps.push_back(ops::self_attention_step(qkv.select(1, position), cache, position, attention));
  }
  CHECK(relative_error(at::stack(steps, 1).flatten(0, 1),
                       ops::self_attention({qkv.flatten(0, 1), layout_of({11, 11})}, attention)) < 1e-5);
}

TEST_CASE("an LSTM matches the plain path in both directions") {
  const LayoutPtr layout = layout_of(GENERATE(Lengths{0}, Lengths{1}, Lengths{3, 0, 9, 1, 9, 4, 2, 5, 2}));
  const int64_t size = GENERATE(3, 107);
  const int64_t direction = GENERATE(1, -1);
  CAPTURE(layout->rows(), size, direction);
  seed_torch(6);
  check_against_plain(
      [&](const Tensors& t) { return ops::lstm({t[0], layout}, {{t[1], t[3], true}, {t[2], {}, true}}, direction); },
      {normal({layout->rows(), 6}), normal({4 * size, 6}, 0.5), normal({4 * size, size}, 0.15),
       direction > 0 ? normal({4 * size}) : at::Tensor()},
      3);
}

TEST_CASE("an LSTM step by step equals the whole sequence") {
  seed_torch(7);
  const ops::LstmWeights weights{{normal({3, 20}), normal({20})}, {normal({5, 20})}};
  const at::Tensor x = normal({2, 4, 3});
  ops::LstmState state{x.new_zeros({2, 5}), x.new_zeros({2, 5})};
  Tensors steps;
  for (const at::Tensor& frame : x.unbind(1)) {
    state = ops::lstm_step(frame, state, weights);
    steps.push_back(state.hidden);
  }
  CHECK(relative_error(at::stack(steps, 1).flatten(0, 1), ops::lstm({x.flatten(0, 1), layout_of({4, 4})}, weights, 1)) <
        1e-5);
}

}  // namespace
}  // namespace rtrain::test
