#include "data/arrangement.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#include "base/text.h"
#include "data/notation.h"
#include "data/shuffle.h"

namespace rtrain {
namespace {

using Method = Arrangement::Method;

constexpr int64_t kMostBins = int64_t{1} << 24;

// In the order of Method.
constexpr std::array kMethodNames{"default",    "reverse",       "sorted",           "sorted_reverse",
                                  "random",     "laplace",       "sort_bin_shuffle", "sort_bin_shuffle_x2",
                                  "interleave", "random_dataset"};

bool has_bins(Method method) { return method >= Method::laplace && method <= Method::sort_bin_shuffle_x2; }

// Reads what follows the name; false if it does not fit the method.
bool read_arguments(std::span<const std::string_view> arguments, Arrangement& arrangement) {
  if (has_bins(arrangement.method) && !arguments.empty()) {
    arrangement.bins_by_size = arguments[0].starts_with('.');
    const std::optional<int64_t> bins = parse_count(arguments[0].substr(arrangement.bins_by_size ? 1 : 0));
    if (!bins || (!arrangement.bins_by_size && *bins > kMostBins)) {
      return false;
    }
    arrangement.bins = *bins;
    arguments = arguments.subspan(1);
  }
  if (arguments.empty()) {
    return true;
  }
  const std::optional<int64_t> epochs = parse_count(arguments[0]);
  arrangement.epochs_per_seed = epochs.value_or(1);
  return epochs && arguments.size() == 1 && (has_bins(arrangement.method) || arrangement.method == Method::random);
}

template <typename Item>
void sort_by_length(std::span<Item> items, const SortLength& length, bool longest_first) {
  // With the position as a second key, the sort is stable without a buffer.
  struct Keyed {
    double length;
    Item position;
    Item item;
  };
  std::vector<Keyed> keyed;
  keyed.reserve(items.size());
  for (const Item item : items) {
    keyed.push_back({longest_first ? -length(item) : length(item), Item(keyed.size()), item});
  }
  std::sort(keyed.begin(), keyed.end(), [](const Keyed& a, const Keyed& b) {
    return a.length != b.length ? a.length < b.length : a.position < b.position;
  });
  std::ranges::transform(keyed, items.begin(), &Keyed::item);
}

Positions bin_of(int64_t size, int64_t bin, int64_t bins) { return {bin * size / bins, (bin + 1) * size / bins}; }

template <typename Item>
std::span<Item> items_at(std::vector<Item>& items, Positions positions) {
  return {items.begin() + positions.begin, items.begin() + positions.end};
}

template <typename Item>
std::vector<Item> shuffle_bins(std::vector<Item>& items, int64_t bins, bool within_too, std::mt19937& generator) {
  Indices numbers(bins);
  std::iota(numbers.begin(), numbers.end(), 0);
  numpy_shuffle(numbers, generator);
  std::vector<Item> result;
  result.reserve(items.size());
  for (const int64_t number : numbers) {
    const std::span<Item> bin = items_at(items, bin_of(std::ssize(items), number, bins));
    if (within_too) {
      numpy_shuffle(bin, generator);
    }
    result.insert(result.end(), bin.begin(), bin.end());
  }
  return result;
}

}  // namespace

Arrangement Arrangement::parse(const Setting& setting, bool has_members) {
  const auto text = setting.as<std::string>();
  const std::vector<std::string_view> parts = split_at(text, ":");
  const std::vector<std::string> names(kMethodNames.begin(),
                                       has_members ? kMethodNames.end() : &kMethodNames[size_t(Method::interleave)]);
  const auto found = std::ranges::find(names, parts[0]);
  Arrangement result{.method = Method(found - names.begin())};
  if (found == names.end() || !read_arguments(std::span(parts).subspan(1), result)) {
    throw setting.error(
        "'{}' is not an ordering; use default, reverse, sorted, sorted_reverse, {}random[:K], or laplace, "
        "sort_bin_shuffle or sort_bin_shuffle_x2 with [:BINS[:K]]{}",
        excerpt(text), has_members ? "interleave, random_dataset, " : "",
        found == names.end() ? suggestion(parts[0], names) : "");
  }
  return result;
}

bool Arrangement::shuffles() const {
  return method == Method::random || method == Method::random_dataset || has_bins(method);
}

bool Arrangement::sorts() const {
  return method == Method::sorted || method == Method::sorted_reverse || has_bins(method);
}

template <typename Item>
void Arrangement::apply(std::vector<Item>& items, const SortLength& length, uint32_t seed, Positions needed) const {
  std::mt19937 generator(seed);
  const int64_t count = bins_by_size ? std::max<int64_t>(std::ssize(items) / bins, 2) : bins;
  switch (method) {
    case Method::reverse:
      std::ranges::reverse(items);
      break;
    case Method::sorted:
    case Method::sorted_reverse:
      sort_by_length<Item>(items, length, method == Method::sorted_reverse);
      break;
    case Method::random:
      numpy_shuffle(items, generator);
      break;
    case Method::laplace:
      numpy_shuffle(items, generator);
      for (int64_t bin = 0; bin < count; ++bin) {
        if (const Positions own = bin_of(std::ssize(items), bin, count);
            own.begin < needed.end && own.end > needed.begin) {
          sort_by_length(items_at(items, own), length, bin % 2 == 1);
        }
      }
      break;
    case Method::sort_bin_shuffle:
    case Method::sort_bin_shuffle_x2:
      numpy_shuffle(items, generator);
      sort_by_length<Item>(items, length, false);
      items = shuffle_bins(items, count, method == Method::sort_bin_shuffle_x2, generator);
      break;
    case Method::corpus_order:
    case Method::interleave:
    case Method::random_dataset:
      break;
  }
}

template void Arrangement::apply(std::vector<int64_t>&, const SortLength&, uint32_t, Positions) const;
template void Arrangement::apply(std::vector<uint32_t>&, const SortLength&, uint32_t, Positions) const;

}  // namespace rtrain
