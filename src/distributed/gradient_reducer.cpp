#include "distributed/gradient_reducer.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "ops/recompute.h"

namespace rtrain {
namespace {

// Every gradient starts at a multiple of this many numbers, as vector loops like.
constexpr int64_t kAlignment = 16;

// A parameter's place in a bucket.
struct Slot {
  at::Tensor parameter;
  size_t bucket = 0;
  int64_t offset = 0;
  std::optional<unsigned> hook{};
  // What the running backward pass has found.
  at::Tensor fresh{};
  bool reached = false;
};

struct Bucket {
  std::vector<size_t> slots;
  int64_t size = 0;
  // How many gradients the running backward pass still owes.
  int64_t missing = 0;
  at::Tensor values;
  std::function<void()> wait;
};

}  // namespace

struct GradientReducer::State {
  // The backward pass reaches the last parameters first. The buckets never change, and so neither does rounding.
  State(const Ranks& all_ranks, const std::vector<at::Tensor>& parameters, int64_t bucket_bytes) : ranks(all_ranks) {
    for (const at::Tensor& parameter : parameters) {
      slots.push_back({.parameter = parameter});
    }
    for (size_t i = slots.size(); i-- > 0;) {
      const at::Tensor& parameter = parameters[i];
      if (buckets.empty() || parameter.dtype() != parameters[i + 1].dtype() ||
          buckets.back().size * parameter.element_size() >= bucket_bytes) {
        buckets.emplace_back();
      }
      Bucket& bucket = buckets.back();
      slots[i].bucket = buckets.size() - 1;
      slots[i].offset = bucket.size;
      bucket.slots.push_back(i);
      bucket.size += std::max<int64_t>(1, (parameter.numel() + kAlignment - 1) / kAlignment) * kAlignment;
      if (parameter.requires_grad()) {
        slots[i].hook = parameter.register_hook([this, i](const at::Tensor& gradient) { arrive(slots[i], gradient); });
      }
    }
  }

  at::Tensor view(const Slot& slot) const {
    return buckets[slot.bucket].values.narrow(0, slot.offset, slot.parameter.numel()).view(slot.parameter.sizes());
  }

  void arrive(Slot& slot, const at::Tensor& gradient) {
    if (accumulated == nullptr || ops::is_recomputing()) {
      return;
    }
    slot.fresh = gradient;
    --buckets[slot.bucket].missing;
    // Strictly in order, since another rank's backward pass may take another path.
    while (sent < buckets.size() && buckets[sent].missing == 0) {
      send_next(*accumulated);
    }
  }

  // A few launches for the whole bucket.
  void fill(const Bucket& bucket, const std::vector<at::Tensor>& earlier) {
    std::vector<at::Tensor> targets, firsts, sums, seconds;
    for (const size_t i : bucket.slots) {
      Slot& slot = slots[i];
      slot.reached = earlier[i].defined() || slot.fresh.defined();
      if (!slot.reached) {
        view(slot).zero_();
        continue;
      }
      targets.push_back(view(slot));
      firsts.push_back((earlier[i].defined() ? earlier[i] : slot.fresh).contiguous());
      if (earlier[i].defined() && slot.fresh.defined()) {
        sums.push_back(targets.back());
        seconds.push_back(slot.fresh.contiguous());
      }
    }
    if (!targets.empty()) {
      at::_foreach_copy_(targets, firsts);
    }
    if (!sums.empty()) {
      at::_foreach_add_(sums, seconds);
    }
  }

  void send_next(const std::vector<at::Tensor>& earlier) {
    const c10::NoGradGuard no_grad;
    Bucket& bucket = buckets[sent];
    if (!bucket.values.defined()) {
      bucket.values = at::zeros({bucket.size}, slots[bucket.slots.front()].parameter.options());
    }
    fill(bucket, earlier);
    bucket.wait = ranks.start_all_reduce(bucket.values);
    ++sent;
  }

  const Ranks& ranks;
  std::vector<Slot> slots;
  std::vector<Bucket> buckets;
  size_t sent = 0;
  // Set during `overlap` only; other backward passes leave the buckets alone.
  const std::vector<at::Tensor>* accumulated = nullptr;
};

GradientReducer::GradientReducer(const Ranks& ranks, const std::vector<at::Tensor>& parameters, int64_t bucket_bytes)
    : state_(std::make_unique<State>(ranks, parameters, bucket_bytes)) {}

GradientReducer::~GradientReducer() {
  for (const Slot& slot : state_->slots) {
    if (slot.hook) {
      slot.parameter.remove_hook(*slot.hook);
    }
  }
}

void GradientReducer::overlap(const std::vector<at::Tensor>& accumulated, const std::function<void()>& backward) {
  State& state = *state_;
  for (Bucket& bucket : state.buckets) {
    bucket.missing = std::ranges::count_if(bucket.slots, [&](size_t i) { return state.slots[i].hook.has_value(); });
  }
  state.accumulated = &accumulated;
  const auto disarm = c10::make_scope_exit([&] {
    state.accumulated = nullptr;
    for (Slot& slot : state.slots) {
      slot.fresh.reset();
    }
  });
  backward();
}

std::vector<at::Tensor> GradientReducer::finish(const std::vector<at::Tensor>& gradients) {
  State& state = *state_;
  while (state.sent < state.buckets.size()) {
    state.send_next(gradients);
  }
  state.sent = 0;

  // An optimizer skips a parameter without a gradient, which is not the same as a gradient of zero.
  std::vector<double> reached(state.slots.size());
  std::ranges::transform(state.slots, reached.begin(), [](const Slot& slot) { return slot.reached ? 1.0 : 0.0; });
  // A rank that has reached every parameter knows the answer, so its host need not wait for the others.
  const Ranks::PendingNumbers reached_by_any = state.ranks.start_all_reduce(reached);
  if (!std::ranges::all_of(state.slots, &Slot::reached)) {
    reached = reached_by_any();
  }

  for (Bucket& bucket : state.buckets) {
    std::exchange(bucket.wait, nullptr)();
  }
  std::vector<at::Tensor> sums(state.slots.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    if (reached[i] > 0) {
      sums[i] = state.view(state.slots[i]);
    }
  }
  return sums;
}

}  // namespace rtrain
