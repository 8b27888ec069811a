#include "data/batch.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace rtrain {
namespace {

Lengths starts_of(const Lengths& lengths) {
  Lengths starts(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
  return starts;
}

Value column_to_value(const Column& column) {
  const Array& values = column.values;
  return Value::Dict{
      {"values", values.dtype() == DType::string ? Value::list_of(values.values<std::string>()) : Value(values)},
      {"shape", Value::list_of(values.shape())},
      {"lengths", Value::list_of(column.lengths)}};
}

Column column_from_value(const Value& value) {
  const Value& values = value.at("values");
  const Array flat = values.is_list() ? Array::of(values.as_strings()) : values.as_array();
  return {flat.reshaped(value.at("shape").as_ints()), value.at("lengths").as_ints()};
}

bool is_whole(const Column& column, int64_t sequences) {
  if (column.values.shape().empty() || std::ssize(column.lengths) != sequences) {
    return false;
  }
  const int64_t frames = column.values.length();
  return std::ranges::all_of(column.lengths, [&](int64_t length) { return length >= 0 && length <= frames; }) &&
         starts_of(column.lengths).back() == frames;
}

}  // namespace

Example Batch::example(int64_t index) const {
  Example result{tags.at(index), {}};
  for (const auto& [key, column] : columns) {
    const int64_t start = std::accumulate(column.lengths.begin(), column.lengths.begin() + index, int64_t{0});
    result.data.emplace(key, column.values.slice(start, start + column.lengths[index]));
  }
  return result;
}

Batch Batch::select(std::span<const int64_t> indices) const {
  Batch result;
  result.next = next;
  result.progress = progress;
  for (const int64_t index : indices) {
    result.tags.push_back(tags.at(index));
    result.corpus_indices.push_back(corpus_indices.at(index));
    if (!sample_rates.empty()) {
      result.sample_rates.push_back(sample_rates.at(index));
    }
  }
  for (const auto& [key, column] : columns) {
    const Lengths starts = starts_of(column.lengths);
    std::vector<Array> parts{column.values.slice(0, 0)};
    Column& selected = result.columns[key];
    for (const int64_t index : indices) {
      parts.push_back(column.values.slice(starts[index], starts[index + 1]));
      selected.lengths.push_back(column.lengths[index]);
    }
    selected.values = Array::concatenate(parts);
  }
  return result;
}

Value Batch::to_value() const {
  Value::Dict data;
  for (const auto& [key, column] : columns) {
    data.emplace_back(key, column_to_value(column));
  }
  return Value::Dict{{"seq_tags", Value::list_of(tags)},  {"corpus_indices", Value::list_of(corpus_indices)},
                     {"data", std::move(data)},           {"next_position", next.position},
                     {"next_chunk", next.chunks_to_skip}, {"progress", progress}};
}

Batch Batch::from_value(const Value& value) {
  Batch batch;
  batch.tags = value.at("seq_tags").as_strings();
  batch.corpus_indices = value.at("corpus_indices").as_ints();
  batch.next = {value.at("next_position").as_int(), value.at("next_chunk").as_int()};
  batch.progress = value.at("progress").as_number();
  for (const auto& [key, stored] : value.at("data").as_dict()) {
    Column column = column_from_value(stored);
    if (!is_whole(column, batch.size())) {
      throw InputError("the lengths of the key '{}' do not fit its values", key.as_string());
    }
    batch.columns.emplace(key.as_string(), std::move(column));
  }
  return batch;
}

}  // namespace rtrain
