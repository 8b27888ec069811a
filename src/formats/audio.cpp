#include "formats/audio.h"

#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>

#include "base/error.h"
#include "formats/expansion.h"
#include "formats/input_stream.h"

namespace rtrain {
namespace {

using Sound = std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>;

[[noreturn]] void fail_to_decode(std::string_view name, std::string_view reason) {
  throw InputError("{}: cannot decode the recording: {}", name, reason);
}

template <typename Open>
Sound open_sound(std::string_view name, const Open& open) {
  Sound sound(open(), sf_close);
  if (!sound) {
    // libsndfile keeps the reason in a global, which another thread may have changed or cleared by now.
    fail_to_decode(name, sf_error(nullptr) != SF_ERR_NO_ERROR ? sf_strerror(nullptr) : "unknown format");
  }
  return sound;
}

// A recording in memory, opened with libsndfile.
class Decoder {
 public:
  Decoder(std::string_view bytes, std::string_view name) : bytes_(bytes), name_(name) {
    SF_VIRTUAL_IO io{.get_filelen = length, .seek = seek, .read = read, .write = nullptr, .tell = tell};
    sound_ = open_sound(name, [&] { return sf_open_virtual(&io, SFM_READ, &info_, this); });
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // Reads in blocks, since the header's number of frames may be wrong.
  Audio decode() {
    constexpr int64_t kBlockSamples = int64_t{1} << 20;
    Audio audio{.samples = {}, .channels = info_.channels, .sample_rate = info_.samplerate};
    int64_t frames = 0;
    while (frames < info_.frames) {
      const int64_t wanted = std::min<int64_t>(info_.frames - frames, kBlockSamples / audio.channels);
      audio.samples.resize((frames + wanted) * audio.channels);
      const int64_t count = sf_readf_float(sound_.get(), &audio.samples[frames * audio.channels], wanted);
      if (sf_error(sound_.get()) != SF_ERR_NO_ERROR) {
        fail(sf_strerror(sound_.get()));
      }
      if (count <= 0) {
        break;
      }
      frames += count;
      if (limits::expands_too_much(std::ssize(bytes_), frames * audio.channels * int64_t{sizeof(float)})) {
        fail("it unpacks to " + limits::too_much_expansion());
      }
    }
    // An MP3's length is an estimate, and a stream may have been written without one.
    const bool length_is_known = (info_.format & SF_FORMAT_TYPEMASK) != SF_FORMAT_MPEG && info_.frames != SF_COUNT_MAX;
    if (length_is_known && frames < info_.frames) {
      fail(fmt::format("it ends after {} of {} samples", frames, info_.frames));
    }
    audio.samples.resize(frames * audio.channels);
    return audio;
  }

 private:
  [[noreturn]] void fail(std::string_view reason) const { fail_to_decode(name_, reason); }

  static Decoder& self(void* decoder) { return *static_cast<Decoder*>(decoder); }
  static sf_count_t length(void* decoder) { return std::ssize(self(decoder).bytes_); }
  static sf_count_t tell(void* decoder) { return self(decoder).position_; }
  static sf_count_t seek(sf_count_t offset, int whence, void* decoder) {
    const sf_count_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? tell(decoder) : length(decoder);
    return self(decoder).position_ = base + std::clamp(offset, -base, length(decoder) - base);
  }
  static sf_count_t read(void* target, sf_count_t count, void* decoder) {
    const auto copied = sf_count_t(self(decoder).bytes_.copy(static_cast<char*>(target), count, tell(decoder)));
    self(decoder).position_ += copied;
    return copied;
  }

  std::string_view bytes_;
  std::string_view name_;
  sf_count_t position_ = 0;
  SF_INFO info_{};
  Sound sound_{nullptr, sf_close};
};

}  // namespace

Audio decode_audio(std::string_view bytes, std::string_view name) { return Decoder(bytes, name).decode(); }

Audio read_audio(const Path& file) {
  const FileBytes bytes(file);
  return decode_audio(bytes.view(), bytes.name().native());
}

double read_audio_duration(const Path& file) {
  const Descriptor descriptor = Descriptor::for_reading(file);
  SF_INFO info{};
  const Sound sound = open_sound(file.native(), [&] {
    // libsndfile closes the descriptor if it fails, whatever it is told.
    return sf_open_fd(dup(descriptor.number()), SFM_READ, &info, SF_TRUE);
  });
  return double(info.frames) / info.samplerate;
}

std::vector<float> resample(std::span<const float> samples, double from_rate, double to_rate) {
  if (from_rate == to_rate || samples.empty()) {
    return {samples.begin(), samples.end()};
  }
  const double length = std::ceil(double(samples.size()) * to_rate / from_rate);
  if (!(from_rate > 0 && to_rate > 0) || limits::expands_too_much(std::ssize(samples), std::llround(length))) {
    throw InputError("cannot resample {} samples from {} Hz to {} Hz", samples.size(), from_rate, to_rate);
  }
  std::vector<float> result(static_cast<size_t>(length));
  size_t count = 0;
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  if (const soxr_error_t error = soxr_oneshot(from_rate, to_rate, 1, samples.data(), samples.size(), nullptr,
                                              result.data(), result.size(), &count, nullptr, &quality, nullptr)) {
    throw Error("cannot resample from {} Hz to {} Hz: {}", from_rate, to_rate, error);
  }
  result.resize(count);
  return result;
}

}  // namespace rtrain
