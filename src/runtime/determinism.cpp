#include "runtime/determinism.h"

#include <ATen/Context.h>

#include <cstdlib>

#include "base/error.h"

namespace rtrain {

void set_deterministic(bool wanted, c10::Device device) {
  at::Context& torch = at::globalContext();
  torch.setDeterministicAlgorithms(wanted, /*warn_only=*/false);
  torch.setDeterministicCuDNN(wanted);
  // Nothing reads memory that it has not written, and filling it would cost a launch for each tensor.
  torch.setDeterministicFillUninitializedMemory(false);
  if (wanted && device.is_cuda()) {
    // Otherwise cuBLAS, and cuDNN's LSTM through it, choose their algorithms by the work space that happens to be free.
    setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);
    // A ring adds the ranks' numbers in a fixed order, which a sum inside a switch need not.
    setenv("NCCL_ALGO", "Ring", /*replace=*/0);
  }
}

bool is_deterministic() { return at::globalContext().deterministicAlgorithms(); }

void explain_refused_operation(Failure& failure) {
  // LibTorch has no exception type for it.
  const size_t end = failure.message.find(" does not have a deterministic implementation");
  if (end == std::string::npos) {
    return;
  }
  const std::string operation = failure.message.substr(0, end);
  if (!failure.node.empty()) {
    throw InputError("deterministic: the node '{}' cannot repeat bit for bit on this device, as it needs {}",
                     failure.node, operation);
  }
  failure.message = fmt::format("deterministic: {} cannot repeat bit for bit on this device", operation);
}

}  // namespace rtrain
