#include "engine/device.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <ATen/ops/full.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <sys/resource.h>

#include <limits>
#include <mutex>

#include "base/error.h"
#include "ops/allocator.h"
#include "ops/attention.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

constexpr float kNotArrived = std::numeric_limits<float>::lowest();

at::Device choose(const std::string& name, const RankPlace& place) {
  const int64_t gpus = name != "cpu" && at::hasCUDA() ? at::accelerator::deviceCount() : 0;
  if (name == "cpu" || (name == "auto" && gpus == 0)) {
    return at::kCPU;
  }
  // A scheduler may show each rank only its own GPU.
  const int64_t index = name.starts_with("cuda:") ? std::stoi(name.substr(5)) : gpus == 1 ? 0 : place.local_rank;
  if (index >= gpus) {
    throw InputError("device: {} needs GPU number {}, but LibTorch sees {} GPUs; use `device: auto` or `cpu`", name,
                     index, gpus);
  }
  return {at::kCUDA, static_cast<at::DeviceIndex>(index)};
}

int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace

Device::Device(const DeviceSettings& settings, const RankPlace& place)
    : device_(choose(settings.name, place)),
      compute_type_(scalar_type_of(dtype_named(settings.precision))),
      precision_(settings.precision) {
  if (settings.threads > 0) {
    at::set_num_threads(static_cast<int>(settings.threads));
  }
  if (device_.is_cpu()) {
    ops::keep_cpu_memory();
    return;
  }
  at::globalContext().lazyInitDevice(device_.type());
  at::accelerator::setDeviceIndex(device_.index());
  at::globalContext().setAllowTF32CuBLAS(settings.tf32);
  at::globalContext().setAllowTF32CuDNN(settings.tf32);
  ops::use_variable_length_attention(settings.variable_length_attention);
  if (settings.copy_stream) {
    copy_stream_ = c10::impl::VirtualGuardImpl(device_.type()).getStreamFromGlobalPool(device_);
  }
}

at::Tensor Device::scalar(double value) const { return at::full({}, value, at::device(device_).dtype(at::kFloat)); }

std::string Device::describe() const {
  const std::string threads = device_.is_cpu() ? fmt::format(", {} threads", at::get_num_threads()) : "";
  return fmt::format("{}{}, {}", device_.str(), threads, precision_);
}

void Device::seed(uint64_t key) const {
  for (const at::Device device : {at::Device(at::kCPU), device_}) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(key);
  }
}

std::vector<at::Tensor> Device::upload(const std::function<std::vector<at::Tensor>()>& copy) const {
  if (!copy_stream_) {
    return copy();
  }
  const c10::Stream computing = at::accelerator::getCurrentStream(device_.index());
  const c10::StreamGuard guard(*copy_stream_);
  std::vector<at::Tensor> tensors = copy();
  c10::Event copied(device_.type());
  copied.record(*copy_stream_);
  copied.block(computing);
  for (const at::Tensor& tensor : tensors) {
    tensor.record_stream(computing);
  }
  return tensors;
}

void Device::synchronize() const {
  if (!device_.is_cpu()) {
    at::accelerator::synchronizeDevice(device_.index());
  }
}

void Device::release_cached_memory() const {
  if (!device_.is_cpu()) {
    at::accelerator::emptyCache();
  }
}

int64_t Device::allocated_bytes() const {
  if (device_.is_cpu()) {
    return ops::cpu_memory().in_use;
  }
  return at::accelerator::getDeviceStats(device_.index()).allocated_bytes[0].current;
}

int64_t Device::peak_bytes() const {
  return device_.is_cpu() ? peak_resident_bytes()
                          : at::accelerator::getDeviceStats(device_.index()).allocated_bytes[0].peak;
}

Value Device::memory() const {
  Value::Dict facts{{"device", device_.str()}, {"host_peak_bytes", peak_resident_bytes()}};
  if (!device_.is_cpu()) {
    const auto stats = at::accelerator::getDeviceStats(device_.index());
    facts.emplace_back("allocated_bytes", stats.allocated_bytes[0].current);
    facts.emplace_back("peak_allocated_bytes", stats.allocated_bytes[0].peak);
    facts.emplace_back("reserved_bytes", stats.reserved_bytes[0].current);
  }
  return facts;
}

LateRead::LateRead(const at::Tensor& numbers) : host_(numbers) {
  if (!numbers.is_cpu()) {
    host_ = at::full(numbers.sizes(), kNotArrived, numbers.options().device(at::kCPU).pinned_memory(true));
    host_.copy_(numbers, /*non_blocking=*/true);
    arrived_.emplace(numbers.device().type());
    arrived_->record(at::accelerator::getCurrentStream(numbers.device().index()));
  }
}

std::vector<double> LateRead::get() const {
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
