#pragma once

#include <cstddef>
#include <span>

namespace rtrain::emulator {

// `__shared__` stands for `thread_local`, which all fibers of a launch have in common. So the shared memory of a kernel
// is somewhere among the thread-local variables of its library, which must have no others.
class SharedMemory {
 public:
  SharedMemory(const void* kernel, size_t dynamic_bytes);

  void fill_with_nan() const;
  // Whether the kernel has changed more of the dynamic part than its launch asked for.
  bool written_past_its_end() const;

 private:
  std::span<std::byte> static_part_;
  size_t dynamic_bytes_;
};

}  // namespace rtrain::emulator
