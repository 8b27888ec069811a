#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/value.h"
#include "distributed/ranks.h"
#include "runtime/settings.h"

namespace rtrain {

class StackGraphs;

// Where and how the numbers are computed. Everything that differs between the CPU and CUDA is here or in ops.
class Device {
 public:
  explicit Device(const DeviceSettings& settings, const RankPlace& place = {});

  at::Device get() const { return device_; }
  at::ScalarType compute_type() const { return compute_type_; }
  at::Tensor scalar(double value) const;
  // "cpu, 2 threads, float32"
  std::string describe() const;

  // Null unless the settings ask for CUDA graphs and this is a GPU.
  std::shared_ptr<StackGraphs> make_graphs() const;
  // Keys LibTorch's generators, from which dropout draws on a GPU.
  void seed(uint64_t key) const;
  // Runs `copy`, which sends tensors to the device, beside the computation if the settings ask for that.
  std::vector<at::Tensor> upload(const std::function<std::vector<at::Tensor>()>& copy) const;
  void synchronize() const;
  void release_cached_memory() const;

  int64_t allocated_bytes() const;
  int64_t peak_bytes() const;
  // For a crash report.
  Value memory() const;

 private:
  class Copier;

  at::Device device_ = at::kCPU;
  at::ScalarType compute_type_;
  DeviceSettings settings_;
  std::shared_ptr<Copier> copier_;
};

// Numbers on their way to the host. Reading them a step later does not stall the device.
class LateRead {
 public:
  explicit LateRead(const at::Tensor& numbers);
  LateRead(const LateRead&) = delete;
  LateRead& operator=(const LateRead&) = delete;
  ~LateRead();

  std::vector<double> get() const;

 private:
  at::Tensor host_;
  std::optional<c10::Event> arrived_;
};

}  // namespace rtrain
