#include "ops/log_mel.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/fft_rfft.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/view_as_real.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "kernels/cpu/log_mel.h"
#include "ops/paths.h"
#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

// Periodic, over an even number of samples.
Array hann_window(int64_t length) {
  std::vector<float> weights(length / 2 * 2);
  const double step = 2 * std::numbers::pi / static_cast<double>(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    weights[i] = static_cast<float>(0.5 - 0.5 * std::cos(step * static_cast<double>(i)));
  }
  return Array::of(std::move(weights));
}

// The frequency that lies this share of the way from 0 to `highest` on the mel scale.
double htk_frequency(double share, double highest) {
  constexpr double kBreakHertz = 700;
  return kBreakHertz * std::expm1(share * std::log1p(highest / kBreakHertz));
}

// The scale has 15 units up to 1 kHz, and 27 more for each factor of 6.4.
double slaney_frequency(double share, double highest) {
  const double log_step = std::log(6.4) / 27;
  const double mel = share * (highest < 1000 ? 15 * highest / 1000 : 15 + std::log(highest / 1000) / log_step);
  return mel < 15 ? 1000 * mel / 15 : 1000 * std::exp((mel - 15) * log_step);
}

// Gives one frame for each whole step.
Sequences with_mirrored_ends(const Sequences& samples, const Window& frames) {
  const Layout& layout = *samples.layout;
  Lengths lengths;
  std::vector<int64_t> rows;
  for (int64_t i = 0; i < layout.size(); ++i) {
    const int64_t length = layout.lengths()[i];
    const int64_t count = length / frames.stride;
    lengths.push_back(count == 0 ? 0 : (count - 1) * frames.stride + frames.size);
    const int64_t period = std::max<int64_t>(2 * length - 2, 1);
    for (int64_t place = -frames.size / 2; place < lengths.back() - frames.size / 2; ++place) {
      const int64_t phase = place >= 0 && place < length ? place : std::abs(place) % period;
      rows.push_back(layout.offsets()[i] + (phase < length ? phase : period - phase));
    }
  }
  return {samples.values.index_select(0, to_device(std::move(rows), layout.device())),
          layout.with_lengths(std::move(lengths), layout.times())};
}

Array mel_filters(const LogMel::Settings& settings) {
  const double hertz_per_bin = settings.sampling_rate / static_cast<double>(settings.fft_size);
  const auto corner = [&](int64_t point) {
    const double share = static_cast<double>(point) / static_cast<double>(settings.bands + 1);
    return (settings.slaney ? slaney_frequency : htk_frequency)(share, settings.sampling_rate / 2) / hertz_per_bin;
  };
  const int64_t bins = settings.fft_size / 2 + 1;
  std::vector<float> weights(bins * settings.bands);
  for (int64_t band = 0; band < settings.bands; ++band) {
    const double low = corner(band);
    const double peak = corner(band + 1);
    const double high = corner(band + 2);
    const double top = settings.slaney ? 2 / ((high - low) * hertz_per_bin) : 1;
    for (int64_t bin = 0; bin < bins; ++bin) {
      const auto x = static_cast<double>(bin);
      const double height = std::min((x - low) / (peak - low), (high - x) / (high - peak));
      weights[bin * settings.bands + band] = static_cast<float>(top * std::max(height, 0.0));
    }
  }
  return Array::of(std::move(weights), {bins, settings.bands});
}

}  // namespace

LogMel::LogMel(const Settings& settings)
    : frames_{.size = settings.window_length, .stride = settings.step},
      centered_(settings.centered),
      fft_size_(settings.fft_size),
      log_scale_(1 / std::log(settings.log_base)),
      window_(hann_window(settings.window_length)),
      filters_(mel_filters(settings)) {}

Sequences LogMel::operator()(const Sequences& given) const {
  const Sequences samples = centered_ ? with_mirrored_ends(given, frames_) : given;
  const LayoutPtr layout = layout_after(samples.layout, frames_);
  const at::Tensor waveform = at_least_float32(samples.values);
  if (layout->rows() == 0) {
    return {waveform.narrow(0, 0, 0).reshape({0, filters_.shape()[1]}), layout};
  }
  const bool suits_kernel = fft_size_ >= 4 && std::has_single_bit(static_cast<uint64_t>(fft_size_));
  const bool is_fast = suits_kernel && takes_fast_path(waveform) && !needs_gradient({waveform});
  return {is_fast ? fast(waveform.contiguous(), *samples.layout) : plain(waveform, *samples.layout, layout->rows()),
          layout};
}

std::vector<int64_t> LogMel::frame_starts(const Layout& samples) const {
  std::vector<int64_t> starts;
  for (int64_t sequence = 0; sequence < samples.size(); ++sequence) {
    const int64_t frames = frames_.outputs(samples.lengths()[sequence]);
    for (int64_t frame = 0; frame < frames; ++frame) {
      starts.push_back(samples.offsets()[sequence] + frame * frames_.stride);
    }
  }
  return starts;
}

const LogMel::Factors& LogMel::factors_on(at::Device device) const {
  if (!factors_.window.defined() || factors_.window.device() != device) {
    const at::Tensor filters = to_tensor(filters_, device);
    factors_ = {to_tensor(window_, device), at::stack({filters, filters}, 1).flatten(0, 1)};
  }
  return factors_;
}

at::Tensor LogMel::plain(const at::Tensor& samples, const Layout& layout, int64_t count) const {
  // The first frame is repeated up to a number for which the transform has a plan.
  const at::Tensor& starts = layout.index(index_name("frame starts", frames_), [this](const Layout& x) {
    std::vector<int64_t> all = frame_starts(x);
    all.resize(bucketed_length(std::ssize(all)), int64_t{all.front()});
    return all;
  });
  const auto& [window, filters] = factors_on(samples.device());
  // Unlike index_select, `index` reads the overlapping windows without first copying all of them.
  const at::Tensor frames = samples.unfold(0, window.size(0), 1).index(c10::List<std::optional<at::Tensor>>({starts}));
  const at::Tensor spectra = at::fft_rfft(frames * window, fft_size_).narrow(0, 0, count);
  const at::Tensor energies = at::view_as_real(spectra).square().flatten(1).mm(filters.to(samples.scalar_type()));
  return energies.clamp_min(kernels::kLeastMelEnergy).log() * log_scale_;
}

at::Tensor LogMel::fast(const at::Tensor& samples, const Layout& layout) const {
  const std::vector<int64_t> starts = frame_starts(layout);
  const int64_t bands = filters_.shape()[1];
  at::Tensor features = at::empty({std::ssize(starts), bands}, at::kFloat);
  kernels::log_mel(
      {window_.values<float>(), fft_size_, filters_.values<float>().data(), bands, static_cast<float>(log_scale_)},
      samples.const_data_ptr<float>(), starts, features.mutable_data_ptr<float>());
  return features;
}

}  // namespace rtrain::ops
