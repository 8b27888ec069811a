#include "data/length_table.h"

#include <cmath>

#include "formats/literal.h"

namespace rtrain {

LengthTable::LengthTable(const Path& file) : file_(file) {
  LiteralReader reader(file);
  reader.begin_dict();
  while (reader.next_entry()) {
    const std::string tag(reader.read_string());
    const double length = reader.read_number();
    if (!std::isfinite(length)) {
      throw reader.error("the length of '{}' is {}; it must be finite", tag, length);
    }
    if (!lengths_.emplace(tag, length).second) {
      throw reader.error("the seq tag '{}' stands twice", tag);
    }
  }
  reader.finish();
}

double LengthTable::of(const std::string& tag) const {
  const auto found = lengths_.find(tag);
  if (found == lengths_.end()) {
    throw InputError("{}: has no length for the seq tag '{}'", file_, tag);
  }
  return found->second;
}

}  // namespace rtrain
