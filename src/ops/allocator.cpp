#include "ops/allocator.h"

#include <cstdlib>
#include <limits>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace rtrain::ops {

void keep_cpu_memory() {
#ifdef __GLIBC__
  // Large blocks come from the heap as well, and the heap does not shrink.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
#endif
}

}  // namespace rtrain::ops
