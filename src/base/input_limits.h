#pragma once

#include <cstdint>

// Bounds on input, far above real use, so that a damaged or hostile file gets a quick refusal.
namespace rtrain::limits {

constexpr int kNesting = 100;
constexpr int64_t kLineBytes = int64_t{64} << 20;

}  // namespace rtrain::limits
