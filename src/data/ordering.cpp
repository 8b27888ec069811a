#include "data/ordering.h"

#include <algorithm>
#include <numeric>

#include "config/options.h"
#include "data/tag_set.h"

namespace rtrain {
namespace {

int64_t read_count(const OrderingOptions& options, std::string_view key) {
  const std::optional<Setting> setting = options.find(key);
  return setting ? setting->at_least(1) : 1;
}

Indices first_of_each_tag(const Indices& items, const Corpus& corpus) {
  std::unordered_set<std::string> seen;
  Indices kept;
  for (const int64_t item : items) {
    if (seen.insert(corpus.tag(item)).second) {
      kept.push_back(item);
    }
  }
  return kept;
}

Indices repeated(const Indices& items, int64_t times) {
  Indices result;
  for (int64_t i = 0; i < times; ++i) {
    result.insert(result.end(), items.begin(), items.end());
  }
  return result;
}

}  // namespace

Indices all_indices(int64_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Ordering::Ordering(const OrderingOptions& options, bool has_members)
    : partitions_(read_count(options, "partition_epoch")),
      repeats_(read_count(options, "repeat_epoch")),
      seed_offset_(options.seed_offset()),
      curriculum_(options.find("epoch_wise_filter")) {
  if (const auto setting = options.find("seq_ordering")) {
    arrangement_ = Arrangement::parse(*setting, has_members);
  } else if (options.sorted_by_default()) {
    arrangement_.method = Arrangement::Method::sorted;
  }
  if (partitions_ > 1 && repeats_ > 1) {
    throw options.find("repeat_epoch")->error("does not go with partition_epoch; keep one of them");
  }
  if (const auto setting = options.find("fixed_random_seed")) {
    fixed_seed_ = setting->at_least(0);
  }
  if (const auto setting = options.find("unique_seq_tags")) {
    unique_tags_ = setting->as<bool>();
  }
  if (const auto setting = options.find("seq_list_filter_file")) {
    filter_file_ = setting->as<Path>();
    listed_tags_ = read_tag_set(*filter_file_);
  }
  if (const auto setting = options.find("seq_order_seq_lens_file")) {
    lengths_.emplace(setting->as<Path>());
  }
}

uint32_t Ordering::seed(int64_t epoch) const {
  return uint32_t(fixed_seed_.value_or((full_epoch(epoch) - 1) / arrangement_.epochs_per_seed + 1 + seed_offset_));
}

Indices Ordering::apply(Indices items, const Corpus& corpus, int64_t epoch, Shard worker) const {
  const SortLength length = [&](int64_t index) {
    return lengths_ ? lengths_->of(corpus.tag(index)) : corpus.sort_key(index);
  };
  arrangement_.apply(items, length, seed(epoch));
  if (unique_tags_) {
    items = first_of_each_tag(items, corpus);
  }
  items = repeated(part_of(items, epoch, worker), repeats_);
  if (filter_file_) {
    keep_listed(items, corpus);
  }
  curriculum_.filter(items, length, epoch);
  return items;
}

Indices Ordering::part_of(const Indices& items, int64_t epoch, Shard worker) const {
  const int64_t parts = partitions_ * worker.count;
  const int64_t part = (epoch - 1) % partitions_ * worker.count + worker.index;
  const int64_t size = std::ssize(items);
  const auto start = [&](int64_t i) { return items.begin() + i * (size / parts) + std::min(i, size % parts); };
  return {start(part), start(part + 1)};
}

void Ordering::keep_listed(Indices& items, const Corpus& corpus) const {
  const auto is_listed = [&](int64_t index) { return listed_tags_.contains(corpus.tag(index)); };
  std::erase_if(items, [&](int64_t index) { return !is_listed(index); });
  if (items.empty() && corpus.size() > 0 && std::ranges::none_of(all_indices(corpus.size()), is_listed)) {
    throw InputError("{}: none of its tags is in the corpus, whose first tag is '{}'", *filter_file_, corpus.tag(0));
  }
}

}  // namespace rtrain
