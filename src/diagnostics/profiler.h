#pragma once

#include <ATen/record_function.h>

#include <map>
#include <string>
#include <vector>

#include "base/path.h"
#include "diagnostics/module_timeline.h"
#include "runtime/device.h"
#include "runtime/progress.h"

namespace rtrain {

// `train --profile`: time and memory by module, forward and backward. It waits for the device around each one.
class Profiler final : public ModuleTimeline {
 public:
  explicit Profiler(const Device& device);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler() override;

  void enter(const std::string& path) override;
  void leave(const std::string& path, const at::Tensor& result) override;

  // Accounts the time of `work` that no module takes to a row of this name.
  void measure(const std::string& name, const std::function<void()>& work);
  void end_step();

  // Logs the table, and writes the first steps as a Chrome trace.
  void finish(const Path& trace_file) const;

 private:
  struct Span {
    std::string name;
    bool backward;
    double start, inner_seconds;
    int64_t start_bytes, inner_bytes;
  };
  struct Row {
    double forward = 0, backward = 0;
    // What the forward pass left allocated.
    int64_t bytes = 0;
  };

  void open(std::string name, bool backward);
  void close();

  const Device& device_;
  Stopwatch clock_;
  std::vector<Span> open_;
  std::map<std::string, Row> rows_;
  Value::List trace_;
  int64_t steps_ = 0;
  at::CallbackHandle callback_;
};

}  // namespace rtrain
