#include "ops/graph_capture.h"

#include "base/error.h"

#ifdef RTRAIN_HAS_CUDA

#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

#include <memory>
#include <string_view>

namespace rtrain::ops {
namespace {

using GraphPtr = std::shared_ptr<at::cuda::CUDAGraph>;

class CudaCapture {
 public:
  explicit CudaCapture(c10::Device device) : stream_(c10::cuda::getStreamFromPool(false, device.index())) {}

  std::vector<Work> operator()(const std::vector<Work>& stages) {
    // The default stream cannot be captured. Waiting for the whole device orders this stream with it.
    c10::cuda::device_synchronize();
    const c10::cuda::CUDAStreamGuard guard(stream_);
    warm_up(stages);
    // During a capture the allocator cannot give its idle blocks back to make room.
    c10::cuda::CUDACachingAllocator::emptyCache();
    std::vector<Work> replays;
    for (const Work& stage : stages) {
      replays.emplace_back([graph = capture(stage)] { graph->replay(); });
    }
    c10::cuda::device_synchronize();
    return replays;
  }

 private:
  void warm_up(const std::vector<Work>& stages) const {
    at::Generator generator = at::globalContext().defaultGenerator(stream_.device());
    const auto rewind = c10::make_scope_exit([&, offset = generator.get_offset()] { generator.set_offset(offset); });
    try {
      for (const Work& stage : stages) {
        stage();
      }
    } catch (const c10::OutOfMemoryError&) {
      // The run goes on, on the default stream.
      stream_.synchronize();
      throw;
    }
    stream_.synchronize();
  }

  GraphPtr capture(const Work& stage) {
    const GraphPtr graph = std::make_shared<at::cuda::CUDAGraph>();
    // Other threads, such as NCCL's watchdog, may go on using the device.
    graph->capture_begin(pool_owner_ ? pool_owner_->pool() : c10::cuda::MempoolId_t{0, 0},
                         cudaStreamCaptureModeThreadLocal);
    try {
      stage();
    } catch (const c10::OutOfMemoryError&) {
      end_capture(graph);
      throw;
    } catch (const std::exception& error) {
      abandon(graph);
      throw cannot_record(error);
    }
    end_capture(graph);
    pool_owner_ = pool_owner_ ? pool_owner_ : graph;
    return graph;
  }

  // Only after a lack of memory can the run go on. Other errors leave LibTorch's allocator and generator in the middle
  // of the capture.
  static void end_capture(const GraphPtr& graph) {
    try {
      graph->capture_end();
    } catch (const c10::Error& error) {
      const auto* from_cuda = dynamic_cast<const c10::AcceleratorError*>(&error);
      TORCH_CHECK_WITH(OutOfMemoryError, !from_cuda || from_cuda->get_error_code() != cudaErrorMemoryAllocation,
                       "out of memory for a CUDA graph");
      keep_for_ever(graph);
      throw cannot_record(error);
    }
  }

  static void abandon(const GraphPtr& graph) {
    try {
      graph->capture_end();
    } catch (const c10::Error&) {
      // It only repeats that the capture has failed; the stage's own error says why.
      keep_for_ever(graph);
    }
  }

  // The allocator goes on asking a graph whose capture could not be ended.
  static void keep_for_ever(const GraphPtr& graph) {
    static auto* const broken = new std::vector<GraphPtr>;
    broken->push_back(graph);
  }

  static Error cannot_record(const std::exception& error) {
    const std::string_view text = error.what();
    return Error("a graph could not be recorded, so set cuda.graphs to false: {}", text.substr(0, text.find('\n')));
  }

  c10::cuda::CUDAStream stream_;
  // A memory pool lives as long as a graph that uses it.
  GraphPtr pool_owner_;
};

}  // namespace

GraphCapture cuda_graph_capture(c10::Device device) { return CudaCapture(device); }

}  // namespace rtrain::ops

#else

rtrain::ops::GraphCapture rtrain::ops::cuda_graph_capture(c10::Device /*device*/) {
  throw InputError("cuda.graphs: this rtrain was built against a LibTorch without CUDA");
}

#endif
