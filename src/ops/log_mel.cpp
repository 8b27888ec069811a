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

Array mel_filters(const LogMel::Settings& settings) {
  constexpr double kBreakHertz = 700;
  const double mel_step =
      std::log1p(settings.sampling_rate / 2 / kBreakHertz) / static_cast<double>(settings.bands + 1);
  const auto corner = [&](int64_t point) {
    const double hertz = kBreakHertz * std::expm1(mel_step * static_cast<double>(point));
    return hertz * static_cast<double>(settings.fft_size) / settings.sampling_rate;
  };
  const int64_t bins = settings.fft_size / 2 + 1;
  std::vector<float> weights(bins * settings.bands);
  for (int64_t band = 0; band < settings.bands; ++band) {
    const double low = corner(band);
    const double peak = corner(band + 1);
    const double high = corner(band + 2);
    for (int64_t bin = 0; bin < bins; ++bin) {
      const auto x = static_cast<double>(bin);
      const double height = std::min((x - low) / (peak - low), (high - x) / (high - peak));
      weights[bin * settings.bands + band] = static_cast<float>(std::max(height, 0.0));
    }
  }
  return Array::of(std::move(weights), {bins, settings.bands});
}

}  // namespace

LogMel::LogMel(const Settings& settings)
    : frames_{.size = settings.window_length, .stride = settings.step},
      fft_size_(settings.fft_size),
      log_scale_(1 / std::log(settings.log_base)),
      window_(hann_window(settings.window_length)),
      filters_(mel_filters(settings)) {}

Sequences LogMel::operator()(const Sequences& samples) const {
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
