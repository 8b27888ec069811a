#include "runlog/tensorboard.h"

#include <unistd.h>

#include <bit>
#include <cerrno>
#include <chrono>

#include "base/error.h"

namespace rtrain {
namespace {

// Field numbers of the protocol buffers Event, SessionLog, Summary and Summary.Value.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kEventSessionLog = 7;
constexpr int kSessionLogStatus = 1;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueSimpleValue = 2;

constexpr int kStatusStart = 1;

enum class Wire { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5 };

template <typename Unsigned>
std::string little_endian(Unsigned number) {
  std::string bytes;
  for (size_t i = 0; i < sizeof number; ++i) {
    bytes += static_cast<char>(number >> (8 * i));
  }
  return bytes;
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) {
    bytes += static_cast<char>(number | 0x80);
  }
  return bytes + static_cast<char>(number);
}

std::string field(int number, Wire wire, const std::string& content) {
  return varint(number * 8 + static_cast<int>(wire)) + (wire == Wire::sized ? varint(content.size()) : "") + content;
}

// CRC-32C, which zlib lacks, with the mask of the TFRecord format.
std::string checksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) {
      crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78U);
    }
  }
  return little_endian<uint32_t>(std::rotr(~crc, 15) + 0xa282ead8U);
}

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

// TensorBoard reads a folder's files in the order of their names.
TensorBoardWriter::TensorBoardWriter(const Path& folder, int64_t first_step)
    : file_(folder / fmt::format("events.out.tfevents.{:.6f}.rtrain.{}", unix_seconds(), getpid())) {
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (failure) {
    throw Error("cannot make the folder {}: {}", folder, failure.message());
  }
  stream_.open(file_, std::ios::binary);
  check_stream();
  write_event(0, field(kEventFileVersion, Wire::sized, "brain.Event:2"));
  write_event(first_step,
              field(kEventSessionLog, Wire::sized, field(kSessionLogStatus, Wire::varint, varint(kStatusStart))));
  flush();
}

void TensorBoardWriter::add_scalar(std::string_view tag, double value, int64_t step) {
  const std::string number = little_endian(std::bit_cast<uint32_t>(static_cast<float>(value)));
  const std::string entry =
      field(kValueTag, Wire::sized, std::string(tag)) + field(kValueSimpleValue, Wire::fixed32, number);
  write_event(step, field(kEventSummary, Wire::sized, field(kSummaryValue, Wire::sized, entry)));
}

void TensorBoardWriter::flush() {
  stream_.flush();
  check_stream();
}

void TensorBoardWriter::write_event(int64_t step, const std::string& content) {
  const std::string event =
      field(kEventWallTime, Wire::fixed64, little_endian(std::bit_cast<uint64_t>(unix_seconds()))) +
      field(kEventStep, Wire::varint, varint(step)) + content;
  const std::string length = little_endian<uint64_t>(event.size());
  stream_ << length << checksum(length) << event << checksum(event);
  check_stream();
}

void TensorBoardWriter::check_stream() const {
  if (!stream_) {
    throw Error("cannot write {}: {}", file_, system_reason(errno));
  }
}

}  // namespace rtrain
