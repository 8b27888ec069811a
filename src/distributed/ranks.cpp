#include "distributed/ranks.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <future>
#include <thread>
#include <utility>

#include "distributed/process_groups.h"

namespace rtrain {
namespace {

constexpr std::chrono::milliseconds beat_interval{250};
// How long the main thread has to find a lost rank by itself, and to leave in good order.
constexpr std::chrono::seconds grace{2};

std::vector<double> sum_numbers(const StartSum& start_sum, std::vector<double> values) {
  // The group's thread may outlive a failed call, so it gets memory of its own.
  const at::Tensor tensor = at::empty({std::ssize(values)}, at::kDouble);
  std::ranges::copy(values, tensor.data_ptr<double>());
  start_sum(tensor)();
  std::copy_n(tensor.const_data_ptr<double>(), values.size(), values.begin());
  return values;
}

}  // namespace

// A thread keeps in touch with the others, as the main one may be busy for hours or blocked on a GPU.
struct Ranks::Groups : ProcessGroups {
  explicit Groups(ProcessGroups groups) : ProcessGroups(std::move(groups)), watcher([this] { watch(); }) {}

  bool ends_soon() const { return end.wait_for(beat_interval) == std::future_status::ready; }

  // Until some rank has come to a good end.
  void watch() {
    try {
      while (sum_numbers(heartbeat, {ends_soon() ? 1.0 : 0.0})[0] == 0) {
      }
    } catch (const RankLost& error) {
      lost = true;
      std::this_thread::sleep_for(grace);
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
  part();
}

void Ranks::part() const {
  if (groups_) {
    groups_->leaving = true;
    groups_->finished.set_value();
    groups_->watcher.join();
  }
}

std::vector<double> Ranks::sum(std::vector<double> values) const {
  return groups_ && !values.empty() ? sum_numbers(groups_->numbers, std::move(values)) : std::move(values);
}

std::function<void()> Ranks::start_sum(const at::Tensor& tensor) const {
  if (!groups_) {
    return [] {};
  }
  return groups_->tensors(tensor);
}

}  // namespace rtrain
