#include "runtime/deferred_read.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>

#include <limits>

#include "ops/transfer.h"

namespace rtrain {
namespace {

constexpr float kNotArrived = std::numeric_limits<float>::lowest();

// Pinned buffers are used again and never freed: once a kernel has failed, freeing one would abort the process before
// its crash report is written.
std::vector<at::Tensor>& spare_pinned_buffers() {
  static auto* const buffers = new std::vector<at::Tensor>;
  return *buffers;
}

at::Tensor pinned_like(const at::Tensor& numbers) {
  std::vector<at::Tensor>& spares = spare_pinned_buffers();
  if (spares.empty() || spares.back().sizes() != numbers.sizes()) {
    return at::empty(numbers.sizes(), numbers.options().device(at::kCPU).pinned_memory(true));
  }
  at::Tensor buffer = std::move(spares.back());
  spares.pop_back();
  return buffer;
}

}  // namespace

DeferredRead::DeferredRead(const at::Tensor& numbers) : host_(numbers) {
  if (!numbers.is_cpu()) {
    host_ = pinned_like(numbers).fill_(kNotArrived);
    host_.copy_(numbers, /*non_blocking=*/true);
    arrived_.emplace(numbers.device().type());
    arrived_->record(at::accelerator::getCurrentStream(numbers.device().index()));
  }
}

DeferredRead::~DeferredRead() {
  if (arrived_) {
    spare_pinned_buffers().push_back(host_);
  }
}

std::vector<double> DeferredRead::get() const {
  try {
    if (arrived_) {
      arrived_->synchronize();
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
