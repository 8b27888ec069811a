#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "ops/pinned_buffer.h"

namespace rtrain {

// Starts to copy numbers from the device to the host. Asking for them a step later does not stall the device.
class DeferredRead {
 public:
  explicit DeferredRead(const at::Tensor& numbers);

  std::vector<double> get() const;

 private:
  at::Tensor host_;
  std::optional<ops::PinnedBuffer> pinned_;
};

}  // namespace rtrain
