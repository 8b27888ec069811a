#pragma once

namespace rtrain::kernels {

enum class Activation {
  kIdentity,
  kRelu,
  kReluSquare,
  kGelu,
  kSwish,
  kSigmoid,
  kTanh,
  // Those from here on have no vector loop: they are left to ATen.
  kElu,
  kExp,
  kLog,
  kSqrt,
  kSquare,
  kAbs,
  kSoftmax,
  kLogSoftmax,
  kStopGradient,
};

constexpr bool has_kernel(Activation activation) { return activation < Activation::kElu; }

}  // namespace rtrain::kernels
