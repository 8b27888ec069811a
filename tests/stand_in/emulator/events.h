#pragma once

#include <cstdint>
#include <string_view>

// What has happened on the device. With RTRAIN_DEVICE_LOG=FILE, each event appends a line to that file.
namespace rtrain::emulator {

enum class Event : uint8_t {
  // A kernel starts.
  launch,
  // The host stalls until the device has done all its work.
  wait,
  // Memory goes to or from the host, which does not stall.
  copy,
};

// The line is the event's name, and then `subject`.
void record(Event event, std::string_view subject);
bool log_is_wanted();
int64_t launches_so_far();

// As after a device-side assertion: the reason is printed, and the host learns of it when it next waits.
void fail_device(std::string_view reason);
bool device_has_failed();

}  // namespace rtrain::emulator
