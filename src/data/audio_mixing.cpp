#include "data/audio_mixing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numeric>
#include <unsupported/Eigen/FFT>

#include "base/text.h"
#include "config/options.h"
#include "data/lists/recording_list.h"

namespace rtrain {
namespace {

double energy_of(const std::vector<float>& samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0, [](double sum, double x) { return sum + x * x; });
}

// Its first channel, at this rate.
std::vector<float> read_for_mixing(const Path& file, AudioSegment segment, int64_t rate) {
  Audio audio = read_audio(file, segment);
  audio.keep_channel(0);
  if (audio.samples.empty()) {
    throw InputError("{}: has no samples", file);
  }
  return resample(audio.samples, double(audio.sample_rate), double(rate));
}

// The direct sound stays in its place, and the energy as it was.
void reverberate(std::vector<float>& samples, std::vector<float> response) {
  const auto delay = std::ranges::max_element(response, {}, [](float x) { return std::abs(x); }) - response.begin();
  const size_t size = std::bit_ceil(samples.size() + response.size() + 2);
  std::vector<float> wet = samples;
  wet.resize(size);
  response.resize(size);
  Eigen::FFT<float> fft({}, Eigen::FFT<float>::HalfSpectrum);
  std::vector<std::complex<float>> spectrum, filter;
  fft.fwd(spectrum, wet);
  fft.fwd(filter, response);
  std::ranges::transform(spectrum, filter, spectrum.begin(), std::multiplies());
  fft.inv(wet, spectrum);

  const double dry_energy = energy_of(samples);
  std::copy_n(wet.begin() + delay, samples.size(), samples.begin());
  const auto gain = float(std::sqrt(dry_energy / std::max(energy_of(samples), 1e-30)));
  std::ranges::transform(samples, samples.begin(), [gain](float x) { return x * gain; });
}

// A shorter noise is repeated.
void add_noise(std::vector<float>& samples, const std::vector<float>& noise, double snr) {
  std::vector<float> looped(samples.size());
  for (size_t i = 0; i < looped.size(); ++i) {
    looped[i] = noise[i % noise.size()];
  }
  const auto gain = float(std::sqrt(energy_of(samples) / std::max(energy_of(looped), 1e-30) * std::pow(10, -snr / 10)));
  std::ranges::transform(samples, looped, samples.begin(), [gain](float x, float y) { return x + gain * y; });
}

}  // namespace

AudioMixing::Recordings::Recordings(const Options& options)
    : list_(options.path("path")), probability_(options.between("probability", 0, 1, 0.5)) {}

std::optional<Path> AudioMixing::Recordings::draw(Rng& rng) const {
  const std::scoped_lock lock(mutex_);
  if (std::error_code unreadable; files_.empty() && is_directory(list_, unreadable)) {
    files_ = datasets::find_recordings(list_);
  } else if (files_.empty()) {
    std::vector<Path> files;
    datasets::for_each_line(list_, [&](std::string_view line, int64_t /*number*/) {
      if (!exists(files.emplace_back(list_.parent_path() / trim(line)), unreadable)) {
        throw InputError("there is no file {}", files.back());
      }
    });
    if (files.empty()) {
      throw InputError("{}: lists no recording", list_);
    }
    files_ = std::move(files);
  }
  return rng.uniform() < probability_ ? std::optional(files_[rng.between(0, std::ssize(files_) - 1)]) : std::nullopt;
}

AudioMixing::AudioMixing(const Options& audio) {
  if (audio.find("reverb")) {
    rooms_.emplace(audio.child("reverb"));
  }
  if (audio.find("noise")) {
    const Options noise = audio.child("noise");
    noises_.emplace(noise);
    const Options snr = noise.child_or_empty("snr");
    lowest_snr_ = snr.between("min", -100, 100, lowest_snr_);
    highest_snr_ = snr.between("max", lowest_snr_, 100, std::max(highest_snr_, lowest_snr_));
  }
}

void AudioMixing::apply(std::vector<float>& samples, int64_t rate, Rng& rng) const {
  if (const std::optional<Path> room = rooms_ ? rooms_->draw(rng) : std::nullopt) {
    reverberate(samples, read_for_mixing(*room, {}, rate));
  }
  if (const std::optional<Path> noise = noises_ && !samples.empty() ? noises_->draw(rng) : std::nullopt) {
    const double seconds = double(samples.size() + 1) / double(rate) + 0.01;
    const double start = rng.uniform() * std::max(read_audio_duration(*noise) - seconds, 0.0);
    add_noise(samples, read_for_mixing(*noise, {start, seconds}, rate),
              std::lerp(lowest_snr_, highest_snr_, rng.uniform()));
  }
}

}  // namespace rtrain
