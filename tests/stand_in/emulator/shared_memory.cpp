#include "stand_in/emulator/shared_memory.h"

#include <link.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "stand_in/emulator/emulator.h"

namespace rtrain::emulator {
namespace {

// How far past its end a write to dynamic shared memory is noticed.
constexpr size_t kMarginBytes = 4096;
// NaN in every floating-point type, and -1 in the signed integers.
constexpr unsigned char kUnwritten = 0xff;

}  // namespace
}  // namespace rtrain::emulator

namespace rtrain::kernels::cuda {

// The `extern __shared__` array of launch.cuh.
alignas(16) thread_local unsigned char dynamic_shared_memory[emulator::kMaxSharedBytes + emulator::kMarginBytes];

}  // namespace rtrain::kernels::cuda

namespace rtrain::emulator {
namespace {

struct LibrarySearch {
  uintptr_t code = 0;
  std::span<std::byte> thread_locals;
};

int take_if_it_has_the_code(dl_phdr_info* library, size_t /*size*/, void* data) {
  auto& search = *static_cast<LibrarySearch*>(data);
  bool has_code = false;
  size_t bytes = 0;
  for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    const uintptr_t offset = search.code - library->dlpi_addr - segment.p_vaddr;
    has_code = has_code || (segment.p_type == PT_LOAD && offset < segment.p_memsz);
    bytes = segment.p_type == PT_TLS ? segment.p_memsz : bytes;
  }
  if (has_code && library->dlpi_tls_data != nullptr) {
    search.thread_locals = {static_cast<std::byte*>(library->dlpi_tls_data), bytes};
  }
  return has_code ? 1 : 0;
}

std::span<std::byte> thread_locals_beside(const void* kernel) {
  LibrarySearch search{.code = reinterpret_cast<uintptr_t>(kernel), .thread_locals = {}};
  dl_iterate_phdr(&take_if_it_has_the_code, &search);
  return search.thread_locals;
}

}  // namespace

SharedMemory::SharedMemory(const void* kernel, size_t dynamic_bytes)
    : static_part_(thread_locals_beside(kernel)), dynamic_bytes_(dynamic_bytes) {}

void SharedMemory::fill_with_nan() const {
  if (!static_part_.empty()) {
    std::memset(static_part_.data(), kUnwritten, static_part_.size());
  }
  std::memset(kernels::cuda::dynamic_shared_memory, kUnwritten, dynamic_bytes_ + kMarginBytes);
}

bool SharedMemory::written_past_its_end() const {
  const std::span margin(kernels::cuda::dynamic_shared_memory + dynamic_bytes_, kMarginBytes);
  return std::ranges::count(margin, kUnwritten) != std::ssize(margin);
}

}  // namespace rtrain::emulator
