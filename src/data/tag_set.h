#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <unordered_set>

#include "base/path.h"

namespace rtrain {

// The tags of a list that filters. One with stray white space around it counts in both spellings.
class TagSet {
 public:
  explicit TagSet(const Path& file);

  const Path& file() const { return file_; }
  bool contains(const std::string& tag) const { return tags_.contains(tag); }

  // Warns of listed tags that none of the `count` sequences has, and throws an InputError if that is all of them.
  void check_against(int64_t count, const std::function<std::string(int64_t index)>& tag_of) const;

 private:
  Path file_;
  std::unordered_set<std::string> tags_;
};

}  // namespace rtrain
