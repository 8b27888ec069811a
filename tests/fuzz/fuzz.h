#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "base/error.h"

// Each file here defines this. Any outcome but a return or an InputError is a finding.
void try_input(std::string_view input);

inline void require(bool condition) {
  if (!condition) {
    std::abort();
  }
}
