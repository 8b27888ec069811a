#include "ops/cuda_path.h"

#include "kernels/cuda_kernels.h"
#include "ops/paths.h"

namespace rtrain::ops {

bool CudaPath::takes(const at::Tensor& x) const {
  const at::ScalarType type = x.scalar_type();
  return x.is_cuda() && x.numel() > 0 && (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf) &&
         kernels::has_cuda_kernels() && !plain_paths_wanted();
}

void launch_on_current_stream(std::string_view name, const void* task, c10::Device /*device*/) {
  kernels::launch_cuda_task(name, task, {});
}

}  // namespace rtrain::ops
