#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>

namespace rtrain::vocab {

struct StringHash {
  using is_transparent = void;
  size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
};

// `find` takes a string_view, so a lookup allocates nothing.
template <typename Mapped>
using StringMap = std::unordered_map<std::string, Mapped, StringHash, std::equal_to<>>;

}  // namespace rtrain::vocab
