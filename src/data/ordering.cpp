#include "data/ordering.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "base/notice.h"
#include "config/options.h"

namespace rtrain {
namespace {

int64_t read_count(const OrderingOptions& options, std::string_view key) {
  const std::optional<Setting> setting = options.find(key);
  return setting ? setting->at_least(1) : 1;
}

template <typename Item>
void keep_first_of_each_tag(std::vector<Item>& items, const Corpus& corpus) {
  std::unordered_set<std::string> seen;
  std::erase_if(items, [&](Item item) { return !seen.insert(corpus.tag(item)).second; });
}

template <typename Item>
std::vector<Item> counted(Positions range) {
  std::vector<Item> items(range.end - range.begin);
  std::iota(items.begin(), items.end(), Item(range.begin));
  return items;
}

}  // namespace

Indices all_indices(int64_t count) { return counted<int64_t>({0, count}); }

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
    listed_tags_.emplace(setting->as<Path>());
  }
  if (const auto setting = options.find("seq_order_seq_lens_file")) {
    lengths_.emplace(setting->as<Path>());
  }
  warn_of_idle_options(options);
}

void Ordering::warn_of_idle_options(const OrderingOptions& options) const {
  if (options.warn_if_only_looked_up()) {
    return;
  }
  if (fixed_seed_ && !arrangement_.shuffles() && !options.decides_content()) {
    warn_once("no_effect", "{}: has no effect unless seq_ordering shuffles",
              options.find("fixed_random_seed")->where());
  }
  if (lengths_ && !arrangement_.sorts() && !options.find("epoch_wise_filter")) {
    warn_once("no_effect", "{}: has no effect unless seq_ordering sorts",
              options.find("seq_order_seq_lens_file")->where());
  }
}

uint32_t Ordering::seed(int64_t epoch) const {
  return uint32_t(fixed_seed_.value_or((full_epoch(epoch) - 1) / arrangement_.epochs_per_seed + 1 + seed_offset_));
}

Indices Ordering::apply(Indices items, const Corpus& corpus, int64_t epoch, Shard worker) const {
  return repeated_and_filtered(arranged_part(std::move(items), corpus, epoch, worker), corpus, epoch);
}

Indices Ordering::apply_to_all(const Corpus& corpus, int64_t epoch, Shard worker) const {
  const int64_t size = corpus.size();
  if (method() == Arrangement::Method::corpus_order && !unique_tags_) {
    return repeated_and_filtered(counted<int64_t>(part_of(size, epoch, worker)), corpus, epoch);
  }
  if (size > std::numeric_limits<uint32_t>::max()) {
    return apply(all_indices(size), corpus, epoch, worker);
  }
  return repeated_and_filtered(arranged_part(counted<uint32_t>({0, size}), corpus, epoch, worker), corpus, epoch);
}

SortLength Ordering::sort_length(const Corpus& corpus) const {
  return [this, &corpus](int64_t index) { return lengths_ ? lengths_->of(corpus.tag(index)) : corpus.sort_key(index); };
}

Positions Ordering::part_of(int64_t size, int64_t epoch, Shard worker) const {
  const int64_t parts = partitions_ * worker.count;
  const int64_t part = (epoch - 1) % partitions_ * worker.count + worker.index;
  const auto start = [&](int64_t i) { return i * (size / parts) + std::min(i, size % parts); };
  return {start(part), start(part + 1)};
}

template <typename Item>
Indices Ordering::arranged_part(std::vector<Item> items, const Corpus& corpus, int64_t epoch, Shard worker) const {
  const int64_t size = std::ssize(items);
  arrangement_.apply(items, sort_length(corpus), seed(epoch),
                     unique_tags_ ? Positions{0, size} : part_of(size, epoch, worker));
  if (unique_tags_) {
    keep_first_of_each_tag(items, corpus);
  }
  const Positions part = part_of(std::ssize(items), epoch, worker);
  return {items.begin() + part.begin, items.begin() + part.end};
}

Indices Ordering::repeated_and_filtered(Indices part, const Corpus& corpus, int64_t epoch) const {
  if (listed_tags_) {
    if (!has_checked_list_) {
      listed_tags_->check_against(corpus.size(), [&](int64_t index) { return corpus.tag(index); });
      has_checked_list_ = true;
    }
    std::erase_if(part, [&](int64_t index) { return !listed_tags_->contains(corpus.tag(index)); });
  }
  const int64_t once = std::ssize(part);
  part.resize(once * repeats_);
  for (int64_t position = once; position < std::ssize(part); ++position) {
    part[position] = part[position - once];
  }
  curriculum_.filter(part, sort_length(corpus), epoch);
  return part;
}

}  // namespace rtrain
