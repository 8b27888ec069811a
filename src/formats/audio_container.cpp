#include "formats/audio_container.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"
#include "base/take.h"

namespace rtrain {
namespace {

constexpr size_t kChunkHeadBytes = 8;
constexpr size_t kFormHeadBytes = 12;
// Programs that write to a pipe state a length of at least this, in place of one that they cannot know.
constexpr uint64_t kUnknownLength = 0x7f000000;

// Bytes beyond the end count as missing.
uint64_t unsigned_at(std::string_view bytes, size_t offset, size_t width, bool big_endian = false) {
  const std::string_view digits = bytes.substr(std::min(offset, bytes.size()), width);
  uint64_t number = 0;
  for (size_t i = 0; i < digits.size(); ++i) {
    number = number << 8 | static_cast<unsigned char>(digits[big_endian ? i : digits.size() - 1 - i]);
  }
  return number;
}

std::string doubt_if_cut(std::string_view bytes, uint64_t stated_end) {
  return stated_end > bytes.size()
             ? fmt::format("is cut off: it has {} of the {} bytes that its header states", bytes.size(), stated_end)
             : "";
}

void split_ogg(std::string_view bytes, std::string_view name, AudioContainer& container) {
  constexpr size_t kFlagsAt = 5, kSegmentsAt = 26, kPageHeadBytes = 27;
  constexpr uint64_t kBegins = 2, kEnds = 4;
  size_t link_start = 0;
  uint64_t last_flags = kBegins;
  for (size_t page = 0, end = 0; page != std::string_view::npos; page = bytes.find("OggS", end)) {
    const uint64_t flags = unsigned_at(bytes, page + kFlagsAt, 1);
    const bool starts_link = (flags & kBegins) != 0 && (last_flags & kBegins) == 0;
    if ((starts_link || page != end) && (last_flags & kEnds) == 0) {
      container.doubt = fmt::format("is damaged: its Ogg stream breaks off at byte {}", end);
    }
    if (starts_link) {
      container.links.push_back(bytes.substr(link_start, page - link_start));
      link_start = page;
    }
    const size_t segments = unsigned_at(bytes, page + kSegmentsAt, 1);
    end = page + kPageHeadBytes + segments;
    for (size_t segment = 0; segment < segments; ++segment) {
      end += unsigned_at(bytes, page + kPageHeadBytes + segment, 1);
    }
    if (end > bytes.size()) {
      throw InputError("{}: cannot decode the recording: it is cut off within an Ogg page", name);
    }
    last_flags = flags;
  }
  container.links.push_back(bytes.substr(link_start));
  if ((last_flags & kEnds) == 0) {
    container.doubt = "may be cut off: its Ogg stream has no last page";
  }
}

// Whether what follows the samples of a WAV file is padding, a tag or a further chunk.
bool is_metadata(std::string_view rest) {
  if (rest.size() < kChunkHeadBytes || rest.starts_with("ID3") || rest.starts_with("TAG")) {
    return true;
  }
  const bool has_name = std::ranges::all_of(rest.substr(0, 4), [](char c) { return c >= ' ' && c <= '~'; });
  return has_name && !rest.starts_with("RIFF") && unsigned_at(rest, 4, 4) <= rest.size();
}

void fill_in_lengths(std::string_view bytes, size_t samples_at, AudioContainer& container) {
  container.mended = bytes;
  for (const size_t counted_from : {kChunkHeadBytes, samples_at}) {
    const uint64_t length = std::min<uint64_t>(bytes.size() - counted_from, UINT32_MAX);
    for (size_t i = 0; i < 4; ++i) {
      container.mended[counted_from - 4 + i] = char(length >> (8 * i));
    }
  }
  container.links = {container.mended};
}

// WAV and AIFF are lists of chunks, one of which has the samples.
void check_chunks(std::string_view bytes, AudioContainer& container) {
  const bool big_endian = bytes.starts_with("FORM") || bytes.starts_with("RIFX");
  for (size_t chunk = kFormHeadBytes; chunk + kChunkHeadBytes <= bytes.size();) {
    const std::string_view name = bytes.substr(chunk, 4);
    const uint64_t length = unsigned_at(bytes, chunk + 4, 4, big_endian);
    const size_t start = chunk + kChunkHeadBytes;
    chunk = start + length + length % 2;
    if (name != "data" && name != "SSND") {
      continue;
    }
    if (start + length > bytes.size()) {
      container.doubt = length < kUnknownLength ? doubt_if_cut(bytes, start + length) : "";
    } else if (const std::string_view rest = bytes.substr(start + length);
               !big_endian && !is_metadata(rest) && !is_metadata(rest.substr(length % 2))) {
      if (length == 0) {
        fill_in_lengths(bytes, start, container);
      } else if (rest.find_first_not_of('\0') != std::string_view::npos) {
        container.doubt = fmt::format("has {} bytes more than its header states, which are not read", rest.size());
      }
    }
    return;
  }
}

// The end of the samples in a NIST SPHERE file, or 0.
uint64_t stated_sphere_end(std::string_view bytes) {
  constexpr size_t kHeaderBytes = 1024;
  uint64_t product = 1;
  for (const std::string_view field : {"sample_count -i ", "sample_n_bytes -i ", "channel_count -i "}) {
    std::string_view header = bytes.substr(0, kHeaderBytes);
    header.remove_prefix(std::min(header.find(field), header.size()));
    product *= take_number(header, field).value_or(0);
  }
  return product == 0 ? 0 : kHeaderBytes + product;
}

// Of the formats whose header has the length in a fixed place; otherwise 0.
uint64_t stated_end(std::string_view bytes) {
  if (bytes.starts_with(".snd")) {
    const uint64_t length = unsigned_at(bytes, 8, 4, true);
    return length < kUnknownLength ? unsigned_at(bytes, 4, 4, true) + length : 0;
  }
  const uint64_t end = bytes.starts_with("RF64")      ? unsigned_at(bytes, 20, 8)
                       : bytes.starts_with("riff")    ? unsigned_at(bytes, 16, 8)
                       : bytes.starts_with("NIST_1A") ? stated_sphere_end(bytes)
                                                      : 0;
  return end < uint64_t{1} << 62 ? end : 0;
}

}  // namespace

AudioContainer::AudioContainer(std::string_view bytes, std::string_view name) {
  if (bytes.starts_with("OggS")) {
    split_ogg(bytes, name, *this);
    return;
  }
  links = {bytes};
  if (bytes.starts_with("RIFF") || bytes.starts_with("RIFX") || bytes.starts_with("FORM")) {
    check_chunks(bytes, *this);
  } else {
    doubt = doubt_if_cut(bytes, stated_end(bytes));
  }
}

}  // namespace rtrain
