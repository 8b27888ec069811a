#pragma once

#include <cstdint>

#include "base/error.h"
#include "base/path.h"
#include "base/value.h"

namespace rtrain {

// The version of checkpoints, saves inside an epoch, config.json and crash reports. docs/reference/checkpoints.md
// describes them.
constexpr int64_t kFormatVersion = 1;

// Refuses what a later release wrote. RETURNN's files have no version. It throws an Error, since after an InputError
// the trainer would take the file for damaged and fall back to an older one.
inline void require_known_format(const Value& content, const Path& file) {
  const Value* version = content.is_dict() ? content.find("format_version") : nullptr;
  if (version != nullptr && version->is_int() && version->as_int() > kFormatVersion) {
    throw Error("{} has format version {}, and this rtrain reads up to {}; use a newer one", file, version->as_int(),
                kFormatVersion);
  }
}

}  // namespace rtrain
