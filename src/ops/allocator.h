#pragma once

namespace rtrain::ops {

// From now on the memory of freed CPU tensors is reused rather than returned to the system, which would have to fault
// it in again in every step. Call it once, at the start.
void keep_cpu_memory();

}  // namespace rtrain::ops
