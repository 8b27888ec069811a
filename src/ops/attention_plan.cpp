#include "ops/attention_plan.h"

#include <algorithm>
#include <numeric>

namespace rtrain::ops {
namespace {

// The scores may take this much for each frame and head, about half of what a layer keeps anyway.
constexpr int64_t kScoreBytesPerHead = 2048;
constexpr int64_t kLeastScoreLimit = int64_t{1} << 22;
// A GPU takes about as long for this many elements as for the launches of one more tile.
constexpr int64_t kPaddingWorthATile = int64_t{1} << 23;

class AttentionPlanner {
 public:
  AttentionPlanner(const Layout& queries, const Layout& keys, const Attention& settings, int64_t score_bytes)
      : queries_(queries),
        keys_(keys),
        settings_(settings),
        most_scores_(settings.most_scores.value_or(
            std::max(kScoreBytesPerHead / score_bytes * settings.heads * std::max(queries.rows(), keys.rows()),
                     kLeastScoreLimit))) {}

  // Tiles of the sequences in this order.
  AttentionPlan plan(std::vector<int64_t> order) const {
    AttentionPlan plan{.order = std::move(order), .tiles = {}};
    int64_t scores = 0;
    for (int64_t first = 0; first < keys_.size();) {
      const AttentionTile group = largest_group(plan.order, first);
      first += group.sequences;
      scores += scores_of(group);
      if (scores_of(group) <= most_scores_) {
        plan.tiles.push_back(group);
      } else {
        plan.splits_sequences = true;
        split(group, plan.tiles);
      }
    }
    plan.fits_at_once = scores <= most_scores_;
    return plan;
  }

 private:
  int64_t scores_of(const AttentionTile& tile) const {
    return settings_.heads * tile.sequences * tile.queries * tile.keys;
  }
  int64_t elements_of(const AttentionTile& tile) const {
    return scores_of(tile) + settings_.heads * tile.sequences * (tile.queries + tile.keys) * settings_.head_dim;
  }

  AttentionTile whole_sequence(const std::vector<int64_t>& order, int64_t place) const {
    const auto length = [&](const Layout& layout) {
      const int64_t own = layout.lengths()[order.empty() ? place : order[place]];
      return std::max<int64_t>(layout.is_filled() ? layout.max_length() : own, 1);
    };
    return {.first_sequence = place, .sequences = 1, .queries = length(queries_), .keys = length(keys_)};
  }

  AttentionTile largest_group(const std::vector<int64_t>& order, int64_t first) const {
    AttentionTile group = whole_sequence(order, first);
    int64_t unpadded = elements_of(group);
    while (first + group.sequences < keys_.size()) {
      const AttentionTile next = whole_sequence(order, first + group.sequences);
      AttentionTile joined = group;
      ++joined.sequences;
      joined.queries = std::max(group.queries, next.queries);
      joined.keys = std::max(group.keys, next.keys);
      unpadded += elements_of(next);
      if (scores_of(joined) > most_scores_ || elements_of(joined) - unpadded > kPaddingWorthATile) {
        break;
      }
      group = joined;
    }
    return group;
  }

  // A single sequence that is too large for a tile becomes blocks of queries.
  void split(const AttentionTile& sequence, std::vector<AttentionTile>& tiles) const {
    const int64_t height = std::max<int64_t>(most_scores_ / (settings_.heads * sequence.keys), 1);
    for (int64_t first = 0; first < sequence.queries; first += height) {
      AttentionTile& block = tiles.emplace_back(sequence);
      block.first_query = first;
      block.queries = std::min(height, sequence.queries - first);
      if (&queries_ == &keys_) {
        block.first_key = settings_.window.first_key(first);
        block.keys = settings_.window.end_key(first + block.queries - 1, sequence.keys) - block.first_key;
      }
    }
  }

  const Layout& queries_;
  const Layout& keys_;
  const Attention& settings_;
  int64_t most_scores_;
};

}  // namespace

AttentionPlan plan_attention(const Layout& queries, const Layout& keys, const Attention& settings,
                             int64_t score_bytes) {
  const AttentionPlanner planner(queries, keys, settings, score_bytes);
  AttentionPlan plan = planner.plan({});
  const bool can_sort = !queries.is_filled() && !keys.is_filled() && keys.size() > 1;
  return plan.tiles.size() > 1 && can_sort ? planner.plan(longest_first(keys)) : plan;
}

std::vector<int64_t> longest_first(const Layout& keys) {
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t sequence) { return keys.lengths()[sequence]; });
  return order;
}

}  // namespace rtrain::ops
