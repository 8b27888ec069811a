#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include <optional>
#include <vector>

namespace rtrain {

// Starts to copy numbers from the device to the host. Asking for them a step later does not stall the device.
class DeferredRead {
 public:
  explicit DeferredRead(const at::Tensor& numbers);
  DeferredRead(const DeferredRead&) = delete;
  DeferredRead& operator=(const DeferredRead&) = delete;
  ~DeferredRead();

  std::vector<double> get() const;

 private:
  at::Tensor host_;
  std::optional<c10::Event> arrived_;
};

}  // namespace rtrain
