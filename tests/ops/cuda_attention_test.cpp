#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <optional>

#include "base/rng.h"
#include "kernels/attention_tile.h"
#include "ops/attention.h"
#include "ops/both_paths.h"
#include "ops/kv_cache.h"
#include "ops/paths.h"
#include "support/cuda_device.h"

namespace rtrain::test {
namespace {

using AttentionWindow = ops::AttentionWindow;

const std::vector<std::string_view> kTiledTasks = {kernels::PadHeadsTask::kName, kernels::AttentionWeightsTask::kName,
                                                   kernels::AttentionWeightsBackwardTask::kName,
                                                   kernels::PackHeadsTask::kName};

// Of a fused projection.
at::Tensor attend_within(const Lengths& lengths, const at::Tensor& qkv, const ops::Attention& settings) {
  const LayoutPtr layout = Layout::make(lengths, qkv.device());
  return ops::attention(ops::Qkv::fused(qkv), layout, layout, settings);
}

// Of q, and of fused keys and values.
at::Tensor attend_across(const Lengths& queries, const Lengths& keys, const Tensors& x,
                         const ops::Attention& settings) {
  return ops::attention(ops::Qkv::with_fused_kv(x[0], x[1]), Layout::make(queries, x[0].device()),
                        Layout::make(keys, x[0].device()), settings);
}

// x holds qkv, the table and the two biases.
at::Tensor attend_relatively(const Lengths& lengths, const Tensors& x, ops::Attention settings) {
  settings.relative = {x[1], x[2], x[3]};
  return attend_within(lengths, x[0], settings);
}

at::Tensor on_gpu(const at::Tensor& x, at::ScalarType type) { return x.to(type).to(cuda_device()); }

// In float32 some of these jobs are left to tiled attention, but in bfloat16 none is.
void check_flash_attention(const Operation& operation, Tensors inputs) {
  check_cuda_kernels(operation, inputs, inputs.size(), {});
  std::ranges::transform(inputs, inputs.begin(), [](const at::Tensor& x) { return on_gpu(x, at::kBFloat16); });
  const LaunchedTasks launched;
  result_and_gradients(operation, inputs);
  CHECK(launched.count(kernels::RotationTask::kName) > 0);
  CHECK(launched.count(kernels::AttentionWeightsTask::kName) == 0);
}

TEST_CASE("the CUDA kernel for rotary positions matches its twin", "[cuda]") {
  const auto [size, pairs] = GENERATE(table<int64_t, int64_t>({{2, 1}, {17, 5}, {40, 16}, {1000, 500}}));
  const ops::Rotary rotary = {.pairs = pairs, .interleaved = GENERATE(false, true), .base = 500};
  CAPTURE(size, rotary.interleaved);
  seed_torch(1);
  const Operation operation = [&](const Tensors& x) {
    return ops::rotate(x[0], Layout::make({6, 0, 1}, x[0].device())->positions(), 6, rotary);
  };
  check_cuda_kernels(operation, {normal({7, 5, size})}, 1, {kernels::RotationTask::kName});
}

TEST_CASE("tiled attention with relative positions matches its twin", "[cuda]") {
  const auto [size, table_heads, with_bias, spare] = GENERATE(table<int64_t, int64_t, bool, int64_t>(
      {{1, 2, true, 0}, {17, 1, true, 3}, {16, 2, false, 0}, {1000, 2, true, 0}}));
  const Lengths lengths = size == 1000 ? Lengths{1, 0, 3} : Lengths{2, 0, 19, 1};
  const int64_t rows = size == 1000 ? 4 : 22;
  CAPTURE(size);
  const ops::Attention settings = {.heads = 2, .kv_heads = 2, .head_dim = size, .dropout = {.rate = 0.2, .key = 9}};
  seed_torch(2);
  const auto bias = [&] { return with_bias ? normal({2, size}) : at::Tensor(); };
  check_cuda_kernels([&](const Tensors& x) { return attend_relatively(lengths, x, settings); },
                     {normal({rows, 6 * size}, 0.7),
                      normal({2 * (std::ranges::max(lengths) + spare) - 1, table_heads * size}, 0.5), bias(), bias()},
                     2, kTiledTasks);
}

TEST_CASE("tiled attention gives the same in any tiles, with every option", "[cuda]") {
  // One tile; sequences sorted into groups; blocks of queries; single queries.
  const int64_t most_scores = GENERATE(1 << 20, 4 * 21 * 21, 4 * 21 * 8, 1);
  const AttentionWindow window = GENERATE(AttentionWindow{}, AttentionWindow{.left = 5, .right = 1, .chunk_size = 4});
  CAPTURE(most_scores, window.left);
  seed_torch(3);
  const Operation operation = [&](const Tensors& x) {
    const LayoutPtr layout = Layout::make({3, 0, 21, 1, 4}, x[0].device());
    const ops::Attention settings = {.heads = 4,
                                     .kv_heads = 2,
                                     .head_dim = 6,
                                     .scale = 0.3,
                                     .dropout = {.rate = 0.2, .key = 3},
                                     .most_scores = x[0].is_cpu() ? 1 << 20 : most_scores,
                                     .window = window,
                                     .rotary = ops::Rotary{.pairs = 2, .interleaved = false},
                                     .distance_bias = x[4],
                                     .relative = {x[3], x[5], x[6]}};
    return ops::attention(ops::Qkv::separate(x[0], x[1], x[2]), layout, layout, settings);
  };
  check_cuda_kernels(operation,
                     {normal({29, 24}), normal({29, 12}), normal({29, 12}), normal({41, 24}), normal({4, 45}),
                      normal({4, 6}), normal({4, 6})},
                     4, kTiledTasks);
}

TEST_CASE("tiled cross-attention matches its twin, also with more keys than registers hold", "[cuda]") {
  const Lengths queries = {2, 0, 3, 1};
  const Lengths keys = {0, 4, 1000, 1};
  const ops::Attention settings = {.heads = 1,
                                   .head_dim = 3,
                                   .dropout = {.rate = GENERATE(0.0, 0.3), .key = 1},
                                   .most_scores = GENERATE(2000, 1 << 20)};
  seed_torch(4);
  check_cuda_kernels([&](const Tensors& x) { return attend_across(queries, keys, x, settings); },
                     {normal({6, 3}), normal({1005, 6})}, 2, kTiledTasks);
}

TEST_CASE("tiled attention shifts rows that are longer than registers hold", "[cuda]") {
  seed_torch(4);
  const Tensors inputs = {normal({530, 6}), normal({1059, 2}), {}, {}};
  const Operation operation = [](const Tensors& x) {
    return attend_relatively({530}, x, {.head_dim = 2, .window = {.left = 520}});
  };
  const Tensors expected = result_and_gradients(operation, inputs);
  const Tensors found =
      result_and_gradients(operation, {on_gpu(inputs[0], at::kFloat), on_gpu(inputs[1], at::kFloat), {}, {}});
  for (size_t i = 0; i < expected.size(); ++i) {
    CHECK(relative_error(found[i], expected[i]) < 5e-5);
  }
}

TEST_CASE("a nan stays in its own sequence in tiled attention", "[cuda]") {
  seed_torch(5);
  const at::Tensor x = normal({12, 18});
  x[GENERATE(0, 8)] = NAN;
  const at::Tensor table = on_gpu(normal({17, 6}), at::kFloat);
  const Tensors all = result_and_gradients(
      [&](const Tensors& t) { return attend_within({9, 3}, t[0], {.head_dim = 6, .relative = {table}}); },
      {on_gpu(x, at::kFloat)});
  CHECK(all[0][8].isnan().all().item<bool>());
  CHECK(all[0].narrow(0, 9, 3).isfinite().all().item<bool>());
  CHECK(all[1].narrow(0, 9, 3).isfinite().all().item<bool>());
}

TEST_CASE("flash attention matches its twin", "[cuda]") {
  const AttentionWindow window =
      GENERATE(AttentionWindow{}, AttentionWindow::causal(), AttentionWindow{.left = 3, .right = 2});
  ops::Attention settings = {.heads = 2, .kv_heads = 2, .head_dim = 8, .window = window};
  if (GENERATE(false, true)) {
    settings.rotary = {.pairs = 3};
  }
  const Lengths lengths = GENERATE(Lengths{9, 1, 4}, Lengths{13, 0, 1});
  CAPTURE(window.left, window.right, settings.rotary.has_value(), lengths);
  seed_torch(6);
  check_flash_attention([&](const Tensors& x) { return attend_within(lengths, x[0], settings); }, {normal({14, 48})});
}

TEST_CASE("flash attention takes grouped heads, empty sequences and single queries", "[cuda]") {
  const Lengths queries = {1, 0, 1, 1};
  const Lengths keys = {0, 4, 6, 1};
  const ops::Attention settings = {.heads = 4, .kv_heads = 2, .head_dim = 8};
  seed_torch(7);
  check_flash_attention([&](const Tensors& x) { return attend_across(queries, keys, x, settings); },
                        {normal({3, 32}), normal({11, 32})});
}

TEST_CASE("the dropout of flash attention follows the device's seed, forward and backward", "[cuda]") {
  seed_torch(8);
  const at::Tensor qkv = on_gpu(normal({20, 24}), at::kHalf);
  const auto run = [&](uint64_t seed) {
    at::Generator generator = at::globalContext().defaultGenerator(qkv.device());
    generator.set_current_seed(seed);
    const at::Tensor x = qkv.clone().requires_grad_();
    const at::Tensor result = attend_within({12, 8}, x, {.head_dim = 8, .dropout = {.rate = 0.5}});
    result.sum().backward();
    // The result is linear in the values, so this holds only if both passes drop the same weights.
    const at::Tensor through_values = (x.grad() * qkv).narrow(1, 16, 8).sum(at::kFloat);
    CHECK(std::abs((through_values - result.sum(at::kFloat)).item<double>()) < 0.05);
    return result.detach().cpu();
  };
  CHECK(run(1).equal(run(1)));
  CHECK(!run(1).equal(run(2)));
}

TEST_CASE("attention keeps its budget of launches, and never waits", "[cuda]") {
  const at::Device device = cuda_device();
  if (!on_stand_in()) {
    SKIP("only the stand-in has a log");
  }
  const bool relative = GENERATE(false, true);
  const LayoutPtr layout = Layout::make({9, 3}, device);
  const auto leaf = [](at::IntArrayRef sizes, at::ScalarType type) {
    return on_gpu(normal(sizes), type).requires_grad_();
  };
  const at::Tensor gradient = on_gpu(normal({12, 16}), at::kBFloat16);
  for (const bool is_warm : {false, true}) {
    ops::Attention settings = {.heads = 2, .kv_heads = 2, .head_dim = 8, .dropout = {.rate = 0.1}};
    if (relative) {
      settings.relative = {leaf({17, 16}, at::kBFloat16), leaf({2, 8}, at::kFloat), leaf({2, 8}, at::kFloat)};
    }
    const at::Tensor qkv = leaf({12, 48}, at::kBFloat16);
    const DeviceLog log;
    ops::attention(ops::Qkv::fused(qkv), layout, layout, settings).backward(gradient);
    if (is_warm) {
      CAPTURE(log.lines());
      CHECK(log.lines("launch").size() == (relative ? 16 : 5));
      CHECK(log.lines("wait").empty());
      CHECK(log.lines("copy").empty());
    }
  }
}

TEST_CASE("attention over a cache on a GPU equals that on the CPU", "[cuda]") {
  const at::Device device = cuda_device();
  const auto [type, tolerance] =
      GENERATE(table<at::ScalarType, double>({{at::kFloat, 2e-5}, {at::kBFloat16, 0.03}, {at::kHalf, 0.004}}));
  const auto [size, with_extras] = GENERATE(table<int64_t, bool>({{1, false}, {17, true}, {16, false}, {1000, true}}));
  CAPTURE(type, size);
  seed_torch(9);
  const at::Tensor bias = normal({2, 199});
  const auto settings_on = [&](at::Device where) {
    ops::Attention settings = {
        .heads = 2, .kv_heads = with_extras ? 1 : 2, .head_dim = size, .window = AttentionWindow::causal()};
    if (with_extras) {
      settings.window.left = 35;
      settings.rotary = {.pairs = 8, .interleaved = size == 17};
      settings.distance_bias = bias.to(where);
    }
    return settings;
  };
  // Prompts at the start, single labels, a hypothesis that waits, and a prompt among single labels.
  const std::vector<Lengths> steps = {{40, 0, 1}, {1, 1, 1}, {1, 0, 3}, {1, 1, 1}};
  std::array slots = {ops::CacheSlots(3), ops::CacheSlots(3)};
  std::array<ops::KvCache, 2> caches;
  for (const Lengths& counts : steps) {
    const int64_t rows = counts[0] + counts[1] + counts[2];
    const at::Tensor q = normal({rows, 2 * size}).to(type);
    const at::Tensor kv = normal({rows, (with_extras ? 2 : 4) * size}).to(type);
    const auto attend = [&](size_t side, at::Device where, at::ScalarType as) {
      const ops::CacheLookup lookup = slots[side].extend(Layout::make(counts, where));
      slots[side].select({0, 0, 1});
      return caches[side].append_and_attend(ops::Qkv::with_fused_kv(q.to(as).to(where), kv.to(as).to(where)), lookup,
                                            settings_on(where));
    };
    const LaunchedTasks launched;
    const at::Tensor found = attend(0, device, type);
    CHECK((rows == 41 || launched.total() == 1));
    CHECK(launched.count(kernels::CachedAttentionTask::kName) > 0);
    const ops::PlainPaths plain;
    CHECK(relative_error(found, attend(1, at::kCPU, at::kFloat)) < tolerance);
  }
}

TEST_CASE("a GPU reads a cache of several pages, whose slots are used again", "[cuda]") {
  const std::array<at::Device, 2> devices = {cuda_device(), at::kCPU};
  const ops::Attention settings = {.head_dim = 8, .window = AttentionWindow::causal()};
  seed_torch(10);
  Rng rng(1);
  std::array slots = {ops::CacheSlots(30), ops::CacheSlots(30)};
  std::array<ops::KvCache, 2> caches;
  size_t pages = 0;
  for (const int64_t count : {8, 3, 1, 1}) {
    const at::Tensor qkv = normal({30 * count, 24});
    Lengths parents(30);
    std::ranges::generate(parents, [&, next = 0]() mutable { return count == 8 ? next++ : rng.between(0, 29); });
    Tensors results;
    for (size_t side = 0; side < 2; ++side) {
      const ops::CacheLookup lookup = slots[side].extend(Layout::make(Lengths(30, count), devices[side]));
      results.push_back(caches[side].append_and_attend(ops::Qkv::fused(qkv.to(devices[side])), lookup, settings));
      slots[side].select(parents);
      pages = lookup.page_sizes.size();
    }
    CHECK(relative_error(results[0], results[1]) < 2e-5);
  }
  CHECK(pages == 2);
}

TEST_CASE("beams read the encoder's keys in place, also once a source has finished", "[cuda]") {
  const at::Device device = cuda_device();
  const Lengths counts = GENERATE(Lengths{3, 0, 2, 1}, Lengths{40, 0, 2, 1});
  const ops::Attention settings = {.heads = 2, .kv_heads = 2, .head_dim = 8};
  const at::NoGradGuard no_gradients;
  seed_torch(11);
  const at::Tensor memory = normal({156, 32});
  const at::Tensor q = normal({counts[0] + 3, 16});
  const auto attend = [&](at::Device where) {
    const LayoutPtr layout = Layout::make({150, 5, 0, 1}, where);
    return ops::KvCache(memory.to(where)).attend(q.to(where), ops::CacheLookup::of_memory(*layout, counts), settings);
  };
  CHECK(relative_error(attend(device), attend(at::kCPU)) < 2e-5);
  const LaunchedTasks launched;
  attend(device);
  CHECK(launched.count(kernels::CachedAttentionTask::kName) == (counts[0] == 3 ? 1 : 0));
}

}  // namespace
}  // namespace rtrain::test
