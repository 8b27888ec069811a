#include "data/ordering_options.h"

#include <algorithm>

#include "base/notice.h"

namespace rtrain {

OrderingOptions OrderingOptions::with(const Options& own) const {
  OrderingOptions result = *this;
  result.seed_offset_ = own.at_least("random_seed_offset", 0, seed_offset_);
  for (const char* key : {"seq_ordering", "partition_epoch", "repeat_epoch", "fixed_random_seed", "unique_seq_tags",
                          "seq_list_filter_file", "seq_order_seq_lens_file", "epoch_wise_filter"}) {
    if (const std::optional<Setting> setting = own.find(key)) {
      std::erase_if(result.stated_, [&](const auto& entry) { return entry.first == key; });
      result.stated_.emplace_back(key, *setting);
      // Whoever uses the value checks it; one that is overridden or ignored is not an unknown key.
      own.skip(key);
    }
  }
  return result;
}

OrderingOptions OrderingOptions::only(const std::vector<std::string>& keys, std::string_view user) const {
  OrderingOptions result = for_members();
  for (const auto& [key, setting] : stated_) {
    if (std::ranges::count(keys, key) > 0) {
      result.stated_.emplace_back(key, setting);
    } else {
      warn_once("no_effect", "{}: is ignored by {}; state it on a member", setting.where(), user);
    }
  }
  return result;
}

OrderingOptions OrderingOptions::unsorted_by_default() const {
  OrderingOptions result = *this;
  result.sorted_by_default_ = false;
  return result;
}

OrderingOptions OrderingOptions::for_members() const {
  OrderingOptions result;
  result.seed_offset_ = seed_offset_;
  result.looked_up_by_ = looked_up_by_;
  return result;
}

OrderingOptions OrderingOptions::for_looked_up_member(std::string_view user) const {
  OrderingOptions result = for_members();
  result.looked_up_by_ = user;
  return result;
}

OrderingOptions OrderingOptions::deciding_content() const {
  OrderingOptions result = *this;
  result.decides_content_ = true;
  return result;
}

bool OrderingOptions::warn_if_only_looked_up() const {
  if (looked_up_by_.empty() || decides_content_) {
    return false;
  }
  for (const auto& [key, setting] : stated_) {
    warn_once("no_effect",
              "{}: has no effect, as the {} only looks this member's sequences up by tag; state it on that dataset",
              setting.where(), looked_up_by_);
  }
  return true;
}

std::optional<Setting> OrderingOptions::find(std::string_view key) const {
  const auto found = std::ranges::find_if(stated_, [&](const auto& entry) { return entry.first == key; });
  return found == stated_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace rtrain
