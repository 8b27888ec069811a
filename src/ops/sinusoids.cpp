#include "ops/sinusoids.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <list>
#include <mutex>

namespace rtrain::ops {
namespace {

struct SinusoidTable {
  Frequencies frequencies;
  at::Device device;
  at::Tensor values;
};

at::Tensor compute_sinusoids(const Frequencies& frequencies, int64_t positions, at::Device device) {
  // In float32 the angles of late positions would lose several digits.
  const at::TensorOptions doubles = at::TensorOptions(device).dtype(at::kDouble);
  const double step = -std::log(frequencies.base) / static_cast<double>(frequencies.divisor);
  const at::Tensor angles = at::arange(positions, doubles).outer((at::arange(frequencies.count, doubles) * step).exp());
  return at::cat({angles.sin(), angles.cos()}, 1).to(at::kFloat);
}

}  // namespace

const at::Tensor& sinusoids(const Frequencies& frequencies, int64_t positions, at::Device device) {
  static std::mutex mutex;
  // Never destroyed: at exit, a GPU's allocator may be gone before these are.
  static auto* const tables = new std::list<SinusoidTable>;

  const std::scoped_lock lock(mutex);
  for (const auto& [known, known_device, values] : *tables) {
    if (known.count == frequencies.count && known.divisor == frequencies.divisor && known.base == frequencies.base &&
        values.size(0) >= positions && known_device == device) {
      return values;
    }
  }
  // Lengths double, so all shorter tables together are smaller than the longest.
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(positions, 64))));
  tables->push_front({frequencies, device, compute_sinusoids(frequencies, length, device)});
  return tables->front().values;
}

}  // namespace rtrain::ops
