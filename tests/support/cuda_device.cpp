#include "support/cuda_device.h"

#include <ATen/Context.h>
#include <dlfcn.h>

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "kernels/cuda_kernels.h"
#include "stand_in/emulator/emulator.h"

namespace rtrain::test {
namespace {

constexpr const char* kLogVariable = "RTRAIN_DEVICE_LOG";

// Null unless the emulator is loaded.
auto* observe_launches() {
  return reinterpret_cast<decltype(&emulator::rtrain_observe_launches)>(dlsym(RTLD_DEFAULT, "rtrain_observe_launches"));
}

}  // namespace

c10::Device cuda_device() {
  const char* wanted = std::getenv("RTRAIN_TEST_DEVICE");
  if (wanted == nullptr || !std::string_view(wanted).starts_with("cuda")) {
    SKIP("this test needs build/with-stand-in, or a GPU and RTRAIN_TEST_DEVICE=cuda");
  }
  REQUIRE(at::hasCUDA());
  at::globalContext().lazyInitDevice(c10::kCUDA);
  // As a run does by default. cuDNN would otherwise round the twins' float32 to 11 bits.
  at::globalContext().setAllowTF32CuDNN(false);
  return {c10::kCUDA, 0};
}

bool on_stand_in() { return observe_launches() != nullptr; }

LaunchedTasks::LaunchedTasks() : before_(kernels::cuda_task_counts()) {}

int64_t LaunchedTasks::count(std::string_view task_name) const {
  INFO("the kernel " << task_name);
  REQUIRE(before_.contains(task_name));
  return kernels::cuda_task_counts().at(task_name) - before_.at(task_name);
}

int64_t LaunchedTasks::total() const {
  int64_t total = 0;
  for (const auto& [name, count] : kernels::cuda_task_counts()) {
    total += count - before_.at(name);
  }
  return total;
}

DeviceLog::DeviceLog() {
  if (const char* file = std::getenv(kLogVariable)) {
    previous_file_ = file;
  }
  setenv(kLogVariable, folder_.write("log", "").c_str(), /*replace=*/1);
}

DeviceLog::~DeviceLog() { setenv(kLogVariable, previous_file_.value_or("").c_str(), /*replace=*/1); }

std::vector<std::string> DeviceLog::lines(std::string_view start) const {
  std::vector<std::string> found;
  std::istringstream text(folder_.read("log"));
  for (std::string line; std::getline(text, line);) {
    if (line.starts_with(start)) {
      found.push_back(line);
    }
  }
  return found;
}

void on_kernel_launch(std::function<void(std::function<void()> again)> observer) {
  if (on_stand_in()) {
    observe_launches()(std::move(observer));
  }
}

}  // namespace rtrain::test
