#pragma once

#include <map>
#include <string>
#include <string_view>

namespace rtrain::config {

// Works around the escapes that yaml-cpp gets wrong: it refuses JSON's surrogate pairs, and makes a lone byte of \N
// and of \_.
class YamlEscapes {
 public:
  // Gives the text to parse in place of `text`, which is valid UTF-8.
  std::string prepare(std::string_view text);
  // Gives what a scalar of that text really means.
  std::string mend(std::string_view scalar) const;

 private:
  // Each surrogate pair by the escape that took its place.
  std::map<std::string, std::string> pairs_;
};

}  // namespace rtrain::config
