#include "data/tag_set.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "data/recurring_warning.h"
#include "formats/text_file.h"

namespace rtrain {

TagSet::TagSet(const Path& file) : file_(file) {
  for (const std::string& tag : read_tag_list(file)) {
    tags_.insert(tag);
    tags_.emplace(trim(tag));
  }
}

void TagSet::check_against(int64_t count, const std::function<std::string(int64_t)>& tag_of) const {
  std::unordered_set<std::string_view> missing;
  for (const std::string& tag : tags_) {
    missing.insert(trim(tag));
  }
  missing.erase("");
  const size_t listed = missing.size();
  bool has_match = false;
  for (int64_t index = 0; index < count; ++index) {
    if (const std::string tag = tag_of(index); contains(tag)) {
      missing.erase(trim(tag));
      has_match = true;
    }
  }
  if (count > 0 && !has_match) {
    throw InputError("{}: none of its tags is in the corpus, whose first tag is '{}'", file_, excerpt(tag_of(0), 200));
  }
  if (!missing.empty()) {
    warn_first_time("unpaired_sequences", file_,
                    fmt::format("{}: the corpus lacks {} of its {} tags, such as '{}'", file_, missing.size(), listed,
                                excerpt(std::ranges::min(missing), 200)));
  }
}

}  // namespace rtrain
