#include "kernels/cpu/ctc_align.h"

#include "kernels/cpu/parallel.h"

namespace rtrain::kernels {

void run(const CtcAlignTask& task) {
  const int64_t parts = count_parts(task.targets, 1);
  run_parts(parts, [&](int64_t part) {
    for (int64_t i = part; i < task.targets; i += parts) {
      const CtcAligner aligner(task, i);
      for (int64_t frame = 0; frame < aligner.frames(); ++frame) {
        for (int64_t state = 0; state < aligner.states(); ++state) {
          aligner.advance(frame, state);
        }
      }
      aligner.trace_back();
    }
  });
}

}  // namespace rtrain::kernels
