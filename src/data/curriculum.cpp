#include "data/curriculum.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/text.h"
#include "data/notation.h"

namespace rtrain {
namespace {

// "3", "1-5" or "6-".
std::pair<int64_t, int64_t> parse_epochs(const Options& stages, const std::string& key) {
  const std::vector<std::string_view> ends = split_at(key, "-");
  const std::optional<int64_t> first = parse_count(trim(ends.front()));
  const std::string_view end = trim(ends.back());
  const std::optional<int64_t> last = end.empty() ? std::numeric_limits<int64_t>::max() : parse_count(end);
  if (ends.size() > 2 || !first || !last || *last < *first) {
    throw stages.error(key, "is not a range of epochs such as 3, 1-5 or 6-");
  }
  return {*first, *last};
}

void accept_new_filter(const Options& options) {
  if (!options.get("use_new_filter", true)) {
    throw options.error("use_new_filter", "only the new filter exists; set this to true or remove it");
  }
}

// Keeps the fewest shortest items whose mean length reaches the limit, in the order that they have.
void keep_shortest(Indices& items, const SortLength& length, double max_mean_length) {
  std::vector<std::pair<double, int64_t>> by_length;
  by_length.reserve(items.size());
  for (const int64_t item : items) {
    by_length.emplace_back(length(item), item);
  }
  std::ranges::sort(by_length);
  double sum = 0;
  int64_t count = 0;
  for (const auto& longest : by_length) {
    sum += longest.first;
    if (sum / double(++count) >= max_mean_length) {
      std::erase_if(items, [&](int64_t item) { return std::pair(length(item), item) > longest; });
      return;
    }
  }
}

}  // namespace

Curriculum::Curriculum(const std::optional<Setting>& setting) {
  if (!setting) {
    return;
  }
  const Options stages = setting->options();
  accept_new_filter(stages);
  for (const std::string& key : stages.keys()) {
    if (key == "use_new_filter") {
      continue;
    }
    const auto [first, last] = parse_epochs(stages, key);
    const Options stage = stages.child(key);
    accept_new_filter(stage);
    const auto limit = stage.get<double>("max_mean_len");
    if (!(limit > 0)) {
      throw stage.error("max_mean_len", "is {}, but must be above 0", limit);
    }
    stages_.push_back({first, last, limit});
  }
  stages.reject_unread();
}

void Curriculum::filter(Indices& items, const SortLength& length, int64_t epoch) const {
  for (const Stage& stage : stages_) {
    if (stage.first_epoch <= epoch && epoch <= stage.last_epoch) {
      keep_shortest(items, length, stage.max_mean_length);
    }
  }
}

}  // namespace rtrain
