#include "kernels/cpu/log_mel.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "kernels/cpu/aligned_floats.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector_math.h"

// Each lane of a vector works on a frame of its own, so the transform is the textbook one, without shuffles.
// A real transform of size N is a complex one of size N / 2, on the even and odd samples as real and imaginary parts.
namespace rtrain::kernels {
namespace {

struct Turn {
  float cos, sin;
};

struct Complex {
  Vec real, imaginary;
};

RTRAIN_INLINE Complex load_point(const float* points, int64_t i) {
  return {load(points + 2 * i * kLanes), load(points + (2 * i + 1) * kLanes)};
}

RTRAIN_INLINE void store_point(float* points, int64_t i, Vec real, Vec imaginary) {
  store(points + 2 * i * kLanes, real);
  store(points + (2 * i + 1) * kLanes, imaginary);
}

RTRAIN_INLINE Complex turned(const Complex& z, Turn turn) {
  return {z.real * turn.cos - z.imaginary * turn.sin, z.real * turn.sin + z.imaginary * turn.cos};
}

class PowerSpectrum {
 public:
  explicit PowerSpectrum(int64_t size) : half_(size / 2), reversed_(half_) {
    for (int64_t k = 0; k <= half_; ++k) {
      const double angle = -std::numbers::pi * static_cast<double>(k) / static_cast<double>(half_);
      turns_.push_back({static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))});
    }
    for (int64_t i = 1; i < half_; ++i) {
      reversed_[i] = reversed_[i / 2] / 2 + i % 2 * (half_ / 2);
    }
  }

  // From `size` vectors of samples, which it overwrites, to size / 2 + 1 vectors of squared magnitudes.
  RTRAIN_INLINE void compute(float* points, float* power) const {
    transform(points);
    for (int64_t k = 0; k <= half_; ++k) {
      const Complex a = load_point(points, reversed_[k & (half_ - 1)]);
      const Complex b = load_point(points, reversed_[(half_ - k) & (half_ - 1)]);
      // Twice the spectra of the even and of the odd samples.
      const Complex even{a.real + b.real, a.imaginary - b.imaginary};
      const Complex odd = turned({a.imaginary + b.imaginary, b.real - a.real}, turns_[k]);
      const Vec real = even.real + odd.real;
      const Vec imaginary = even.imaginary + odd.imaginary;
      store(power + k * kLanes, 0.25F * (real * real + imaginary * imaginary));
    }
  }

 private:
  // Radix 2, decimated in frequency: the result is in bit-reversed order.
  RTRAIN_INLINE void transform(float* points) const {
    const int64_t size = half_;
    for (int64_t span = size / 2, step = 2; span >= 1; span /= 2, step *= 2) {
      for (int64_t offset = 0; offset < span; ++offset) {
        const Turn turn = turns_[offset * step];
        for (int64_t i = offset; i < size; i += 2 * span) {
          const Complex a = load_point(points, i);
          const Complex b = load_point(points, i + span);
          const Complex difference = turned({a.real - b.real, a.imaginary - b.imaginary}, turn);
          store_point(points, i, a.real + b.real, a.imaginary + b.imaginary);
          store_point(points, i + span, difference.real, difference.imaginary);
        }
      }
    }
  }

  int64_t half_;
  // exp(-2 pi i k / size)
  std::vector<Turn> turns_;
  std::vector<int64_t> reversed_;
};

// The bins that a filter does not ignore; at least one, so that a NaN reaches every band.
struct Support {
  int64_t begin, end;
};

std::vector<Support> supports_of(const LogMelTask& task) {
  std::vector<Support> supports;
  for (int64_t band = 0; band < task.bands; ++band) {
    Support support{0, task.fft_size / 2 + 1};
    const auto ignores = [&](int64_t bin) {
      return support.end - support.begin > 1 && task.filters[bin * task.bands + band] == 0;
    };
    while (ignores(support.begin)) {
      ++support.begin;
    }
    while (ignores(support.end - 1)) {
      --support.end;
    }
    supports.push_back(support);
  }
  return supports;
}

// Spare lanes repeat the last frame.
RTRAIN_INLINE void load_frames(const LogMelTask& task, const float* samples, std::span<const int64_t> starts,
                               float* points) {
  const float* frames[kLanes];
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    frames[lane] = samples + starts[std::min(lane, std::ssize(starts) - 1)];
  }
  const std::span<const float> window = task.window;
  for (size_t i = 0; i < window.size(); ++i) {
    const Vec column = {frames[0][i], frames[1][i], frames[2][i], frames[3][i],
                        frames[4][i], frames[5][i], frames[6][i], frames[7][i]};
    store(points + i * kLanes, column * window[i]);
  }
  std::fill(points + window.size() * kLanes, points + task.fft_size * kLanes, 0.0F);
}

}  // namespace

void log_mel(const LogMelTask& task, const float* samples, std::span<const int64_t> starts, float* features) {
  const PowerSpectrum spectrum(task.fft_size);
  const std::vector<Support> supports = supports_of(task);
  parallel_for(ceil_div(std::ssize(starts), kLanes), 4, [&](int64_t begin, int64_t end) {
    const AlignedFloats points(task.fft_size * kLanes);
    const AlignedFloats power((task.fft_size / 2 + 1) * kLanes);
    for (int64_t first = begin * kLanes; first < end * kLanes; first += kLanes) {
      const int64_t frames = std::min(kLanes, std::ssize(starts) - first);
      load_frames(task, samples, starts.subspan(first, frames), points.data());
      spectrum.compute(points.data(), power.data());
      for (int64_t band = 0; band < task.bands; ++band) {
        Vec energy{};
        for (int64_t bin = supports[band].begin; bin < supports[band].end; ++bin) {
          energy += task.filters[bin * task.bands + band] * load(power.data() + bin * kLanes);
        }
        energy = max(splat(kLeastMelEnergy), energy);
        for (int64_t lane = 0; lane < frames; ++lane) {
          features[(first + lane) * task.bands + band] = std::log(energy[lane]) * task.log_scale;
        }
      }
    }
  });
}

}  // namespace rtrain::kernels
