#include "ops/cache_slots.h"

#include <algorithm>
#include <bit>

#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

constexpr int64_t kSmallestPage = 256;

std::vector<CacheLookup::PageIndex> index_by_page(const std::vector<Slot>& slots, at::Device device) {
  std::vector<std::vector<int64_t>> rows;
  std::vector<std::vector<int64_t>> places;
  for (int64_t place = 0; place < std::ssize(slots); ++place) {
    const auto [page, row] = slots[place];
    if (page >= std::ssize(rows)) {
      rows.resize(page + 1);
      places.resize(page + 1);
    }
    rows[page].push_back(row);
    places[page].push_back(place);
  }
  std::vector<CacheLookup::PageIndex> indices;
  for (size_t page = 0; page < rows.size(); ++page) {
    if (!rows[page].empty()) {
      indices.push_back({page, to_device(std::move(rows[page]), device), to_device(std::move(places[page]), device)});
    }
  }
  return indices;
}

}  // namespace

CacheLookup CacheLookup::of_memory(const Layout& memory, const Lengths& query_counts) {
  CacheLookup lookup;
  Lengths queries;
  Lengths keys;
  for (int64_t i = 0; i < memory.size(); ++i) {
    if (query_counts[i] > 0) {
      queries.push_back(query_counts[i]);
      keys.push_back(memory.lengths()[i]);
      for (int64_t row = memory.offsets()[i]; row < memory.offsets()[i + 1]; ++row) {
        lookup.slots.push_back({0, static_cast<int32_t>(row)});
      }
    }
  }
  lookup.queries = Layout::make(std::move(queries), memory.device());
  lookup.keys = Layout::make(std::move(keys), memory.device());
  if (!memory.device().is_cpu()) {
    lookup.send({});
    if (lookup.queries->max_length() > kManyQueries) {
      lookup.all_queries = Layout::make(query_counts, memory.device());
      lookup.all_keys = Layout::make(memory.lengths(), memory.device());
    }
  }
  return lookup;
}

void CacheLookup::send(std::vector<int64_t> query_positions) {
  if (keys->device().is_cpu()) {
    positions = to_device(std::move(query_positions), keys->device());
    return;
  }
  const int64_t position_count = std::ssize(query_positions);
  std::vector<int64_t> table = std::move(query_positions);
  table.reserve(position_count + 2 * (keys->size() + 1) + queries->rows() + slots.size());
  table.insert(table.end(), queries->offsets().begin(), queries->offsets().end());
  table.insert(table.end(), keys->offsets().begin(), keys->offsets().end());
  for (int64_t sequence = 0; sequence < queries->size(); ++sequence) {
    table.insert(table.end(), queries->lengths()[sequence], sequence);
  }
  std::ranges::transform(slots, std::back_inserter(table), [](Slot slot) { return std::bit_cast<int64_t>(slot); });

  on_device.table = to_device(std::move(table), keys->device());
  positions = on_device.table.narrow(0, 0, position_count);
  on_device.query_offsets = on_device.table.const_data_ptr<int64_t>() + position_count;
  on_device.key_offsets = on_device.query_offsets + queries->size() + 1;
  on_device.sequence_of_query = on_device.key_offsets + keys->size() + 1;
  on_device.slots = reinterpret_cast<const Slot*>(on_device.sequence_of_query + queries->rows());
}

const std::vector<CacheLookup::PageIndex>& CacheLookup::key_indices() const {
  if (key_indices_.empty()) {
    key_indices_ = index_by_page(slots, keys->device());
  }
  return key_indices_;
}

const std::vector<CacheLookup::PageIndex>& CacheLookup::query_indices() const {
  if (query_indices_.empty()) {
    std::vector<Slot> newest;
    for (int64_t i = 0; i < keys->size(); ++i) {
      const auto end = slots.begin() + keys->offsets()[i + 1];
      newest.insert(newest.end(), end - queries->lengths()[i], end);
    }
    query_indices_ = index_by_page(newest, keys->device());
  }
  return query_indices_;
}

void CacheSlots::select(const std::vector<int64_t>& parents) {
  std::vector<int32_t> children(ancestors_.size());
  for (const int64_t parent : parents) {
    ++children.at(parent);
  }
  for (size_t i = 0; i < ancestors_.size(); ++i) {
    if (children[i] == 0 && !ancestors_[i].empty()) {
      release(ancestors_[i]);
      spare_lists_.push_back(std::move(ancestors_[i]));
    }
  }

  std::vector<std::vector<Slot>> selected(parents.size());
  for (size_t i = 0; i < parents.size(); ++i) {
    std::vector<Slot>& list = ancestors_[parents[i]];
    // The last child takes over its parent's list, and the others copy it.
    if (--children[parents[i]] == 0) {
      selected[i].swap(list);
    } else if (!list.empty()) {
      if (!spare_lists_.empty()) {
        selected[i].swap(spare_lists_.back());
        spare_lists_.pop_back();
      }
      selected[i] = list;
      ++users_of(list.back());
    }
  }
  ancestors_ = std::move(selected);
}

CacheLookup CacheSlots::extend(const LayoutPtr& labels) {
  TORCH_CHECK(labels->size() == std::ssize(ancestors_), "got labels for ", labels->size(),
              " hypotheses, but there are ", ancestors_.size());
  reserve(labels->rows());
  const Lengths& counts = labels->lengths();
  Lengths key_counts;
  key_counts.reserve(std::min(labels->size(), labels->rows()));
  std::vector<int64_t> positions;
  positions.reserve(labels->rows());
  for (size_t i = 0; i < counts.size(); ++i) {
    for (int64_t label = 0; label < counts[i]; ++label) {
      positions.push_back(std::ssize(ancestors_[i]));
      // The slot before it loses a hypothesis and gains a successor, so its count stays.
      ancestors_[i].push_back(free_.back());
      users_of(free_.back()) = 1;
      free_.pop_back();
    }
    if (counts[i] > 0) {
      key_counts.push_back(std::ssize(ancestors_[i]));
    }
  }

  CacheLookup lookup;
  lookup.keys = Layout::make(std::move(key_counts), labels->device());
  lookup.queries = labels;
  if (lookup.keys->size() < labels->size()) {
    Lengths query_counts = counts;
    std::erase(query_counts, 0);
    lookup.queries = Layout::make(std::move(query_counts), labels->device());
  }
  lookup.slots.reserve(lookup.keys->rows());
  for (size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] > 0) {
      lookup.slots.insert(lookup.slots.end(), ancestors_[i].begin(), ancestors_[i].end());
    }
  }
  lookup.page_sizes.reserve(users_.size());
  for (const std::vector<int32_t>& page : users_) {
    lookup.page_sizes.push_back(std::ssize(page));
  }
  lookup.send(std::move(positions));
  return lookup;
}

void CacheSlots::reserve(int64_t count) {
  if (count <= std::ssize(free_)) {
    return;
  }
  // A new page is at least as large as all others together, so there are never many.
  int64_t capacity = 0;
  for (const std::vector<int32_t>& page : users_) {
    capacity += std::ssize(page);
  }
  const int64_t size = std::max({count - std::ssize(free_), capacity, kSmallestPage});
  // Its slots go to the front, last row first, so that they are handed out in order after the used ones.
  free_.insert(free_.begin(), size, Slot{static_cast<int32_t>(users_.size()), 0});
  for (int64_t i = 0; i < size; ++i) {
    free_[i].row = static_cast<int32_t>(size - 1 - i);
  }
  users_.emplace_back(size);
}

void CacheSlots::release(const std::vector<Slot>& ancestors) {
  for (auto slot = ancestors.rbegin(); slot != ancestors.rend() && --users_of(*slot) == 0; ++slot) {
    free_.push_back(*slot);
  }
}

}  // namespace rtrain::ops
