#include "data/batcher.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "data/loader.h"

namespace rtrain {
namespace {

std::vector<std::string> keys_with_time(const Schema& schema) {
  std::vector<std::string> keys = keys_of(schema);
  std::erase_if(keys, [&](const std::string& key) { return !schema.at(key).has_time; });
  return keys;
}

void require_keys(const PerKey& rule, const std::vector<std::string>& keys) {
  for (const auto& [key, number] : rule.named) {
    if (std::ranges::count(keys, key) == 0) {
      throw InputError("{}: the dataset has no key '{}' with a time axis; it has {}", rule.where, key,
                       fmt::join(keys, ", "));
    }
  }
}

// The data of `forward` may lack the targets that the batch size counts. Their budget then goes to the other keys.
PerKey budget_for(const BatchingRules& rules, const std::vector<std::string>& keys) {
  PerKey budget = rules.batch_size;
  if (budget.empty()) {
    throw InputError("{}: batches need batch_size or packed_batch_size", budget.where);
  }
  if (rules.purpose != BatchingRules::Purpose::forward) {
    require_keys(budget, keys);
  } else if (!budget.named.empty() &&
             std::ranges::none_of(keys, [&](const std::string& key) { return budget.named.contains(key); })) {
    budget.all = budget.named.begin()->second;
  }
  return budget;
}

}  // namespace

int64_t Batcher::Key::count_chunks() const {
  const int64_t length = waiting.length();
  return std::min(*chunk_size, length) < min_chunk_size ? 0 : (length - min_chunk_size) / chunk_step + 1;
}

int64_t Batcher::Key::length_of_chunk(int64_t chunk) const {
  return chunk_size ? std::min(*chunk_size, waiting.length() - chunk * chunk_step) : waiting.length();
}

Batcher::Batcher(const BatchingRules& rules, const Schema& schema, int64_t epoch_size)
    : packed_(rules.packed), max_seqs_(rules.max_seqs), epoch_size_(epoch_size) {
  const std::vector<std::string> timed = keys_with_time(schema);
  const PerKey budget = budget_for(rules, timed);
  for (const PerKey* rule : {&rules.min_seq_length, &rules.max_seq_length, &rules.chunk_size, &rules.min_chunk_size}) {
    require_keys(*rule, timed);
  }
  for (const auto& [name, field] : schema) {
    Key& key = keys_.emplace_back(Key{.name = name});
    if (!field.has_time) {
      continue;
    }
    key.budget = budget.of(name);
    key.min_length = rules.min_seq_length.of(name);
    key.max_length = rules.max_seq_length.of(name);
    key.chunk_size = rules.chunk_size.of(name);
    if (key.chunk_size) {
      if (!rules.min_chunk_size.empty() && !rules.min_chunk_size.of(name)) {
        throw InputError("{}: must name every chunked key, but lacks '{}'", rules.min_chunk_size.where, name);
      }
      key.chunk_step = rules.chunk_step.of(name).value_or(*key.chunk_size);
      key.min_chunk_size = std::max<int64_t>(rules.min_chunk_size.of(name).value_or(0), 1);
    }
  }
}

void Batcher::add(PlacedExample sequence, int64_t chunks_to_skip) {
  sequence_ = std::move(sequence);
  for (Key& key : keys_) {
    key.waiting = std::move(sequence_.example.data.at(key.name));
  }
  next_chunk_ = chunks_to_skip;
  num_chunks_ = passes_filter() ? count_chunks() : 0;
  dropped_ += num_chunks_ == 0 ? 1 : 0;
}

std::optional<Batch> Batcher::pop() {
  while (next_chunk_ < num_chunks_) {
    if (open_.size() > 0 && !next_chunk_fits()) {
      return flush();
    }
    take_next_chunk();
    if (open_.size() == max_seqs_) {
      return flush();
    }
  }
  return std::nullopt;
}

std::optional<Batch> Batcher::flush() {
  if (open_.size() == 0) {
    return std::nullopt;
  }
  for (Key& key : keys_) {
    Column& column = open_.columns[key.name];
    column.values = Array::concatenate(key.pieces);
    column.lengths.reserve(key.pieces.size());
    for (const Array& piece : key.pieces) {
      column.lengths.push_back(piece.length());
    }
    key.pieces.clear();
    key.longest = key.frames = 0;
  }
  return std::exchange(open_, {});
}

bool Batcher::passes_filter() const {
  return std::ranges::all_of(keys_, [](const Key& key) {
    const int64_t length = key.waiting.length();
    return length >= key.min_length.value_or(length) && length <= key.max_length.value_or(length);
  });
}

int64_t Batcher::count_chunks() const {
  const Key* first = nullptr;
  for (const Key& key : keys_) {
    if (!key.chunk_size) {
      continue;
    }
    if (first == nullptr) {
      first = &key;
    } else if (key.count_chunks() != first->count_chunks()) {
      const std::string& tag = sequence_.example.tag;
      throw SequenceError(tag, fmt::format("sequence '{}': chunking cuts '{}' (length {}) into {} chunks, but '{}' "
                                           "(length {}) into {}; give each key its own size, or chunk only one",
                                           excerpt(tag, 200), first->name, first->waiting.length(),
                                           first->count_chunks(), key.name, key.waiting.length(), key.count_chunks()));
    }
  }
  return first == nullptr ? 1 : first->count_chunks();
}

bool Batcher::next_chunk_fits() const {
  return std::ranges::all_of(keys_, [&](const Key& key) {
    const int64_t length = key.length_of_chunk(next_chunk_);
    const int64_t cost = packed_ ? key.frames + length : (open_.size() + 1) * std::max(key.longest, length);
    return cost <= key.budget.value_or(cost);
  });
}

void Batcher::take_next_chunk() {
  if (open_.size() == 0) {
    open_.progress = (double(sequence_.position) + double(next_chunk_) / double(num_chunks_)) / double(epoch_size_);
  }
  const bool is_last = next_chunk_ + 1 == num_chunks_;
  const auto& rates = sequence_.example.sample_rates;
  for (Key& key : keys_) {
    const int64_t length = key.length_of_chunk(next_chunk_);
    if (!rates.empty() && rates.begin()->first == key.name) {
      open_.audio_seconds += double(length) / double(rates.begin()->second);
    }
    if (key.chunk_size) {
      const int64_t start = next_chunk_ * key.chunk_step;
      key.pieces.push_back(key.waiting.slice(start, start + length));
    } else {
      key.pieces.push_back(is_last ? std::move(key.waiting) : key.waiting);
    }
    key.longest = std::max(key.longest, length);
    key.frames += length;
  }
  open_.tags.push_back(sequence_.example.tag);
  open_.corpus_indices.push_back(sequence_.corpus_index);
  if (!rates.empty() || !open_.sample_rates.empty()) {
    // In a mixed dataset some sequences have no recording.
    open_.sample_rates.resize(open_.tags.size());
    open_.sample_rates.back() = rates.empty() ? 0 : rates.begin()->second;
  }
  ++next_chunk_;
  open_.next = is_last ? Cursor{sequence_.position + 1, 0} : Cursor{sequence_.position, next_chunk_};
}

}  // namespace rtrain
