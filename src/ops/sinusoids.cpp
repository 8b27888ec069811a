#include "ops/sinusoids.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <list>
#include <mutex>
#include <numbers>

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

// From 0 for a frequency that stays to 1 for one that is divided by the whole factor.
at::Tensor scaled_shares(const Frequencies& frequencies, const at::Tensor& indices, const at::Tensor& unscaled) {
  const FrequencyScaling& scaling = frequencies.scaling;
  const double turns_of_first = scaling.original_length / (2 * std::numbers::pi);
  if (scaling.kind == FrequencyScaling::Kind::llama3) {
    return ((scaling.many_turns - unscaled * turns_of_first) / (scaling.many_turns - scaling.few_turns)).clamp(0, 1);
  }
  const auto index_with = [&](double turns) {
    return static_cast<double>(frequencies.divisor) * std::log(turns_of_first / turns) / std::log(frequencies.base);
  };
  double first = index_with(scaling.many_turns);
  double last = index_with(scaling.few_turns);
  first = std::max(scaling.truncate ? std::floor(first) : first, 0.0);
  last = std::min(scaling.truncate ? std::ceil(last) : last, static_cast<double>(2 * frequencies.count - 1));
  return ((indices - first) / (last == first ? 1e-3 : last - first)).clamp(0, 1);
}

at::Tensor frequency_values(const Frequencies& frequencies, const at::TensorOptions& options) {
  const at::Tensor indices = at::arange(frequencies.count, options);
  const at::Tensor unscaled =
      (indices * (-std::log(frequencies.base) / static_cast<double>(frequencies.divisor))).exp();
  const at::Tensor divided = unscaled / frequencies.scaling.factor;
  return frequencies.scaling.kind == FrequencyScaling::Kind::linear
             ? divided
             : unscaled + (divided - unscaled) * scaled_shares(frequencies, indices, unscaled);
}

at::Tensor compute_sinusoids(const SinusoidKind& kind, int64_t end) {
  const Frequencies& frequencies = kind.frequencies;
  // In float32 the angles of late positions would lose several digits.
  const at::TensorOptions doubles = at::TensorOptions(kind.device).dtype(at::kDouble);
  const at::Tensor angles =
      at::arange(kind.is_signed ? 1 - end : 0, end, doubles).outer(frequency_values(frequencies, doubles));
  return at::cat({angles.sin().to(at::kFloat), angles.cos().to(at::kFloat)}, 1)
      .mul_(frequencies.scaling.amplitude)
      .to(kind.type);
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
