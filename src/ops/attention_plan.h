#pragma once

#include <vector>

#include "kernels/attention_tile.h"
#include "ops/attention.h"

// How attention that writes its scores to memory is cut into tiles, so that its memory grows with the number of frames
// and not with the square of the longest length. Most batches are a single tile.
namespace rtrain::ops {

using kernels::AttentionTile;

struct AttentionPlan {
  // The sequences in the order in which the tiles count them: those with the most keys first. Empty for their own.
  std::vector<int64_t> order;
  // Each query is in one tile, with all the keys that it sees.
  std::vector<AttentionTile> tiles;
  // Whether the queries of some sequence are spread over several tiles.
  bool splits_sequences = false;
  // Whether the scores of all tiles together are within the limit for one.
  bool fits_at_once = true;
};

// `score_bytes` is the size of one score.
AttentionPlan plan_attention(const Layout& queries, const Layout& keys, const Attention& settings, int64_t score_bytes);

// AttentionPlan::order, as a rule for Layout::index.
std::vector<int64_t> longest_first(const Layout& keys);

}  // namespace rtrain::ops
