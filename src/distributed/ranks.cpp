#include "distributed/ranks.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <future>
#include <thread>
#include <utility>

#include "config/options.h"
#include "distributed/process_groups.h"

namespace rtrain {
namespace {

constexpr std::chrono::milliseconds kHeartbeatInterval{250};
// How long the main thread has to find a lost rank by itself, and to leave in good order.
constexpr std::chrono::seconds kGracePeriod{2};

Ranks::PendingNumbers start_sum_of_numbers(const StartSum& start_sum, const std::vector<double>& values) {
  // The group's thread may outlive a failed call, so it gets memory of its own.
  const at::Tensor tensor = at::empty({std::ssize(values)}, at::kDouble);
  std::ranges::copy(values, tensor.data_ptr<double>());
  return [tensor, wait = start_sum(tensor)] {
    wait();
    const double* sums = tensor.const_data_ptr<double>();
    return std::vector<double>(sums, sums + tensor.numel());
  };
}

}  // namespace

DistributedSettings DistributedSettings::read(const Options& root) {
  DistributedSettings settings;
  const Options options = root.child_or_empty("torch_distributed");
  if (options.choice("reduce_type", {"grad", "param"}, "grad") == "param") {
    settings.parameter_sync_steps = options.at_least("param_sync_step", 1, 1);
  } else {
    settings.bucket_bytes = int64_t(options.between("bucket_cap_mb", 0, 1e6, 25.0) * (1 << 20));
    settings.shards_optimizer = options.get("shard_optimizer", false);
  }
  return settings;
}

// A thread keeps in touch with the others, as the main one may be busy for hours or blocked on a GPU.
struct Ranks::Groups : ProcessGroups {
  explicit Groups(ProcessGroups groups) : ProcessGroups(std::move(groups)), watcher([this] { watch(); }) {}

  bool ends_soon() const { return end.wait_for(kHeartbeatInterval) == std::future_status::ready; }

  // Exchanges heartbeats until some rank has finished.
  void watch() {
    try {
      while (start_sum_of_numbers(heartbeat, {ends_soon() ? 1.0 : 0.0})()[0] == 0) {
      }
    } catch (const RankLost& error) {
      lost = true;
      std::this_thread::sleep_for(kGracePeriod);
      if (!leaving && !has_claimed_failure()) {
        std::_Exit(exit_after_lost_rank(error.what()));
      }
    }
  }

  std::promise<void> finished;
  std::future<void> end = finished.get_future();
  std::atomic<bool> leaving = false;
  std::atomic<bool> lost = false;
  std::thread watcher;
};

Ranks::Ranks(const RankPlace& place, at::Device device)
    : place_(place), groups_(place.size > 1 ? std::make_unique<Groups>(connect_ranks(place, device)) : nullptr) {}

Ranks::~Ranks() {
  if (!groups_ || !groups_->watcher.joinable()) {
    return;
  }
  if (std::uncaught_exceptions() > 0 || groups_->lost) {
    // Closing a group waits for its sums, which will never end. The others learn of it when this process exits.
    groups_->leaving = true;
    groups_.release()->watcher.detach();
    note_abandoned_threads();
    return;
  }
  leave();
}

void Ranks::leave() const {
  if (groups_) {
    groups_->leaving = true;
    groups_->finished.set_value();
    groups_->watcher.join();
  }
}

Ranks::PendingNumbers Ranks::start_all_reduce(const std::vector<double>& values) const {
  if (!groups_ || values.empty()) {
    return [values] { return values; };
  }
  return start_sum_of_numbers(groups_->numbers, values);
}

std::function<void()> Ranks::start_all_reduce(const at::Tensor& tensor) const {
  if (!groups_) {
    return [] {};
  }
  return groups_->tensors(tensor);
}

void Ranks::average(const std::vector<at::Tensor>& tensors, at::ScalarType precision) const {
  if (!groups_) {
    return;
  }
  const c10::NoGradGuard no_grad;
  std::vector<std::pair<at::Tensor, std::function<void()>>> sums;
  sums.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    const at::Tensor sum = tensor.detach().to(precision).contiguous();
    sums.emplace_back(sum, start_all_reduce(sum));
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [sum, wait] = sums[i];
    wait();
    tensors[i].copy_(sum / size());
  }
}

}  // namespace rtrain
