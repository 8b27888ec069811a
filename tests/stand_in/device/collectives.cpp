#include <dlfcn.h>

#include <vector>

#include "stand_in/device/memory.h"
#include "stand_in/emulator/events.h"

// In place of NCCL, Gloo sums the stand-in's tensors. This library is preloaded, so its definition of
// ProcessGroupGloo::allreduce comes before LibTorch's.
#define RTRAIN_GLOO_ALL_REDUCE \
  "_ZN4c10d16ProcessGroupGloo9allreduceERSt6vectorIN2at6TensorESaIS3_EERKNS_16AllreduceOptionsE"

namespace rtrain::stand_in {

// It is only passed on, so it need not be known by its headers, which would need Gloo's.
using GlooWork = c10::intrusive_ptr<c10::intrusive_ptr_target>;

GlooWork all_reduce(void* group, std::vector<at::Tensor>& tensors, const void* options) asm(RTRAIN_GLOO_ALL_REDUCE);

GlooWork all_reduce(void* group, std::vector<at::Tensor>& tensors, const void* options) {
  static const auto real = reinterpret_cast<decltype(&all_reduce)>(dlsym(RTLD_NEXT, RTRAIN_GLOO_ALL_REDUCE));
  std::vector<at::Tensor> on_host = tensors;
  for (at::Tensor& tensor : on_host) {
    if (tensor.is_cuda()) {
      emulator::record(emulator::Event::launch, "all_reduce");
      tensor = host_view(tensor);
    }
  }
  return real(group, on_host, options);
}

}  // namespace rtrain::stand_in
