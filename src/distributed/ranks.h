#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "distributed/rank_place.h"

namespace rtrain {

// The processes of a run; with one, every operation does nothing. All ranks make the same calls in the same order.
// A rank may keep the others waiting for days; if it dies, they throw RankLost or, when busy, exit within seconds.
class Ranks {
 public:
  // Waits for all the others. Tensors will be on `device`.
  Ranks(const RankPlace& place, at::Device device);
  ~Ranks();
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  int64_t rank() const { return place_.rank; }
  int64_t size() const { return place_.size; }
  bool is_first() const { return place_.rank == 0; }

  // Host numbers, summed over the ranks. Does not wait for the device.
  std::vector<double> sum(std::vector<double> values) const;
  bool any(bool value) const { return sum({value ? 1.0 : 0.0})[0] > 0; }
  void barrier() const { any(false); }

  // Starts to sum a contiguous tensor in place. Call the result before using it; on a GPU only the stream waits.
  // Sums of tensors and of host numbers are ordered each among themselves, so one kind may overtake the other.
  [[nodiscard]] std::function<void()> start_sum(const at::Tensor& tensor) const;

  // The last call of a run that ends well but by an exception. From then on a rank that exits is not missed.
  void part() const;

 private:
  struct Groups;
  RankPlace place_;
  std::unique_ptr<Groups> groups_;
};

}  // namespace rtrain
