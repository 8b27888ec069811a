#pragma once

#include <cstdint>

#include "base/array.h"
#include "ops/layout.h"
#include "ops/spread.h"

namespace rtrain::ops {

// The logarithms of triangular mel filters over the power spectra of Hann-windowed frames.
class LogMel {
 public:
  struct Settings {
    int64_t bands;
    double sampling_rate;
    // In samples. The window has at least 2, and no more than the transform.
    int64_t window_length;
    int64_t step;
    int64_t fft_size;
    double log_base;
    // Slaney's scale is linear below 1 kHz, and his filters have equal areas. Otherwise it is HTK's, with equal
    // heights.
    bool slaney = false;
    // Frame i has its middle at sample i * step, and the samples are mirrored at both ends.
    bool centered = false;
  };

  explicit LogMel(const Settings& settings);

  // From samples [rows] to float32 [frames, bands].
  Sequences operator()(const Sequences& samples) const;

 private:
  // What the plain path multiplies by, on its device.
  struct Factors {
    at::Tensor window;
    // [2 * bins, bands]: each row twice, for the squares of the real and the imaginary part.
    at::Tensor filters;
  };

  const Factors& factors_on(at::Device device) const;
  std::vector<int64_t> frame_starts(const Layout& samples) const;
  at::Tensor plain(const at::Tensor& samples, const Layout& layout, int64_t count) const;
  at::Tensor fast(const at::Tensor& samples, const Layout& layout) const;

  Window frames_;
  bool centered_;
  int64_t fft_size_;
  double log_scale_;
  Array window_;
  // [bins, bands]
  Array filters_;
  mutable Factors factors_;
};

}  // namespace rtrain::ops
