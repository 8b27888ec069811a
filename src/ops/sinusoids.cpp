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

struct SinusoidKind {
  Frequencies frequencies;
  bool is_signed;
  at::Device device;
  at::ScalarType type;

  bool operator==(const SinusoidKind&) const = default;
};

struct SinusoidTable {
  SinusoidKind kind;
  // It has the positions below this.
  int64_t end;
  at::Tensor values;
};

at::Tensor compute_sinusoids(const SinusoidKind& kind, int64_t end) {
  const Frequencies& frequencies = kind.frequencies;
  // In float32 the angles of late positions would lose several digits.
  const at::TensorOptions doubles = at::TensorOptions(kind.device).dtype(at::kDouble);
  const double step = -std::log(frequencies.base) / static_cast<double>(frequencies.divisor);
  const at::Tensor angles = at::arange(kind.is_signed ? 1 - end : 0, end, doubles)
                                .outer((at::arange(frequencies.count, doubles) * step).exp());
  return at::cat({angles.sin().to(at::kFloat), angles.cos().to(at::kFloat)}, 1).to(kind.type);
}

const SinusoidTable& sinusoid_table(SinusoidKind kind, int64_t positions) {
  static std::mutex mutex;
  // Never destroyed: at exit, a GPU's allocator may be gone before these are.
  static auto* const tables = new std::list<SinusoidTable>;

  const std::scoped_lock lock(mutex);
  for (const SinusoidTable& table : *tables) {
    if (table.kind == kind && table.end >= positions) {
      return table;
    }
  }
  // Lengths double, so all shorter tables together are smaller than the longest.
  const auto end = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(positions, 64))));
  tables->push_front({kind, end, compute_sinusoids(kind, end)});
  return tables->front();
}

}  // namespace

const at::Tensor& sinusoids(const Frequencies& frequencies, int64_t positions, at::Device device, at::ScalarType type) {
  return sinusoid_table({frequencies, false, device, type}, positions).values;
}

at::Tensor signed_sinusoids(const Frequencies& frequencies, int64_t longest, at::Device device, at::ScalarType type) {
  const SinusoidTable& table = sinusoid_table({frequencies, true, device, type}, longest);
  return table.values.narrow(0, table.end - longest, 2 * longest - 1);
}

}  // namespace rtrain::ops
