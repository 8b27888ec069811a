#include "runtime/device.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <ATen/ops/full.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <sys/resource.h>

#include <cstdlib>
#include <mutex>

#include "base/error.h"
#include "distributed/processors.h"
#include "graph/capture/stack_graphs.h"
#include "ops/allocator.h"
#include "ops/attention.h"
#include "ops/product.h"
#include "ops/transfer.h"
#include "runtime/determinism.h"

namespace rtrain {
namespace {

at::Device choose_device(const std::string& name, const RankPlace& place) {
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

void set_thread_count(int64_t wanted) {
  if (wanted > 0) {
    at::set_num_threads(static_cast<int>(wanted));
    return;
  }
  // LibTorch's own default knows nothing of a container's quota.
  const char* stated = std::getenv("OMP_NUM_THREADS");
  const int64_t usable = usable_processors();
  if ((stated == nullptr || *stated == 0) && usable < at::get_num_threads()) {
    at::set_num_threads(static_cast<int>(usable));
  }
}

int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace

DeviceSettings DeviceSettings::read(const Options& root) {
  DeviceSettings device;
  device.name = root.get("device", "auto");
  const bool numbered = device.name.starts_with("cuda:") && device.name.size() > 5 && device.name.size() < 8 &&
                        device.name.find_first_not_of("0123456789", 5) == std::string::npos;
  if (!numbered) {
    device.name = root.choice("device", {"auto", "cpu", "cuda", "gpu"}, "auto");
  }
  const std::vector<std::string> types{"float32", "bfloat16", "float16"};
  const std::optional<Setting> amp = root.find("torch_amp");
  const std::string type =
      amp && amp->is_map() ? amp->options().choice("dtype", types) : root.choice("torch_amp", types, "float32");
  device.compute_type = scalar_type_of(dtype_named(type));
  device.threads = root.at_least("num_threads", 0, 0);
  device.deterministic = root.get("deterministic", false);
  const Options cuda = root.child_or_empty("cuda");
  device.tf32 = cuda.get("tf32", false);
  device.copy_stream = cuda.get("copy_stream", false);
  device.variable_length_attention = cuda.get("variable_length_attention", true);
  device.graphs = cuda.get("graphs", false);
  device.max_graphs = cuda.at_least("max_graphs", 1, 128);
  return device;
}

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
    : device_(choose_device(settings.name, place)), settings_(settings) {
  set_thread_count(settings.threads);
  set_deterministic(settings.deterministic, device_);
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
  const char* type = compute_type() == at::kFloat ? "float32" : compute_type() == at::kHalf ? "float16" : "bfloat16";
  return fmt::format("{}{}, {}", device_.str(), threads, type);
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

}  // namespace rtrain
