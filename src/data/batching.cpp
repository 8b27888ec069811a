#include "data/batching.h"

#include <algorithm>
#include <utility>

#include "base/notice.h"
#include "base/text.h"
#include "config/options.h"
#include "data/notation.h"

namespace rtrain {
namespace {

PerKey read_per_key(const std::optional<Setting>& setting, int64_t least) {
  PerKey result;
  if (!setting) {
    return result;
  }
  result.where = setting->where();
  if (!setting->is_map()) {
    result.all = setting->at_least(least);
    return result;
  }
  const Options map = setting->options();
  for (const std::string& key : map.keys()) {
    if (const std::optional<Setting> number = map.find(key)) {
      result.named[key] = number->at_least(least);
    }
  }
  return result;
}

// RETURNN's configs write 0 for "none".
PerKey without_zeros(PerKey limit) {
  if (limit.all == 0) {
    limit.all.reset();
  }
  std::erase_if(limit.named, [](const auto& entry) { return entry.second == 0; });
  return limit;
}

struct BatchSize {
  PerKey frames;
  bool packed = false;
};

BatchSize read_batch_size(const Options& root, const std::string& suffix) {
  const std::string padded_key = "batch_size" + suffix;
  const std::string packed_key = "packed_" + padded_key;
  PerKey padded = read_per_key(root.find(padded_key), 1);
  PerKey packed = read_per_key(root.find(packed_key), 1);
  if (!padded.empty() && !packed.empty()) {
    throw root.error(packed_key, "stands in place of {}; remove one of them, or set it to null", padded_key);
  }
  return packed.empty() ? BatchSize{std::move(padded), false} : BatchSize{std::move(packed), true};
}

bool same_keys(const PerKey& a, const PerKey& b) {
  return a.all.has_value() == b.all.has_value() &&
         std::ranges::equal(a.named, b.named, [](const auto& x, const auto& y) { return x.first == y.first; });
}

// The size and the step.
std::pair<PerKey, PerKey> read_chunking(const Setting& setting) {
  if (setting.is_list()) {
    const std::vector<Setting> items = setting.items();
    if (items.size() != 2) {
      throw setting.error("has {} items; write [SIZE, STEP]", items.size());
    }
    std::pair result{read_per_key(items[0], 1), read_per_key(items[1], 1)};
    if (!same_keys(result.first, result.second)) {
      throw setting.error("SIZE and STEP must both be numbers, or both be maps with the same keys");
    }
    return result;
  }
  const std::string text = setting.is_map() || setting.is_number() ? "" : setting.as<std::string>();
  const std::vector<std::string_view> parts = split_at(text, ":");
  const bool is_expression = text.find('?') != std::string::npos;
  if (parts.size() == 1 || is_expression) {
    const PerKey size = without_zeros(read_per_key(setting, 0));
    return {size, size};
  }
  const std::optional<int64_t> size = parse_count(trim(parts[0]));
  const std::optional<int64_t> step = parse_count(trim(parts[1]));
  if (parts.size() > 2 || !size || !step) {
    throw setting.error("'{}' is not SIZE:STEP with two whole numbers of at least 1", excerpt(text));
  }
  return {{size, {}, setting.where()}, {step, {}, setting.where()}};
}

}  // namespace

std::optional<int64_t> PerKey::of(const std::string& key) const {
  const auto found = named.find(key);
  return found == named.end() ? all : found->second;
}

BatchingRules BatchingRules::read(const Options& root, Purpose purpose) {
  const BatchSize general = read_batch_size(root, "");
  const BatchSize for_train = read_batch_size(root, "_train");
  const BatchSize for_others = read_batch_size(root, "_dev");
  if (!general.frames.empty() && !for_train.frames.empty() && !for_others.frames.empty()) {
    warn_once("no_effect", "{}: has no effect, as the sizes for _train and _dev both replace it", general.frames.where);
  }
  const BatchSize& special = purpose == Purpose::train ? for_train : for_others;
  const BatchSize& size = special.frames.empty() ? general : special;

  BatchingRules rules;
  rules.purpose = purpose;
  rules.batch_size = size.frames;
  rules.packed = size.packed;
  if (rules.batch_size.empty()) {
    rules.batch_size.where = root.where("batch_size");
  }
  rules.max_seqs = root.at_least("max_seqs", -1, -1);
  rules.min_seq_length = read_per_key(root.find("min_seq_length"), 0);
  rules.max_seq_length = without_zeros(read_per_key(root.find("max_seq_length"), 0));
  if (const std::optional<Setting> chunking = root.find("chunking")) {
    std::tie(rules.chunk_size, rules.chunk_step) = read_chunking(*chunking);
  }
  rules.min_chunk_size = read_per_key(root.find("min_chunk_size"), 0);
  if (rules.chunk_size.empty() && !without_zeros(rules.min_chunk_size).empty() && purpose == Purpose::train) {
    warn_once("no_effect", "{}: has no effect without chunking", rules.min_chunk_size.where);
  }
  const bool split_training = root.get("train_auto_split_batch_on_oom", true);
  const bool split_others = root.get("forward_auto_split_batch_on_oom", true);
  rules.split_on_oom = purpose == Purpose::train ? split_training : split_others;
  if (purpose == Purpose::forward) {
    rules.min_seq_length = rules.max_seq_length = rules.chunk_size = rules.chunk_step = rules.min_chunk_size = {};
  }
  return rules;
}

LoaderSettings LoaderSettings::read(const Options& root) {
  return {.train = BatchingRules::read(root, BatchingRules::Purpose::train),
          .evaluate = BatchingRules::read(root, BatchingRules::Purpose::evaluate),
          .forward = BatchingRules::read(root, BatchingRules::Purpose::forward),
          .threads = root.at_least("loader_threads", 0, 2)};
}

}  // namespace rtrain
