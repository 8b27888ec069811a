#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "base/error.h"

namespace rtrain {

// Another rank failed or was killed. The cause is that rank's to show.
class RankLost : public Error {
 public:
  using Error::Error;
};

// This process's place in a distributed run, from the variables of `--nproc`, torchrun or Slurm.
struct RankPlace {
  int64_t rank = 0;
  int64_t size = 1;
  // Among the ranks of this host.
  int64_t local_rank = 0;
  int64_t local_size = 1;

  static RankPlace from_environment();
};

// The processes of a run; with one, every operation does nothing. All ranks make the same calls in the same order.
class Ranks {
 public:
  // Waits for all the others. Tensors will be on `device`.
  Ranks(const RankPlace& place, at::Device device);
  ~Ranks();

  int64_t rank() const { return place_.rank; }
  int64_t size() const { return place_.size; }
  bool is_first() const { return place_.rank == 0; }

  // Host numbers, summed over the ranks. Does not wait for the device.
  std::vector<double> sum(std::vector<double> values) const;
  bool any(bool value) const { return sum({value ? 1.0 : 0.0})[0] > 0; }
  void barrier() const { any(false); }

  // Starts to sum a contiguous tensor in place. Call the result before using it; on a GPU only the stream waits.
  [[nodiscard]] std::function<void()> start_sum(const at::Tensor& tensor) const;

 private:
  struct Groups;
  RankPlace place_;
  std::unique_ptr<Groups> groups_;
};

}  // namespace rtrain
