#pragma once

#include <fmt/format.h>

#include <filesystem>

namespace rtrain {
using Path = std::filesystem::path;
}  // namespace rtrain

// fmt/std.h has this too, but is slow to compile.
template <>
struct fmt::formatter<rtrain::Path> : formatter<string_view> {
  auto format(const rtrain::Path& path, format_context& context) const {
    return formatter<string_view>::format(path.native(), context);
  }
};
