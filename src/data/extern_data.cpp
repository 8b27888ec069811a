#include "data/extern_data.h"

#include <fmt/ranges.h>

#include "base/located.h"
#include "base/text.h"
#include "config/options.h"

namespace rtrain {
namespace {

using Axes = std::vector<std::optional<int64_t>>;

Axes read_axes(const Setting& setting) {
  Axes axes;
  for (const Setting& axis : setting.items()) {
    axes.push_back(axis.is_null() ? std::nullopt : std::optional(axis.at_least(0)));
  }
  return axes;
}

Axes axes_of(const Field& field) {
  Axes axes(field.has_time ? 1 : 0);
  axes.insert(axes.end(), field.frame_shape.begin(), field.frame_shape.end());
  return axes;
}

// The engine converts numbers to the width that it computes in, so only their kind has to agree.
bool same_kind(DType a, DType b) {
  return a == b || (is_integer(a) && is_integer(b)) || (is_floating(a) && is_floating(b));
}

}  // namespace

ExternData::Entry ExternData::Entry::read(const Options& entries, const std::string& key) {
  const Options options = entries.child_or_empty(key);
  Entry entry{.key = key, .where = entries.where(key)};
  entry.sparse = options.maybe<bool>("sparse");
  if (const auto dim = options.find("dim")) {
    entry.dim = dim->at_least(1);
  }
  if (const auto dtype = options.find("dtype")) {
    const auto name = dtype->as<std::string>();
    entry.dtype = located([&] { return dtype->where(); }, [&] { return dtype_named(name); });
  }
  if (const auto shape = options.find("shape")) {
    entry.shape = read_axes(*shape);
  }
  if (const auto vocab = options.find("vocab")) {
    entry.vocab = make_vocabulary(vocab->options());
    if (entry.dim.value_or(entry.vocab->size()) != entry.vocab->size() || entry.sparse == false) {
      throw vocab->error("makes the key sparse with dim {}; remove dim and sparse", entry.vocab->size());
    }
    entry.dim = entry.vocab->size();
    entry.sparse = true;
  }
  // The graph already runs only what its outputs need.
  options.maybe<bool>("available_for_inference");
  return entry;
}

void ExternData::Entry::apply(Field& field, const std::string& dataset) const {
  const auto require = [&](bool holds, const std::string& claim) {
    if (!holds) {
      throw InputError("{}: states {}, but in the dataset {} the key '{}' is {}", where, claim, dataset, key,
                       describe(field));
    }
  };
  const bool can_be_labels = is_integer(field.dtype) && field.frame_shape.empty();
  require(!dtype || same_kind(*dtype, field.dtype), "another dtype");
  require(!shape || *shape == axes_of(field), "another shape");
  require(sparse != true || can_be_labels, "labels");
  require(sparse != false || !field.classes, "a dense key");
  if (!dim) {
    return;
  }
  if (!field.classes && can_be_labels && sparse != false) {
    field.classes = dim;
  }
  require(field.dim().value_or(1) == *dim, fmt::format("{} {}", vocab ? "a vocabulary of size" : "dim", *dim));
  // A dataset's own vocabulary is the one that made its ids.
  if (vocab && (!field.vocab || field.vocab_is_names_only)) {
    field.vocab = vocab;
    field.vocab_is_names_only = false;
  }
}

ExternData::ExternData(const Options& entries) {
  for (const std::string& key : entries.keys()) {
    entries_.push_back(Entry::read(entries, key));
  }
  entries.reject_unread();
}

Schema ExternData::apply(Schema schema, const std::string& dataset, bool needs_all) const {
  for (const Entry& entry : entries_) {
    if (const auto found = schema.find(entry.key); found != schema.end()) {
      entry.apply(found->second, dataset);
    } else if (needs_all) {
      throw InputError("{}: the dataset {} has no such key, only {}{}", entry.where, dataset,
                       fmt::join(keys_of(schema), ", "), suggestion(entry.key, keys_of(schema)));
    }
  }
  return schema;
}

}  // namespace rtrain
