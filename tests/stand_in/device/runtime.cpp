#include "stand_in/device/runtime.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <utility>

#include "stand_in/device/memory.h"
#include "stand_in/emulator/events.h"

namespace rtrain::stand_in {
namespace {

thread_local c10::DeviceIndex current_index = 0;
thread_local c10::StreamId current_stream = 0;

c10::DeviceIndex device_count() noexcept {
  const char* stated = std::getenv("RTRAIN_STAND_IN_DEVICES");
  return static_cast<c10::DeviceIndex>(stated != nullptr ? std::strtol(stated, nullptr, 10) : 1);
}

c10::Stream stream_of(c10::Device device, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, device.has_index() ? device : current_device(), id);
}

struct RecordedEvent {
  int64_t launches_before = 0;
  std::chrono::steady_clock::time_point time;
};

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }
  c10::Device getDevice() const override { return current_device(); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { current_index = device.index(); }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() < device_count(), "CUDA error: invalid device ordinal");
    uncheckedSetDevice(device);
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device previous = current_device();
    setDevice(device);
    return previous;
  }
  void synchronizeDevice(c10::DeviceIndex /*device*/) const override { wait_for_device("device"); }

  c10::Stream getStream(c10::Device device) const override { return stream_of(device, current_stream); }
  c10::Stream getDefaultStream(c10::Device device) const override { return stream_of(device, 0); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last = 0;
    return stream_of(device, ++last);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*high_priority*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return stream_of(stream.device(), std::exchange(current_stream, stream.id()));
  }
  bool queryStream(const c10::Stream& /*stream*/) const override { return true; }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { wait_for_device("stream"); }

  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) {
      *event = new RecordedEvent;
    }
    *static_cast<RecordedEvent*>(*event) = {emulator::launches_so_far(), std::chrono::steady_clock::now()};
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<RecordedEvent*>(event);
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override {
    report_device_failure();
    return true;
  }
  double elapsedTime(void* first, void* second, c10::DeviceIndex /*device*/) const override {
    const auto elapsed = static_cast<RecordedEvent*>(second)->time - static_cast<RecordedEvent*>(first)->time;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }
  // If later work is queued, as when a step reads the losses of the one before, the device does not run dry.
  void synchronizeEvent(void* event) const override {
    if (event != nullptr && static_cast<RecordedEvent*>(event)->launches_before == emulator::launches_so_far()) {
      wait_for_device("event");
    }
    report_device_failure();
  }
};

class Hooks final : public at::CUDAHooksInterface {
 public:
  explicit Hooks(at::CUDAHooksArgs /*arguments*/) {}

  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return hasCUDA(); }
  bool hasCUDA() const override { return device_count() > 0; }
  bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
  int getNumGPUs() const override { return device_count(); }
  c10::DeviceIndex deviceCount() const override { return device_count(); }
  c10::DeviceIndex current_device() const override { return current_index; }
  c10::DeviceIndex getCurrentDevice() const override { return current_index; }
  void deviceSynchronize(c10::DeviceIndex /*device*/) const override { wait_for_device("device"); }
  c10::Device getDeviceFromPtr(void* /*address*/) const override { return stand_in::current_device(); }
  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  c10::Allocator* getCUDADeviceAllocator() const override { return device_allocator(); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*device*/) const override { return device_generator(); }
};

[[gnu::constructor]] void register_runtime() {
  c10::impl::registerDeviceGuard(c10::kCUDA, new Guard);
  c10::SetAllocator(c10::kCUDA, device_allocator());
  at::CUDAHooksRegistry()->Register("CUDAHooks", [](at::CUDAHooksArgs arguments) {
    return std::unique_ptr<at::CUDAHooksInterface>(new Hooks(arguments));
  });
}

}  // namespace

c10::Device current_device() { return {c10::kCUDA, current_index}; }

const at::Generator& device_generator() {
  static const at::Generator generator = at::detail::createCPUGenerator();
  return generator;
}

void report_device_failure() {
  TORCH_CHECK(!emulator::device_has_failed(), "CUDA error: device-side assert triggered");
}

void wait_for_device(std::string_view cause) {
  emulator::record(emulator::Event::wait, cause);
  report_device_failure();
}

}  // namespace rtrain::stand_in
