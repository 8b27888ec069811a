#include "data/statistics.h"

#include <fmt/format.h>

#include <algorithm>

namespace rtrain {
namespace {

double ratio(int64_t part, int64_t whole) { return whole == 0 ? 0 : double(part) / double(whole); }

// The least length that at least `count` sequences do not exceed.
int64_t length_covering(const std::map<int64_t, int64_t>& lengths, int64_t count) {
  for (const auto& [length, sequences] : lengths) {
    count -= sequences;
    if (count <= 0) {
      return length;
    }
  }
  return 0;
}

std::optional<int32_t> unknown_id(const Field& field) { return field.vocab ? field.vocab->unknown_id() : std::nullopt; }

std::string percent(const Value* fraction) {
  return fraction == nullptr ? "-" : fmt::format("{:.2f}%", 100 * fraction->as_number());
}

}  // namespace

EpochStatistics::EpochStatistics(const Schema& schema) {
  for (const auto& [name, field] : schema) {
    if (field.has_time) {
      keys_.emplace(name, Key{.field = field});
    }
  }
}

void EpochStatistics::add(const Example& example) {
  ++sequences_;
  for (auto& [name, key] : keys_) {
    const Array& values = example.data.at(name);
    ++key.lengths[values.length()];
    key.frames += values.length();
    if (const std::optional<int32_t> unknown = unknown_id(key.field)) {
      key.unknown += std::ranges::count(values.cast(DType::int32).values<int32_t>(), *unknown);
    }
  }
}

void EpochStatistics::add(const Batch& batch) {
  ++batches_;
  batched_sequences_ += batch.size();
  for (auto& [name, key] : keys_) {
    const Column& column = batch.columns.at(name);
    key.batched_frames += column.values.length();
    key.padded_frames += batch.size() * std::ranges::max(column.lengths);
  }
}

Value EpochStatistics::summary_of(const Key& key) const {
  const auto percentile = [&](int64_t share) { return length_covering(key.lengths, (sequences_ * share + 99) / 100); };
  Value::Dict summary{{"type", describe(key.field)},
                      {"frames", key.frames},
                      {"min", percentile(0)},
                      {"median", percentile(50)},
                      {"p99", percentile(99)},
                      {"max", percentile(100)},
                      {"mean", ratio(key.frames, sequences_)}};
  if (unknown_id(key.field)) {
    summary.emplace_back("unknown_rate", ratio(key.unknown, key.frames));
  }
  if (dropped_) {
    summary.emplace_back("padding", ratio(key.padded_frames - key.batched_frames, key.padded_frames));
  }
  return summary;
}

Value EpochStatistics::to_value() const {
  Value::Dict result{{"num_seqs", sequences_}};
  if (dropped_) {
    result.emplace_back("num_dropped", *dropped_);
    result.emplace_back("num_batches", batches_);
    result.emplace_back("mean_seqs_per_batch", ratio(batched_sequences_, batches_));
  }
  Value::Dict data;
  for (const auto& [name, key] : keys_) {
    data.emplace_back(name, summary_of(key));
  }
  result.emplace_back("data", std::move(data));
  return result;
}

std::string EpochStatistics::to_text() const {
  std::string text = fmt::format("{} sequences", sequences_);
  if (dropped_) {
    text += fmt::format(", {} dropped; {} batches of {:.1f} on average", *dropped_, batches_,
                        ratio(batched_sequences_, batches_));
  }
  size_t width = std::string_view("key").size();
  for (const auto& [name, key] : keys_) {
    width = std::max(width, name.size());
  }
  const auto add_row = [&](const std::string& name, const auto&... cells) {
    text += fmt::format("\n{:<{}} {:>12} {:>8} {:>10} {:>8} {:>8} {:>8} {:>8} {:>8}  {}", name, width, cells...);
  };
  add_row("key", "frames", "min", "mean", "median", "99%", "max", "padding", "unknown", "type");
  for (const auto& [name, key] : keys_) {
    const Value summary = summary_of(key);
    add_row(name, key.frames, summary.at("min").as_int(), fmt::format("{:.1f}", summary.at("mean").as_number()),
            summary.at("median").as_int(), summary.at("p99").as_int(), summary.at("max").as_int(),
            percent(summary.find("padding")), percent(summary.find("unknown_rate")), summary.at("type").as_string());
  }
  return text + '\n';
}

}  // namespace rtrain
