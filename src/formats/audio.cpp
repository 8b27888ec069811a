#include "formats/audio.h"

#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <set>

#include "base/content_kind.h"
#include "base/error.h"
#include "base/letters.h"
#include "base/text.h"
#include "formats/audio_container.h"
#include "formats/expansion.h"
#include "formats/input_stream.h"

namespace rtrain {
namespace {

using Sound = std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>;

[[noreturn]] void fail_to_decode(std::string_view name, std::string_view reason) {
  throw InputError("{}: cannot decode the recording: {}", name, reason);
}

[[noreturn]] void fail_to_open(std::string_view bytes, std::string_view name) {
  // libsndfile keeps the reason in a global, which another thread may have changed or cleared by now.
  const std::string reason = sf_error(nullptr) != SF_ERR_NO_ERROR ? sf_strerror(nullptr) : "unknown format";
  const std::string kind = kind_of_bytes(bytes);
  if (!kind.ends_with("recording")) {
    refuse_known_kind(bytes, name, "a recording");
  }
  fail_to_decode(name, bytes.empty() ? "it is empty" : could_be_text(bytes) ? "it is text" : reason);
}

// Whether an MP3 file states its length in its first frame.
bool has_xing_frame(std::string_view bytes) {
  constexpr size_t kTagHeadBytes = 10, kSizeAt = 6, kSearchedBytes = 1024;
  if (bytes.starts_with("ID3") && bytes.size() > kTagHeadBytes) {
    size_t tag_bytes = 0;
    for (const char digit : bytes.substr(kSizeAt, 4)) {
      tag_bytes = tag_bytes << 7 | (digit & 0x7f);
    }
    bytes.remove_prefix(std::min(kTagHeadBytes + tag_bytes, bytes.size()));
  }
  const std::string_view start = bytes.substr(0, kSearchedBytes);
  return start.find("Xing") != std::string_view::npos || start.find("Info") != std::string_view::npos;
}

// A recording in memory, opened with libsndfile.
class Decoder {
 public:
  Decoder(std::string_view bytes, std::string_view name) : bytes_(bytes), name_(name) {
    open();
    // Without a Xing frame, an MP3's length is guessed from the file's size, and decoding stops there. If the size is
    // hidden, the library counts the frames instead.
    if (is_mp3() && !has_xing_frame(bytes)) {
      hides_size_ = true;
      open();
    }
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  const SF_INFO& info() const { return info_; }

  // Appends up to `count` frames from `first` on.
  void decode(int64_t first, int64_t count, Audio& audio) {
    move_to(first);
    const int64_t wanted = std::min(count, info_.frames - first);
    const int64_t frames = append(wanted, audio.samples);
    // A stream may have been written without a length.
    if (frames < wanted && info_.frames != SF_COUNT_MAX) {
      const std::string shortfall = fmt::format("it ends after {} of {} samples", first + frames, info_.frames);
      if (!is_mp3()) {
        fail(shortfall);
      }
      audio.doubt = "is cut off: " + shortfall;
    }
    constexpr int64_t kTagBytes = 2048;
    if (const int64_t unread = std::ssize(bytes_) - position_;
        is_mp3() && first + frames == info_.frames && unread > std::max(kTagBytes, position_ / 10) &&
        bytes_.find("APETAGEX", position_) == std::string_view::npos) {
      audio.doubt = fmt::format("has {} bytes more than its header states, which are not read", unread);
    }
  }

 private:
  bool is_mp3() const { return (info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG; }

  void open() {
    SF_VIRTUAL_IO io{.get_filelen = length, .seek = seek, .read = read, .write = nullptr, .tell = tell};
    info_ = {};
    position_ = 0;
    sound_.reset(sf_open_virtual(&io, SFM_READ, &info_, this));
    if (!sound_) {
      fail_to_open(bytes_, name_);
    }
  }

  void move_to(int64_t frame) {
    // An MP3 frame takes bits from those before it, so the first ones after a seek are silent.
    const int64_t lead_in = is_mp3() ? std::min<int64_t>(frame, 3 * info_.samplerate) : 0;
    if (frame > lead_in && sf_seek(sound_.get(), frame - lead_in, SEEK_SET) != frame - lead_in) {
      fail(fmt::format("cannot go to sample {}", frame));
    }
    std::vector<float> unwanted;
    append(lead_in, unwanted);
  }

  // Reads in blocks, since the header's number of frames may be wrong. Gives the number of frames.
  int64_t append(int64_t count, std::vector<float>& samples) {
    constexpr int64_t kBlockSamples = int64_t{1} << 20;
    int64_t frames = 0;
    for (int64_t got = 1; frames < count && got > 0; frames += got) {
      const int64_t wanted = std::min<int64_t>(count - frames, kBlockSamples / info_.channels);
      const size_t before = samples.size();
      samples.resize(before + wanted * info_.channels);
      got = std::max<int64_t>(sf_readf_float(sound_.get(), &samples[before], wanted), 0);
      samples.resize(before + got * info_.channels);
      if (sf_error(sound_.get()) != SF_ERR_NO_ERROR) {
        fail(sf_strerror(sound_.get()));
      }
      if (limits::expands_too_much(std::ssize(bytes_), (frames + got) * info_.channels * int64_t{sizeof(float)})) {
        fail("it unpacks to " + limits::too_much_expansion());
      }
    }
    return frames;
  }

  [[noreturn]] void fail(std::string_view reason) const { fail_to_decode(name_, reason); }

  static Decoder& self(void* decoder) { return *static_cast<Decoder*>(decoder); }
  static sf_count_t length(void* decoder) { return std::ssize(self(decoder).bytes_); }
  static sf_count_t tell(void* decoder) { return self(decoder).position_; }
  static sf_count_t seek(sf_count_t offset, int whence, void* decoder) {
    if (whence == SEEK_END && self(decoder).hides_size_) {
      return self(decoder).position_ = 0;
    }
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
  bool hides_size_ = false;
  SF_INFO info_{};
  Sound sound_{nullptr, sf_close};
};

int64_t frames_in(double seconds, int64_t rate) { return std::llround(std::min(seconds * double(rate), 0x1p62)); }

}  // namespace

void Audio::keep_channel(int64_t channel) {
  if (channel >= channels) {
    throw InputError("has no channel {}; its {} count from 0", channel, channels);
  }
  const int64_t count = frames();
  for (int64_t frame = 0; frame < count; ++frame) {
    samples[frame] = samples[frame * channels + channel];
  }
  samples.resize(count);
  channels = 1;
}

Audio decode_audio(std::string_view bytes, std::string_view name, AudioSegment segment) {
  const AudioContainer container(bytes, name);
  Audio audio{.samples = {}, .doubt = container.doubt};
  int64_t to_skip = 0;
  int64_t wanted = SF_COUNT_MAX;
  for (const std::string_view link : container.links) {
    Decoder decoder(link, name);
    const SF_INFO& info = decoder.info();
    if (audio.sample_rate == 0) {
      audio.sample_rate = info.samplerate;
      audio.channels = info.channels;
      to_skip = frames_in(segment.start, audio.sample_rate);
      wanted = segment.length ? frames_in(*segment.length, audio.sample_rate) : wanted;
    } else if (info.samplerate != audio.sample_rate || info.channels != audio.channels) {
      fail_to_decode(name, fmt::format("it chains Ogg streams of {} Hz with {} channels and of {} Hz with {}",
                                       audio.sample_rate, audio.channels, info.samplerate, info.channels));
    }
    if (to_skip < info.frames) {
      decoder.decode(to_skip, wanted - audio.frames(), audio);
    }
    to_skip -= std::min(to_skip, info.frames);
    if (limits::expands_too_much(std::ssize(bytes), std::ssize(audio.samples) * int64_t{sizeof(float)})) {
      fail_to_decode(name, "it unpacks to " + limits::too_much_expansion());
    }
  }
  if (segment.start > 0 && wanted > 0 && audio.samples.empty()) {
    throw InputError("{}: the recording ends before the offset of {} s", name, segment.start);
  }
  return audio;
}

Audio read_audio(const Path& file, AudioSegment segment) {
  // A long recording is mapped, so that reading a segment does not copy all of it.
  constexpr size_t kCopiedForSegment = size_t{1} << 20;
  const FileBytes bytes(file, segment.start > 0 || segment.length ? kCopiedForSegment : kHeapBytes);
  return decode_audio(bytes.view(), bytes.name().native(), segment);
}

double read_audio_duration(const Path& file) {
  // It is mapped, so only what is looked at is read.
  const FileBytes bytes(file, /*heap_bytes=*/0);
  return audio_duration(bytes.view(), bytes.name().native());
}

double audio_duration(std::string_view bytes, std::string_view name) {
  const AudioContainer container(bytes, name);
  double seconds = 0;
  for (const std::string_view link : container.links) {
    const SF_INFO info = Decoder(link, name).info();
    if (info.frames <= 0 || info.frames == SF_COUNT_MAX) {
      return decode_audio(bytes, name).seconds();
    }
    seconds += double(info.frames) / info.samplerate;
  }
  return seconds;
}

bool has_audio_ending(const Path& file) {
  static const std::set<std::string> endings{".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph", ".aif", ".aiff", ".au"};
  return endings.contains(to_lower_case(replace_invalid_utf8(file.extension().native())));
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
