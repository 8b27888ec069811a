#pragma once

#include <string>
#include <unordered_set>

#include "base/text.h"
#include "formats/text_file.h"

namespace rtrain {

// The tags of a list that filters. A tag that matches nothing raises no error there, so one with stray white space
// around it counts in both spellings, and its sequence is not lost in silence.
inline std::unordered_set<std::string> read_tag_set(const Path& file) {
  std::unordered_set<std::string> tags;
  for (const std::string& tag : read_tag_list(file)) {
    tags.insert(tag);
    tags.emplace(trim(tag));
  }
  return tags;
}

}  // namespace rtrain
