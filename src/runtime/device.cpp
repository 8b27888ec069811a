#include "runtime/device.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <sys/resource.h>

#include <limits>
#include <mutex>

#include "base/error.h"
#include "graph/capture/stack_graphs.h"
#include "ops/allocator.h"
#include "ops/attention.h"
#include "ops/product.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

constexpr float kNotArrived = std::numeric_limits<float>::lowest();

at::Device choose(const std::string& name, const RankPlace& place) {
  const int64_t gpus = name != "cpu" && at::hasCUDA() ? at::accelerator::deviceCount() : 0;
  if (name == "cpu" || (name == "auto" && gpus == 0)) {
    return at::kCPU;
  }
  // Ranks that meet in a file come from --nproc, and all see the same GPUs. NCCL refuses two on one.
  if (place.local_size > 1 && !place.store_file.empty() && gpus > 0 &&
      (gpus < place.local_size || name.starts_with("cuda:"))) {
    throw InputError("device: {} does not give each of {} ranks a GPU of its own; LibTorch sees {}", name,
                     place.local_size, gpus);
  }
  // A scheduler may show each rank only its own GPU.
  const int64_t index = name.starts_with("cuda:") ? std::stoi(name.substr(5)) : gpus == 1 ? 0 : place.local_rank;
  if (index >= gpus) {
    throw InputError("device: {} needs GPU number {}, but LibTorch sees {} GPUs; use `device: auto` or `cpu`", name,
                     index, gpus);
  }
  return {at::kCUDA, static_cast<at::DeviceIndex>(index)};
}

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

int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace

// Uploads on a stream of its own. It orders the reuse of memory by events rather than by record_stream, after which
// freeing a tensor would abort the process once a kernel has failed.
class Device::Copier {
 public:
  explicit Copier(at::Device device)
      : stream_(c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device)),
        copied_(device.type()),
        freed_ones_read_(device.type()) {}

  std::vector<at::Tensor> upload(const std::function<std::vector<at::Tensor>()>& copy) {
    const c10::Stream computing = at::accelerator::getCurrentStream(stream_.device_index());
    const c10::StreamGuard guard(stream_);
    freed_ones_read_.block(stream_);
    latest_ = copy();
    freed_ones_read_.record(computing);
    copied_.record(stream_);
    copied_.block(computing);
    return latest_;
  }

 private:
  c10::Stream stream_;
  c10::Event copied_, freed_ones_read_;
  // Kept until the next upload is under way, which thus cannot get their memory.
  std::vector<at::Tensor> latest_;
};

Device::Device(const DeviceSettings& settings, const RankPlace& place)
    : device_(choose(settings.name, place)),
      compute_type_(scalar_type_of(dtype_named(settings.precision))),
      settings_(settings) {
  if (settings.threads > 0) {
    at::set_num_threads(static_cast<int>(settings.threads));
  }
  if (device_.is_cpu()) {
    ops::keep_cpu_memory();
    ops::limit_product_caches();
    return;
  }
  at::globalContext().lazyInitDevice(device_.type());
  at::accelerator::setDeviceIndex(device_.index());
  at::globalContext().setAllowTF32CuBLAS(settings.tf32);
  at::globalContext().setAllowTF32CuDNN(settings.tf32);
  // cuDNN's attention plans anew for each shape, and nearly every batch has a new one.
  at::globalContext().setSDPUseCuDNN(false);
  ops::use_variable_length_attention(settings.variable_length_attention);
  if (settings.copy_stream) {
    copier_ = std::make_shared<Copier>(device_);
  }
}

at::Tensor Device::scalar(double value) const { return at::full({}, value, at::device(device_).dtype(at::kFloat)); }

std::string Device::describe() const {
  const std::string threads = device_.is_cpu() ? fmt::format(", {} threads", at::get_num_threads()) : "";
  return fmt::format("{}{}, {}", device_.str(), threads, settings_.precision);
}

std::shared_ptr<StackGraphs> Device::make_graphs() const {
  if (!settings_.graphs || device_.is_cpu()) {
    return nullptr;
  }
  return std::make_shared<StackGraphs>([device = device_] { return ops::cuda_graph_capture(device); },
                                       settings_.max_graphs);
}

void Device::seed(uint64_t key) const {
  for (const at::Device device : {at::Device(at::kCPU), device_}) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(key);
  }
}

std::vector<at::Tensor> Device::upload(const std::function<std::vector<at::Tensor>()>& copy) const {
  return copier_ ? copier_->upload(copy) : copy();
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
    host_ = pinned_like(numbers).fill_(kNotArrived);
    host_.copy_(numbers, /*non_blocking=*/true);
    arrived_.emplace(numbers.device().type());
    arrived_->record(at::accelerator::getCurrentStream(numbers.device().index()));
  }
}

LateRead::~LateRead() {
  if (arrived_) {
    spare_pinned_buffers().push_back(host_);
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
