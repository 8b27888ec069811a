#pragma once

#include <optional>
#include <string>

#include "stand_in/emulator/emulator.h"

namespace rtrain::emulator {

// Why a kernel did not run to its end.
struct Stop {
  std::string reason;
  // By trap() rather than by fault().
  bool trapped = false;
};

// Runs all threads of the block that blockIdx names.
std::optional<Stop> run_block(const Launch& launch, bool reverse);

}  // namespace rtrain::emulator
