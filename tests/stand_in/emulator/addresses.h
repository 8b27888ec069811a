#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

// Device memory is host memory under another address, which no processor accepts, so that host code cannot read it.
// Kernels can, because the real addresses are put back into whatever crosses to the device.
namespace rtrain::emulator {

// Makes host memory count as the device's while it lives.
class DeviceRange {
 public:
  DeviceRange(void* host, size_t bytes);
  ~DeviceRange();
  DeviceRange(const DeviceRange&) = delete;
  DeviceRange& operator=(const DeviceRange&) = delete;

  // Null for null.
  void* address() const;

 private:
  std::multimap<uintptr_t, size_t>::const_iterator entry_;
};

void* host_address(const void* device_address);

// Replaces each aligned word that points into a DeviceRange by its host address.
void reveal_addresses(std::span<std::byte> bytes);

}  // namespace rtrain::emulator
