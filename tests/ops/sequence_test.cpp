#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <optional>
#include <set>

#include "base/rng.h"
#include "kernels/cpu/attention.h"
#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/attention_task.h"
#include "ops/both_paths.h"
#include "ops/kv_cache.h"
#include "ops/lstm.h"
#include "ops/paths.h"
#include "ops/transfer.h"

namespace rtrain::test {
namespace {

constexpr int64_t kHeads = 3;

LayoutPtr cpu_layout(const Lengths& lengths) { return Layout::make(lengths, at::kCPU); }

ops::Attention equal_heads(int64_t head_dim, double dropout = 0) {
  return {.heads = kHeads, .kv_heads = kHeads, .head_dim = head_dim, .dropout = {.rate = dropout, .key = 9}};
}

at::Tensor self_attention(const at::Tensor& qkv, const LayoutPtr& layout, const ops::Attention& settings) {
  return ops::attention(ops::Qkv::fused(qkv), layout, layout, settings);
}

TEST_CASE("padding and its removal move rows and gradients to their places") {
  const LayoutPtr layout = Layout::make({2, 0, 1}, at::kCPU);
  const at::Tensor values = to_tensor(Array::of<float>({1, 2, 3})).requires_grad_();
  const at::Tensor padded = layout->padded(values, 9);
  CHECK(padded.equal(to_tensor(Array::of<float>({1, 2, 9, 9, 3, 9}, {3, 2}))));
  const at::Tensor wider = to_tensor(Array::of<float>({1, 2, 3, 4, 5, 6, 7, 8, 9}, {3, 3})).requires_grad_();
  (layout->unpadded(wider) * values.detach()).sum().backward();
  CHECK(wider.grad().equal(to_tensor(Array::of<float>({1, 2, 0, 0, 0, 0, 3, 0, 0}, {3, 3}))));
  (padded * wider.detach().slice(1, 0, 2)).sum().backward();
  CHECK(values.grad().equal(to_tensor(Array::of<float>({1, 2, 7}))));
}

TEST_CASE("self-attention matches the plain path") {
  const LayoutPtr layout = cpu_layout(GENERATE(Lengths{0, 0}, Lengths{1}, Lengths{7, 0, 1, 53, 24}));
  const int64_t size = GENERATE(2, 8, 36);
  const auto [causal, rotary, dropout] =
      GENERATE(table<bool, bool, double>({{false, false, 0}, {true, false, 0}, {false, true, 0.3}, {true, true, 0.3}}));
  CAPTURE(layout->rows(), size, causal, rotary, dropout);
  ops::Attention settings = equal_heads(size, dropout);
  settings.window = causal ? ops::AttentionWindow::causal() : ops::AttentionWindow{};
  if (rotary) {
    settings.rotary = {.pairs = size / 2};
  }
  seed_torch(1);
  check_against_plain([&](const Tensors& t) { return self_attention(t[0], layout, settings); },
                      {normal({layout->rows(), kHeads * 3 * size})}, 1);
}

TEST_CASE("attention with shared heads, a window, a bias and a scale matches the plain path") {
  using Window = ops::AttentionWindow;
  const LayoutPtr layout = cpu_layout({6, 0, 83, 1});
  const Window window = GENERATE(Window{}, Window{.left = 3, .right = 0}, Window{.left = 40, .right = 2},
                                 Window{.left = 5, .right = 1, .chunk_size = 4});
  const auto [size, kv_heads, with_extras] = GENERATE(table<int64_t, int64_t, bool>({{24, 2, false}, {10, 1, true}}));
  CAPTURE(window.left, window.right, size);
  ops::Attention settings = {.heads = 4, .kv_heads = kv_heads, .head_dim = size, .scale = 0.4, .window = window};
  if (with_extras) {
    settings.dropout = {.rate = 0.2, .key = 3};
    settings.rotary = {.pairs = 3, .interleaved = false, .base = 50};
  }
  seed_torch(2);
  const at::Tensor table = with_extras ? normal({2 * 83 - 1, size}) : at::Tensor();
  check_against_plain(
      [&](const Tensors& t) {
        ops::Attention attention = settings;
        attention.distance_bias = t[4];
        attention.relative = {t[3]};
        return ops::attention(ops::Qkv::separate(t[0], t[1], t[2]), layout, layout, attention);
      },
      {normal({90, 4 * size}), normal({90, kv_heads * size}), normal({90, kv_heads * size}), table,
       normal({4, 2 * 85 - 1})},
      4);
}

TEST_CASE("a query sees the keys of its window and no others") {
  std::optional<ops::PlainPaths> plain;
  if (GENERATE(false, true)) {
    plain.emplace();
  }
  // With equal scores and a feature for each key, a result shows which keys were seen.
  const int64_t length = GENERATE(8, 16);
  const LayoutPtr layout = cpu_layout({length});
  const at::Tensor zeros = normal({length, length}, 0);
  const at::Tensor values = zeros.clone().fill_diagonal_(1);
  const auto seen_from_four = [&](const ops::AttentionWindow& window) {
    const at::Tensor result = ops::attention(ops::Qkv::separate(zeros, zeros, values), layout, layout,
                                             {.head_dim = length, .window = window});
    const at::Tensor keys = result[4].nonzero().flatten();
    return Lengths(keys.const_data_ptr<int64_t>(), keys.const_data_ptr<int64_t>() + keys.numel());
  };
  CHECK(seen_from_four(ops::AttentionWindow::causal()) == Lengths{0, 1, 2, 3, 4});
  CHECK(seen_from_four({.left = 2, .right = 1}) == Lengths{2, 3, 4, 5});
  CHECK(seen_from_four({.left = 1, .right = 1, .chunk_size = 3}) == Lengths{2, 3, 4, 5, 6});
}

TEST_CASE("attention with relative positions matches the plain path") {
  const LayoutPtr layout = cpu_layout(GENERATE(Lengths{1}, Lengths{2, 0, 51, 1, 25}));
  const int64_t size = GENERATE(5, 36);
  const auto [table_heads, with_bias, dropout] =
      GENERATE(table<int64_t, bool, double>({{kHeads, true, 0.2}, {1, true, 0}, {kHeads, false, 0}}));
  const int64_t spare = GENERATE(0, 3);
  CAPTURE(layout->rows(), size, table_heads, with_bias, spare);
  const ops::Attention settings = equal_heads(size, dropout);
  seed_torch(2);
  check_against_plain(
      [&](const Tensors& t) {
        ops::Attention attention = settings;
        attention.relative = {t[1], t[2], t[3]};
        return self_attention(t[0], layout, attention);
      },
      {normal({layout->rows(), kHeads * 3 * size}),
       normal({2 * (layout->max_length() + spare) - 1, table_heads * size}),
       with_bias ? normal({kHeads, size}) : at::Tensor(), with_bias ? normal({kHeads, size}) : at::Tensor()},
      2);
}

TEST_CASE("cross-attention matches the plain path, and gives zeros without keys") {
  const LayoutPtr queries = cpu_layout({3, 0, 30, 5});
  const LayoutPtr keys = cpu_layout(GENERATE(Lengths{0, 4, 41, 1}, Lengths{0, 2, 1, 75}, Lengths{0, 0, 0, 0}));
  const auto [size, dropout] = GENERATE(table<int64_t, double>({{12, 0}, {12, 0.25}, {120, 0}}));
  const ops::Attention settings = equal_heads(size, dropout);
  seed_torch(3);
  const Tensors inputs = {normal({queries->rows(), kHeads * size}), normal({keys->rows(), kHeads * 2 * size})};
  const Operation attend = [&](const Tensors& t) {
    return ops::attention(ops::Qkv::with_fused_kv(t[0], t[1]), queries, keys, settings);
  };
  check_against_plain(attend, inputs, 2);
  CHECK(attend(inputs).narrow(0, 0, 3).count_nonzero().item<int64_t>() == 0);
}

TEST_CASE("a part of a projection may serve twice or not at all") {
  const LayoutPtr layout = cpu_layout({11, 2});
  seed_torch(4);
  check_against_plain(
      [&](const Tensors& t) {
        return ops::attention({{t[0], 0, 3}, {t[0], 2, 3}, {t[0], 2, 3}}, layout, layout, equal_heads(4));
      },
      {normal({13, kHeads * 3 * 4})}, 1);
}

TEST_CASE("a fused projection goes into the kernel and gets its gradient without a step between") {
  const at::Tensor qkv = normal({9, kHeads * 3 * 4}).requires_grad_();
  const at::Tensor result = self_attention(qkv, cpu_layout({9}), equal_heads(4));
  REQUIRE(result.grad_fn()->num_outputs() == 1);
  CHECK(result.grad_fn()->next_edge(0).function->name().ends_with("AccumulateGrad"));
}

TEST_CASE("the direct kernel takes the sequences with few queries") {
  const LayoutPtr queries = cpu_layout({5, 30});
  const LayoutPtr keys = cpu_layout({45, 3});
  const ops::Attention settings = equal_heads(32);
  seed_torch(4);
  const ops::Qkv qkv = ops::Qkv::with_fused_kv(normal({35, kHeads * 32}), normal({48, kHeads * 64}));
  const at::Tensor result = normal({35, kHeads * 32}).fill_(NAN);
  kernels::attend_directly(ops::attention_task(settings, *queries, *keys), ops::attention_rows(qkv, result, 32));

  const ops::PlainPaths plain;
  CHECK(relative_error(result.narrow(0, 0, 5), ops::attention(qkv, queries, keys, settings).narrow(0, 0, 5)) < 1e-5);
  CHECK(result.narrow(0, 5, 30).isnan().all().item<bool>());
}

TEST_CASE("rotary positions match the plain path") {
  const ops::Rotary rotary = {.pairs = GENERATE(3, 11), .interleaved = GENERATE(false, true), .base = 500};
  const LayoutPtr layout = cpu_layout({70, 0, 2});
  seed_torch(4);
  check_against_plain([&](const Tensors& t) { return ops::rotate(t[0], layout->positions(), 70, rotary); },
                      {normal({72, kHeads, 22})}, 1);
}

TEST_CASE("the GELU by tanh matches the plain path") {
  seed_torch(4);
  check_against_plain([](const Tensors& t) { return ops::activate(t[0], ops::Activation::gelu_tanh); },
                      {normal({9, 21}, 4)}, 1);
}

TEST_CASE("a nan stays in its own sequence") {
  const LayoutPtr layout = cpu_layout({29, 3});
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
  check_rows([&](const Tensors& t) { return self_attention(t[0], layout, {.head_dim = 6, .relative = {table}}); });
  check_rows([&](const Tensors& t) { return ops::lstm({t[0], layout}, {{normal({18, 20})}, {normal({5, 20})}}, 1); });
}

TEST_CASE("attention over a cache equals causal attention over each hypothesis") {
  const auto [size, left] = GENERATE(table<int64_t, int64_t>({{10, 1000}, {16, 1000}, {16, 35}}));
  const bool on_plain_path = GENERATE(false, true);
  CAPTURE(size, left, on_plain_path);
  const Threads three(3);
  seed_torch(5);
  const ops::Attention settings = {.heads = kHeads,
                                   .kv_heads = kHeads,
                                   .head_dim = size,
                                   .window = {.left = left, .right = 0},
                                   .rotary = ops::Rotary{.pairs = 4},
                                   .distance_bias = normal({kHeads, 999})};
  Rng rng(6);
  ops::CacheSlots slots(7);
  ops::KvCache cache;
  Tensors histories(7, normal({0, kHeads * 3 * size}));
  size_t pages = 0;
  for (int step = 0; step < 12; ++step) {
    const Lengths choices = {0, 1, 1, 3, 40};
    Lengths counts(histories.size());
    std::ranges::generate(counts, [&] { return choices[rng.between(0, 4)]; });
    const LayoutPtr layout = cpu_layout(counts);
    const at::Tensor qkv = normal({layout->rows(), kHeads * 3 * size});
    Tensors expected;
    for (int64_t i = 0; i < layout->size(); ++i) {
      histories[i] = at::cat({histories[i], qkv.narrow(0, layout->offsets()[i], counts[i])});
      const int64_t length = histories[i].size(0);
      expected.push_back(self_attention(histories[i], cpu_layout({length}), settings).slice(0, length - counts[i]));
    }
    std::optional<ops::PlainPaths> plain;
    if (on_plain_path) {
      plain.emplace();
    }
    const ops::CacheLookup lookup = slots.extend(layout);
    CHECK(relative_error(cache.append_and_attend(ops::Qkv::fused(qkv), lookup, settings), at::cat(expected)) < 1e-5);
    pages = lookup.page_sizes.size();

    Lengths parents(7);
    std::ranges::generate(parents, [&] { return rng.between(0, 6); });
    slots.select(parents);
    const Tensors former = histories;
    std::ranges::transform(parents, histories.begin(), [&](int64_t parent) { return former[parent]; });
  }
  CHECK(pages > 1);
}

TEST_CASE("hypotheses share the slots of their ancestors, and those of dead ones are used again") {
  ops::CacheSlots slots(2);
  ops::CacheLookup lookup;
  for (int64_t step = 0; step < 200; ++step) {
    slots.select({step % 2, step % 2, step % 2, 0});
    lookup = slots.extend(cpu_layout({1, 1, 1, 0}));
  }
  std::set<int32_t> rows;
  for (const ops::Slot slot : lookup.slots) {
    rows.insert(slot.row);
  }
  CHECK(lookup.keys->lengths() == Lengths{200, 200, 200});
  CHECK(rows.size() == 199 + 3);
  // Without reuse, the 600 labels would need three pages.
  CHECK(lookup.page_sizes.size() == 1);
}

TEST_CASE("an LSTM matches the plain path in both directions") {
  const LayoutPtr layout = cpu_layout(GENERATE(Lengths{0}, Lengths{1}, Lengths{3, 0, 9, 1, 9, 4, 2, 5, 2}));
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
  CHECK(relative_error(at::stack(steps, 1).flatten(0, 1),
                       ops::lstm({x.flatten(0, 1), cpu_layout({4, 4})}, weights, 1)) < 1e-5);
}

}  // namespace
}  // namespace rtrain::test
