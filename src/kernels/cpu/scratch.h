#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace rtrain::kernels {

// Working memory that starts at a cache line.
class Scratch {
 public:
  // Room for `size` floats. They are zeros at first; later calls leave them as they are unless more room is needed.
  float* reserve(int64_t size) {
    constexpr size_t kLine = 64;
    const size_t bytes = size * sizeof(float);
    if (floats_.size() * sizeof(float) < bytes + kLine) {
      floats_.assign(size + kLine / sizeof(float), 0);
    }
    void* first = floats_.data();
    size_t room = floats_.size() * sizeof(float);
    return static_cast<float*>(std::align(kLine, bytes, first, room));
  }

 private:
  std::vector<float> floats_;
};

}  // namespace rtrain::kernels
