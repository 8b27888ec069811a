#include "stand_in/device/memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "stand_in/device/runtime.h"
#include "stand_in/emulator/addresses.h"

namespace rtrain::stand_in {
namespace {

// The bytes in use, on all devices together.
class Account {
 public:
  void take(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    const char* stated = std::getenv("RTRAIN_STAND_IN_MEMORY");
    const int64_t limit = stated != nullptr ? std::stoll(stated) : std::numeric_limits<int64_t>::max();
    TORCH_CHECK_WITH(OutOfMemoryError, bytes <= limit - in_use_, "CUDA out of memory. Tried to allocate ", bytes,
                     " bytes, with ", in_use_, " of ", limit, " in use.");
    in_use_ += bytes;
    peak_ = std::max(peak_, in_use_);
  }

  void give_back(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    in_use_ -= bytes;
  }

  void reset_peak() {
    const std::scoped_lock lock(mutex_);
    peak_ = in_use_;
  }

  c10::CachingDeviceAllocator::DeviceStats statistics() {
    const std::scoped_lock lock(mutex_);
    c10::CachingDeviceAllocator::DeviceStats statistics;
    statistics.allocated_bytes[0].current = statistics.reserved_bytes[0].current = in_use_;
    statistics.allocated_bytes[0].peak = statistics.reserved_bytes[0].peak = peak_;
    return statistics;
  }

 private:
  std::mutex mutex_;
  int64_t in_use_ = 0;
  int64_t peak_ = 0;
};

// This and the allocators are never destroyed, since tensors in static variables may outlive them.
Account& account() {
  static auto* const only = new Account;
  return *only;
}

// What a device storage owns.
class Allocation {
 public:
  explicit Allocation(c10::Storage host)
      : host_(std::move(host)), bytes_(static_cast<int64_t>(host_.nbytes())), range_(host_.mutable_data(), bytes_) {
    account().take(bytes_);
  }
  ~Allocation() { account().give_back(bytes_); }

  static c10::DataPtr own(const c10::Storage& host, c10::Device device) {
    auto* const allocation = new Allocation(host);
    return {allocation->range_.address(), allocation, &release, device};
  }

  static c10::Storage host_of(const c10::Storage& on_device) {
    if (const auto* allocation = on_device.data_ptr().cast_context<Allocation>(&release)) {
      return allocation->host_;
    }
    // It was made by from_blob.
    return {c10::Storage::use_byte_size_t(), on_device.nbytes(),
            c10::DataPtr(emulator::host_address(on_device.data()), c10::kCPU)};
  }

 private:
  static void release(void* self) { delete static_cast<Allocation*>(self); }

  c10::Storage host_;
  int64_t bytes_;
  emulator::DeviceRange range_;
};

class DeviceAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    const c10::Storage host(c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator(), /*resizable=*/true);
    c10::DataPtr memory = Allocation::own(host, current_device());
    fill_with_nan(host);
    return memory;
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(emulator::host_address(to), emulator::host_address(from), bytes);
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*memory*/, c10::Stream /*stream*/) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*device*/) override {
    return account().statistics();
  }
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {}
  void resetPeakStats(c10::DeviceIndex /*device*/) override { account().reset_peak(); }
};

// Ordinary memory, of which it remembers that it counts as pinned.
class PinnedAllocator final : public c10::Allocator {
 public:
  static PinnedAllocator& only() {
    static auto* const allocator = new PinnedAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* memory = c10::alloc_cpu(std::max<size_t>(bytes, 1));
    const std::scoped_lock lock(mutex_);
    ends_[memory] = static_cast<char*>(memory) + bytes;
    return {memory, memory, [](void* start) { only().release(start); }, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  bool holds(const void* address) {
    const std::scoped_lock lock(mutex_);
    const auto after = ends_.upper_bound(address);
    return after != ends_.begin() && address <= std::prev(after)->second;
  }

 private:
  void release(void* memory) {
    const std::scoped_lock lock(mutex_);
    ends_.erase(memory);
    c10::free_cpu(memory);
  }

  std::mutex mutex_;
  std::map<const void*, const void*> ends_;
};

}  // namespace

c10::Allocator* device_allocator() {
  static auto* const allocator = new DeviceAllocator;
  return allocator;
}

c10::Allocator* pinned_allocator() { return &PinnedAllocator::only(); }

bool is_pinned(const void* address) { return PinnedAllocator::only().holds(address); }

void fill_with_nan(const c10::Storage& storage, size_t first_byte) {
  if (first_byte < storage.nbytes()) {
    std::memset(static_cast<char*>(storage.mutable_data()) + first_byte, 0xff, storage.nbytes() - first_byte);
  }
}

at::Tensor host_view(const at::Tensor& on_device) {
  return view_of_storage(Allocation::host_of(on_device.storage()), on_device);
}

at::Tensor view_of_storage(c10::Storage storage, const at::Tensor& like) {
  const c10::DispatchKeySet keys(storage.device().is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA);
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  view._set_conj(like.is_conj());
  view._set_neg(like.is_neg());
  return view;
}

c10::Storage adopt(const c10::Storage& on_host, c10::Device device) {
  return {c10::Storage::use_byte_size_t(), on_host.nbytes(), Allocation::own(on_host, device), device_allocator(),
          /*resizable=*/true};
}

void follow_resize(const at::Tensor& on_device, const at::Tensor& view) {
  const c10::Storage& storage = on_device.storage();
  if (emulator::host_address(storage.data()) != view.storage().data()) {
    storage.set_data_ptr_noswap(Allocation::own(view.storage(), on_device.device()));
    storage.set_nbytes(view.storage().nbytes());
  }
  if (on_device.sizes() != view.sizes() || on_device.strides() != view.strides()) {
    on_device.unsafeGetTensorImpl()->set_sizes_and_strides(view.sizes(), view.strides(), view.storage_offset());
  }
}

}  // namespace rtrain::stand_in
