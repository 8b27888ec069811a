#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/attention.h"
#include "kernels/cpu/simd.h"

// How the work of attention is shared between the two CPU kernels, and between threads.
namespace rtrain::kernels {

// The blocked kernel first copies the keys into the order that its products read. That does not pay for a few queries,
// as in decoding, so those go to the direct kernel, which reads keys and values where they lie.
inline bool suits_direct_kernel(const AttentionTask& task, int64_t sequence) {
  constexpr int64_t kMostQueries = 8;
  return task.queries_of(sequence) <= kMostQueries && task.head_dim % kLanes == 0 && task.mask.is_identity() &&
         !task.position_table && (task.cache || !task.rotation);
}

// All heads of all sequences in a row, each as long as cost(sequence). Threads take equal stretches of that row.
template <typename Cost>
class HeadQueue {
 public:
  HeadQueue(int64_t sequences, int64_t heads, Cost cost) : heads_(heads), cost_(cost) {
    for (int64_t sequence = 0; sequence < sequences; ++sequence) {
      total_cost_ += heads * cost_(sequence);
    }
  }

  int64_t total_cost() const { return total_cost_; }

  // Calls body(sequence, first head, end head) for the heads that start in [begin, end). Those of cost 0 are left out.
  template <typename Body>
  void for_each(int64_t begin, int64_t end, const Body& body) const {
    for (int64_t sequence = 0, start = 0; start < end; ++sequence) {
      const int64_t cost = cost_(sequence);
      const int64_t next = start + heads_ * cost;
      if (cost > 0 && next > begin) {
        const int64_t first_head = start >= begin ? 0 : ceil_div(begin - start, cost);
        const int64_t end_head = next <= end ? heads_ : ceil_div(end - start, cost);
        if (first_head < end_head) {
          body(sequence, first_head, end_head);
        }
      }
      start = next;
    }
  }

 private:
  int64_t heads_;
  Cost cost_;
  int64_t total_cost_ = 0;
};

}  // namespace rtrain::kernels
