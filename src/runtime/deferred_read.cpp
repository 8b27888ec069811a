#include "runtime/deferred_read.h"

#include <limits>

#include "ops/transfer.h"

namespace rtrain {
namespace {

constexpr float kNotArrived = std::numeric_limits<float>::lowest();

}  // namespace

DeferredRead::DeferredRead(const at::Tensor& numbers) : host_(numbers) {
  if (!numbers.is_cpu()) {
    pinned_.emplace(numbers.sizes(), numbers.scalar_type(), numbers.device());
    host_ = pinned_->tensor().fill_(kNotArrived);
    host_.copy_(numbers.detach(), /*non_blocking=*/true);
    pinned_->note_copy();
  }
}

std::vector<double> DeferredRead::get() const {
  try {
    if (pinned_) {
      pinned_->wait_for_copy();
    }
  } catch (const c10::Error&) {
    // Once a kernel has failed, every call does. If the numbers are here, that kernel belongs to a later step.
    if (host_.eq(kNotArrived).any().item<bool>()) {
      throw;
    }
  }
  const Array wide = to_array(host_).cast(DType::float64);
  return {wide.values<double>().begin(), wide.values<double>().end()};
}

}  // namespace rtrain
