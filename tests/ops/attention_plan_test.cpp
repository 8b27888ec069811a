#include "ops/attention_plan.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "ops/both_paths.h"
#include "ops/kv_cache.h"
#include "ops/paths.h"

namespace rtrain::test {
namespace {

const ops::Attention kEightHeads = {.heads = 8, .kv_heads = 8, .head_dim = 64};

int64_t scores_in(const ops::AttentionTile& tile) {
  return kEightHeads.heads * tile.sequences * tile.queries * tile.keys;
}

TEST_CASE("a usual batch is one tile of attention, whose weights are kept") {
  const LayoutPtr layout = Layout::make({390, 400, 350, 380}, at::kCPU);
  const ops::AttentionPlan plan = ops::plan_attention(*layout, *layout, kEightHeads, 2);
  REQUIRE(plan.tiles.size() == 1);
  CHECK(scores_in(plan.tiles[0]) == 8 * 4 * 400 * 400);
  CHECK(plan.order.empty());
  CHECK(plan.fits_at_once);
}

TEST_CASE("a long sequence is split, and short ones are not padded to its length") {
  Lengths lengths(20, 50);
  lengths[7] = 5000;
  const LayoutPtr layout = Layout::make(lengths, at::kCPU);
  const ops::AttentionPlan plan = ops::plan_attention(*layout, *layout, kEightHeads, 4);
  int64_t scores = 0;
  for (const ops::AttentionTile& tile : plan.tiles) {
    CHECK(scores_in(tile) <= 512 * 8 * layout->rows());
    scores += scores_in(tile);
  }
  CHECK(scores == 8 * (5000 * 5000 + 19 * 50 * 50));
  CHECK(plan.order.at(0) == 7);
  CHECK(plan.splits_sequences);
  CHECK(!plan.fits_at_once);
}

TEST_CASE("the tiles of a filled layout do not depend on its lengths") {
  const LayoutPtr layout = Layout::make_filled(GENERATE(Lengths{1000, 1, 1}, Lengths{334, 334, 334}), 1024, at::kCPU);
  const ops::AttentionPlan plan = ops::plan_attention(*layout, *layout, kEightHeads, 2);
  CHECK(plan.order.empty());
  REQUIRE(plan.tiles.size() == 6);
  CHECK(scores_in(plan.tiles[4]) == 8 * 1002 * 1024);
}

TEST_CASE("plain attention in tiles matches the kernel") {
  const int64_t most_scores = GENERATE(2 * 21 * 21, 2 * 21 * 8, 1);
  const ops::AttentionWindow window = GENERATE(ops::AttentionWindow{}, ops::AttentionWindow::causal(),
                                               ops::AttentionWindow{.left = 5, .right = 1, .chunk_size = 4});
  const bool with_extras = GENERATE(false, true);
  CAPTURE(most_scores, window.left, window.right, with_extras);
  const LayoutPtr layout = Layout::make({3, 0, 21, 1, 4}, at::kCPU);
  seed_torch(1);
  const Operation operation = [&](const Tensors& x) {
    const ops::Attention settings = {.heads = 2,
                                     .kv_heads = 2,
                                     .head_dim = 4,
                                     .dropout = {.rate = with_extras ? 0.2 : 0, .key = 3},
                                     .most_scores = most_scores,
                                     .window = window,
                                     .distance_bias = x[2],
                                     .relative = {x[1]}};
    return ops::attention(ops::Qkv::fused(x[0]), layout, layout, settings);
  };
  const auto extra = [&](at::IntArrayRef sizes) { return with_extras ? normal(sizes) : at::Tensor(); };
  check_against_plain(operation, {normal({29, 24}), extra({41, 8}), extra({2, 41})}, 2);
}

TEST_CASE("plain cross-attention in tiles matches the kernel") {
  const LayoutPtr queries = Layout::make({3, 0, 9, 1}, at::kCPU);
  const LayoutPtr keys = Layout::make({0, 4, 7, 1}, at::kCPU);
  const ops::Attention settings = {.head_dim = 4, .dropout = {.rate = 0.2}, .most_scores = GENERATE(1, 20, 63)};
  seed_torch(2);
  check_against_plain(
      [&](const Tensors& x) { return ops::attention(ops::Qkv::with_fused_kv(x[0], x[1]), queries, keys, settings); },
      {normal({13, 4}), normal({12, 8})}, 2);
}

TEST_CASE("plain attention over a cache puts the queries of each tile at the last keys") {
  seed_torch(3);
  const ops::Attention settings = {.head_dim = 4,
                                   .most_scores = GENERATE(1, 30, 80),
                                   .window = {.left = 6, .right = 0},
                                   .distance_bias = normal({1, 41})};
  const Tensors steps = {normal({7, 12}), normal({9, 12})};
  const auto second_step = [&] {
    ops::CacheSlots slots(3);
    ops::KvCache cache;
    cache.append_and_attend(ops::Qkv::fused(steps[0]), slots.extend(Layout::make({2, 4, 1}, at::kCPU)), settings);
    return cache.append_and_attend(ops::Qkv::fused(steps[1]), slots.extend(Layout::make({1, 6, 2}, at::kCPU)),
                                   settings);
  };
  const at::Tensor expected = second_step();
  const ops::PlainPaths plain;
  CHECK(relative_error(second_step(), expected) < 1e-5);
}

}  // namespace
}  // namespace rtrain::test
