#pragma once

#include <cstdint>

namespace rtrain::ops {

// From now on the memory of freed CPU tensors is reused rather than returned to the system, which would have to fault
// it in again in every step. Call it at the start.
void keep_cpu_memory();

// In bytes, for the tensors made since then, small ones aside.
struct CpuMemory {
  int64_t in_use;
  int64_t reserved;
};

CpuMemory cpu_memory();

}  // namespace rtrain::ops
