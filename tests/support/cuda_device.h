#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/scratch_folder.h"

// For tests with the tag [cuda], which run on the stand-in GPU through build/with-stand-in, and on a real one with
// RTRAIN_TEST_DEVICE=cuda.
namespace rtrain::test {

// Skips the test if there is neither.
c10::Device cuda_device();
bool on_stand_in();

// The tasks that the project's CUDA kernels have been given since it was made. The first use of a path also runs its
// self-check, so only a second call shows that the path is taken.
class LaunchedTasks {
 public:
  LaunchedTasks();

  int64_t count(std::string_view task_name) const;
  int64_t total() const;

 private:
  std::map<std::string_view, int64_t> before_;
};

// What RTRAIN_DEVICE_LOG shows while it lives. It stays empty on a real GPU.
class DeviceLog {
 public:
  DeviceLog();
  ~DeviceLog();

  // Those that begin so, as with "wait" or "launch aten::mm".
  std::vector<std::string> lines(std::string_view start = "") const;

 private:
  ScratchFolder folder_;
  std::optional<std::string> previous_file_;
};

// On the stand-in, `observer` is called after each launch of one of the project's kernels, with a function that
// repeats it on the same memory. Null removes it.
void on_kernel_launch(std::function<void(std::function<void()> again)> observer);

}  // namespace rtrain::test
