#include "data/audio_reader.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "config/options.h"
#include "data/audio_mixing.h"

namespace rtrain {
namespace {

constexpr double kSlowest = 0.1;
constexpr double kFastest = 10;
constexpr int64_t kHighestRate = 1'000'000;

std::vector<float> mean_of_channels(const Audio& audio) {
  std::vector<float> mono(audio.samples.size() / audio.channels);
  auto frame = audio.samples.begin();
  for (float& sample : mono) {
    sample = std::accumulate(frame, frame + audio.channels, 0.0F) / float(audio.channels);
    frame += audio.channels;
  }
  return mono;
}

void emphasize(std::vector<float>& samples, double factor) {
  float before = 0;
  for (float& sample : samples) {
    const float original = sample;
    sample = float(original - factor * before);
    before = original;
  }
}

void normalize_peak(std::vector<float>& samples) {
  float peak = 0;
  for (const float sample : samples) {
    peak = std::max(peak, std::abs(sample));
  }
  if (peak > 0) {
    for (float& sample : samples) {
      sample /= peak;
    }
  }
}

}  // namespace

AudioReader::AudioReader(const Options& options)
    : sample_rate_(options.maybe<int64_t>("sample_rate")),
      resample_(options.get("resample", false)),
      downmix_(options.get("downmix", false)),
      channel_(options.find("channel") ? std::optional(options.at_least("channel", 0)) : std::nullopt),
      preemphasis_(options.between("preemphasis", 0, 1, 0)),
      peak_normalization_(options.get("peak_normalization", true)),
      mixing_(std::make_shared<const AudioMixing>(options)) {
  if (channel_ && downmix_) {
    throw options.error("channel", "picks one channel, and downmix takes all; remove one of the two");
  }
  if (const std::string features = options.get("features", "raw"); features != "raw") {
    throw options.error("features", "'{}' is not available; use raw, and a log_mel node in the network", features);
  }
  if (sample_rate_ && (*sample_rate_ < 1 || *sample_rate_ > kHighestRate)) {
    throw options.error("sample_rate", "is {}, but must be from 1 to {}", *sample_rate_, kHighestRate);
  }
  if (resample_ && !sample_rate_) {
    throw options.error("resample", "needs sample_rate, the rate to convert to");
  }
  read_speeds(options);
}

void AudioReader::read_speeds(const Options& options) {
  const std::optional<Setting> setting = options.find("speed_perturbation");
  if (!setting) {
    return;
  }
  speeds_are_range_ = setting->is_map();
  speeds_ = speeds_are_range_
                ? std::vector{setting->options().get<double>("min"), setting->options().get<double>("max")}
                : setting->as<std::vector<double>>();
  const auto is_usable = [](double speed) { return speed >= kSlowest && speed <= kFastest; };
  if (speeds_.empty() || !std::ranges::all_of(speeds_, is_usable) || (speeds_are_range_ && speeds_[0] > speeds_[1])) {
    throw setting->error("needs factors from {} to {}, as in [0.9, 1, 1.1] or {{min: 0.9, max: 1.1}}", kSlowest,
                         kFastest);
  }
}

Array AudioReader::prepare(Audio audio, Rng& rng) const {
  if (audio.channels != 1 && !downmix_ && !channel_) {
    throw InputError(
        "has {} channels; use mono recordings, or set audio.downmix to true, or pick one with audio.channel",
        audio.channels);
  }
  if (sample_rate_ && audio.sample_rate != *sample_rate_ && !resample_) {
    throw InputError("is sampled at {} Hz, but audio.sample_rate is {}; set audio.resample to true to convert it",
                     audio.sample_rate, *sample_rate_);
  }
  const int64_t rate = sample_rate_.value_or(audio.sample_rate);
  return convert(std::move(audio), draw_speed(rng), rate, &rng);
}

Array AudioReader::prepare_input(Audio audio, int64_t rate) const {
  return convert(std::move(audio), 1, rate, nullptr);
}

Value AudioReader::conversion() const {
  return Value::Dict{{"sample_rate", sample_rate_ ? Value(*sample_rate_) : Value()},
                     {"preemphasis", preemphasis_},
                     {"peak_normalization", peak_normalization_}};
}

bool AudioReader::converts_like(const AudioReader& other) const { return conversion() == other.conversion(); }

double AudioReader::draw_speed(Rng& rng) const {
  return speeds_are_range_ ? std::lerp(speeds_[0], speeds_[1], rng.uniform())
                           : speeds_[rng.between(0, std::ssize(speeds_) - 1)];
}

Array AudioReader::convert(Audio audio, double speed, int64_t rate, Rng* rng) const {
  if (channel_ && audio.channels > 1) {
    audio.keep_channel(*channel_);
  }
  std::vector<float> samples = audio.channels == 1 ? std::move(audio.samples) : mean_of_channels(audio);
  // Playing faster is the same as having been sampled faster, so one pass changes both speed and rate.
  const double from_rate = double(audio.sample_rate) * speed;
  const auto to_rate = double(rate);
  if (from_rate != to_rate) {
    samples = resample(samples, from_rate, to_rate);
  }
  if (rng != nullptr) {
    mixing_->apply(samples, rate, *rng);
  }
  if (preemphasis_ != 0) {
    emphasize(samples, preemphasis_);
  }
  if (peak_normalization_) {
    normalize_peak(samples);
  }
  const Shape shape{std::ssize(samples), 1};
  return Array::of(std::move(samples), shape);
}

}  // namespace rtrain
