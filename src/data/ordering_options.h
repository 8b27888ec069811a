#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"

namespace rtrain {

// The options that say how a dataset orders its epochs: its own, and those that the datasets around it hand down.
class OrderingOptions {
 public:
  // What the config hands down to one of its datasets.
  explicit OrderingOptions(bool sorted_by_default = false) : sorted_by_default_(sorted_by_default) {}

  // With a dataset's own options over these.
  OrderingOptions with(const Options& own) const;
  // For a class that uses only these keys and `random_seed_offset`. Warns of any other that the config states.
  OrderingOptions only(const std::vector<std::string>& keys, std::string_view user) const;
  OrderingOptions unsorted_by_default() const;
  // Members inherit none of the options but the seed offset.
  OrderingOptions for_members() const;
  // For a member whose sequences `user` only looks up by their tags.
  OrderingOptions for_looked_up_member(std::string_view user) const;
  // For a class in which the options choose the sequences too, and so always have an effect.
  OrderingOptions deciding_content() const;

  // Warns of each stated option, and says so, if nothing ever asks for this dataset's order.
  bool warn_if_only_looked_up() const;
  bool decides_content() const { return decides_content_; }

  std::optional<Setting> find(std::string_view key) const;
  int64_t seed_offset() const { return seed_offset_; }
  bool sorted_by_default() const { return sorted_by_default_; }

 private:
  std::vector<std::pair<std::string, Setting>> stated_;
  int64_t seed_offset_ = 0;
  bool sorted_by_default_;
  bool decides_content_ = false;
  std::string looked_up_by_;
};

}  // namespace rtrain
