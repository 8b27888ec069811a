#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "distributed/rank_place.h"

namespace rtrain {

class Options;

// The top-level option `torch_distributed`.
struct DistributedSettings {
  static DistributedSettings read(const Options& root);

  // If set, the ranks average their parameters every so many steps, in place of summing their gradients.
  std::optional<int64_t> parameter_sync_steps;
  int64_t bucket_bytes = 0;
  bool shards_optimizer = false;
};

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
  std::vector<double> all_reduce(const std::vector<double>& values) const { return start_all_reduce(values)(); }
  // The same, but only a call of the result waits for the other ranks.
  using PendingNumbers = std::function<std::vector<double>()>;
  [[nodiscard]] PendingNumbers start_all_reduce(const std::vector<double>& values) const;
  bool any(bool value) const { return all_reduce({value ? 1.0 : 0.0})[0] > 0; }
  void barrier() const { any(false); }

  // Starts to sum a contiguous tensor in place. Call the result before using it; on a GPU only the stream waits.
  // Sums of tensors and of host numbers are ordered each among themselves, so one kind may overtake the other.
  [[nodiscard]] std::function<void()> start_all_reduce(const at::Tensor& tensor) const;
  // Replaces each tensor by its mean over the ranks, which is computed in `precision`.
  void average(const std::vector<at::Tensor>& tensors, at::ScalarType precision) const;

  // Tells the others that this rank's exit is no failure. The destructor does that too, unless an exception is under
  // way.
  void leave() const;

 private:
  struct Groups;
  RankPlace place_;
  std::unique_ptr<Groups> groups_;
};

}  // namespace rtrain
