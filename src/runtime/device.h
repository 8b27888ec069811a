#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/value.h"
#include "config/options.h"
#include "distributed/rank_place.h"

namespace rtrain {

class StackGraphs;

// The top-level options device, torch_amp, num_threads, deterministic and cuda.
struct DeviceSettings {
  static DeviceSettings read(const Options& root);

  // auto, cpu, cuda, gpu or cuda:N
  std::string name = "auto";
  // Of activations: float32, bfloat16 or float16.
  at::ScalarType compute_type = at::kFloat;
  // 0 stands for OMP_NUM_THREADS, or else for the processors that this process can use.
  int64_t threads = 0;
  bool deterministic = false;
  bool tf32 = false;
  bool copy_stream = false;
  bool variable_length_attention = true;
  bool graphs = false;
  int64_t max_graphs = 0;
};

// Where and how the numbers are computed. Everything that differs between the CPU and CUDA is here or in ops.
class Device {
 public:
  explicit Device(const DeviceSettings& settings, const RankPlace& place = {});

  at::Device get() const { return device_; }
  at::ScalarType compute_type() const { return settings_.compute_type; }
  at::Tensor scalar(double value) const;
  // "cpu, 2 threads, float32"
  std::string describe() const;

  // Null unless the settings ask for CUDA graphs and this is a GPU.
  std::shared_ptr<StackGraphs> make_graphs() const;
  // Seeds LibTorch's generators, from which the dropout of fused attention draws on a GPU.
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
  DeviceSettings settings_;
  std::shared_ptr<Copier> copier_;
};

}  // namespace rtrain
