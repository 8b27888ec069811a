// What the compiler's checks and assert() call in a library of emulated kernels. They end the launch, not the process.

#include <fmt/format.h>

#include <cstdint>

#include "stand_in/emulator/emulator.h"

namespace {

// How the data of each check of -fsanitize=undefined begins.
struct CheckedPlace {
  const char* file;
  uint32_t line;
  uint32_t column;
};

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

[[noreturn]] void __ubsan_handle_type_mismatch_v1_abort(const CheckedPlace* place, uintptr_t address) {
  rtrain::emulator::fault(fmt::format("misaligned address {:#x} at {}:{}", address, place->file, place->line));
}

[[noreturn]] void __ubsan_handle_out_of_bounds_abort(const CheckedPlace* place, intptr_t /*index*/) {
  rtrain::emulator::fault(fmt::format("index out of an array's bounds at {}:{}", place->file, place->line));
}

[[noreturn]] void __assert_fail(const char* condition, const char* file, unsigned line,
                                const char* /*function*/) noexcept {
  rtrain::emulator::trap(fmt::format("{}:{}: Assertion `{}` failed.", file, line, condition));
}
}
// NOLINTEND(bugprone-reserved-identifier)
