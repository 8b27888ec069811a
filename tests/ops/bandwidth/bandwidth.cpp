#include "ops/bandwidth/bandwidth.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/zeros.h>
#include <c10/core/Event.h>
#include <torch/csrc/autograd/autograd.h>
#include <catch2/interfaces/catch_interfaces_capture.hpp>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <fstream>
#include <list>
#include <string>
#include <utility>

#include "base/json.h"
#include "kernels/cuda_kernels.h"
#include "support/cuda_device.h"

namespace rtrain::test {
namespace {

const char* bandwidth_file() { return std::getenv("RTRAIN_BANDWIDTH_FILE"); }

// While it lives, it times the launches of one task on the device.
class TaskTimer {
 public:
  // Reading `ballast` empties the cache, and keeps the device busy while the host launches the task.
  TaskTimer(std::string_view task, const at::Tensor& ballast) : task_(task), real_(kernels::cuda_launcher(task)) {
    kernels::cuda_launcher(task) = [this, ballast](const void* arguments, kernels::CudaStream stream) {
      const c10::Stream current = at::accelerator::getCurrentStream(ballast.device().index());
      Launch& launch = launches_.emplace_back();
      ballast.sum();
      launch.start.record(current);
      real_(arguments, stream);
      launch.end.record(current);
    };
  }
  ~TaskTimer() { kernels::cuda_launcher(task_) = real_; }
  TaskTimer(const TaskTimer&) = delete;
  TaskTimer& operator=(const TaskTimer&) = delete;

  // A run is all launches since the last call.
  void end_run() {
    INFO("the kernel " << task_);
    REQUIRE(!launches_.empty());
    double& seconds = runs_.emplace_back();
    for (const Launch& launch : std::exchange(launches_, {})) {
      launch.end.synchronize();
      seconds += launch.start.elapsedTime(launch.end) / 1000;
    }
  }

  double median_seconds() {
    std::ranges::sort(runs_);
    return runs_.at(runs_.size() / 2);
  }

 private:
  struct Launch {
    c10::Event start{c10::kCUDA, c10::EventFlag::BACKEND_DEFAULT};
    c10::Event end{c10::kCUDA, c10::EventFlag::BACKEND_DEFAULT};
  };

  std::string_view task_;
  kernels::CudaLauncher real_;
  std::list<Launch> launches_;
  std::vector<double> runs_;
};

}  // namespace

Bandwidth::Bandwidth() : device_(cuda_device()) {}

int64_t Bandwidth::size(int64_t real, int64_t small) const {
  return bandwidth_file() != nullptr && !on_stand_in() ? real : small;
}

at::Tensor Bandwidth::random(at::IntArrayRef sizes, at::ScalarType type) const {
  return at::empty(sizes, at::device(device_).dtype(type)).uniform_(-1, 1);
}

void Bandwidth::measure(const std::vector<Traffic>& traffic, const std::function<void()>& work) const {
  // The self-checks launch the same tasks.
  work();
  // 256 MiB are several times the cache of any GPU.
  const at::Tensor ballast = at::zeros({size(64 << 20, 1)}, at::device(device_).dtype(at::kFloat));
  std::list<TaskTimer> timers;
  for (const Traffic& task : traffic) {
    timers.emplace_back(task.task, ballast);
  }
  for (int64_t run = 0; run < size(15, 1); ++run) {
    work();
    std::ranges::for_each(timers, &TaskTimer::end_run);
  }
  if (bandwidth_file() == nullptr) {
    return;
  }
  std::ofstream file(bandwidth_file(), std::ios::app);
  for (auto task = traffic.begin(); TaskTimer& timer : timers) {
    file << to_json(Value::Dict{{"case", Catch::getResultCapture().getCurrentTestName()},
                                {"task", std::string(task->task)},
                                {"bytes", task->bytes},
                                {"seconds", timer.median_seconds()}})
         << '\n';
    ++task;
  }
  REQUIRE(file.flush().good());
}

void Bandwidth::backward(const at::Tensor& result, const std::vector<at::Tensor>& inputs) {
  torch::autograd::grad({result}, inputs, {at::ones_like(result)});
}

}  // namespace rtrain::test
