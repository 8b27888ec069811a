#include "data/extern_data.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/located.h"
#include "base/text.h"
#include "config/options.h"
#include "data/audio_reader.h"
#include "data/fingerprint.h"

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
    entry.vocab = make_vocabulary(*vocab);
    if (entry.dim.value_or(entry.vocab->size()) != entry.vocab->size() || entry.sparse == false) {
      throw vocab->error("makes the key sparse with dim {}; remove dim and sparse", entry.vocab->size());
    }
    entry.dim = entry.vocab->size();
    entry.sparse = true;
    entry.trims_text = options.get("trim", false);
  }
  if (const auto audio = options.find("audio")) {
    if (entry.vocab) {
      throw audio->error("a key holds either text or recordings; remove vocab or audio");
    }
    entry.audio = std::make_shared<const AudioReader>(audio->options());
  }
  // The graph already runs only what its outputs need.
  options.maybe<bool>("available_for_inference");
  return entry;
}

void ExternData::Entry::apply(Field& field, const std::string& origin) const {
  const auto require = [&](bool holds, const std::string& claim) {
    if (!holds) {
      throw InputError("{}: states {}, but {} the key '{}' is {}", where, claim, origin, key, describe(field));
    }
  };
  const bool can_be_labels = is_integer(field.dtype) && field.frame_shape.empty();
  require(!dtype || same_kind(*dtype, field.dtype), "another dtype");
  require(!shape || *shape == axes_of(field), "another shape");
  require(sparse != true || can_be_labels, "labels");
  if (field.classes_is_placeholder && (dim || sparse == false)) {
    field.classes.reset();
    field.classes_is_placeholder = false;
  }
  require(sparse != false || !field.classes, "a dense key");
  if (audio) {
    require(is_floating(field.dtype) && field.has_time && field.frame_shape == Shape{1}, "a waveform");
    if (field.audio && !field.audio->converts_like(*audio)) {
      throw InputError(
          "{}: `audio` has another sample_rate, preemphasis or peak_normalization than {}; make them equal", where,
          origin);
    }
    field.audio = audio;
  }
  if (!dim) {
    return;
  }
  if (!field.classes && can_be_labels && sparse != false) {
    field.classes = dim;
  }
  require(field.dim().value_or(1) == *dim, fmt::format("{} {}", vocab ? "a vocabulary of size" : "dim", *dim));
  if (vocab && field.vocab) {
    check_same_labels(*vocab, where + ": the vocabulary", *field.vocab, "the one " + origin);
  }
  // A dataset's own vocabulary is the one that made its ids.
  if (vocab && (!field.vocab || field.vocab_is_names_only)) {
    field.vocab = vocab;
    field.trims_text = trims_text;
    field.vocab_is_names_only = false;
  }
}

std::optional<Field> ExternData::Entry::implied_field() const {
  if (audio) {
    return Field{.frame_shape = {1}};
  }
  const bool is_text = dtype == DType::string;
  const bool has_frame_axes = shape && !shape->empty() && shape->back().has_value();
  const bool is_labels = sparse.value_or(dim && dtype && is_integer(*dtype) && !has_frame_axes);
  if (!dim && (is_labels || (!shape && !is_text))) {
    return std::nullopt;
  }
  Field field{.dtype = dtype.value_or(is_labels ? DType::int32 : DType::float32), .has_time = !is_text};
  if (shape) {
    field.has_time = !shape->empty() && !shape->front();
    for (size_t axis = field.has_time ? 1 : 0; axis < shape->size(); ++axis) {
      if (!(*shape)[axis]) {
        throw InputError("{}: only the first axis of `shape` can be null, which stands for time", where);
      }
      field.frame_shape.push_back(*(*shape)[axis]);
    }
  } else if (dim && !is_labels) {
    field.frame_shape.push_back(*dim);
  }
  return field;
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
      entry.apply(found->second, "in the dataset " + dataset);
    } else if (needs_all) {
      throw InputError("{}: the dataset {} has no such key, only {}{}", entry.where, dataset,
                       fmt::join(keys_of(schema), ", "), suggestion(entry.key, keys_of(schema)));
    }
  }
  return schema;
}

std::vector<std::string> ExternData::keys() const {
  std::vector<std::string> keys(entries_.size());
  std::ranges::transform(entries_, keys.begin(), &Entry::key);
  return keys;
}

const ExternData::Entry* ExternData::find(const std::string& key) const {
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  return found == entries_.end() ? nullptr : &*found;
}

bool ExternData::can_declare(const std::string& key) const {
  const Entry* entry = find(key);
  return entry != nullptr && entry->implied_field();
}

bool ExternData::has_reader(const std::string& key) const {
  const Entry* entry = find(key);
  return entry != nullptr && (entry->vocab || entry->audio);
}

Field ExternData::declared(const std::string& key) const {
  const Entry& entry = *find(key);
  std::optional<Field> field = entry.implied_field();
  if (!field) {
    throw InputError("{}: without a dataset this needs vocab, audio or dim; a dense key may have shape instead",
                     entry.where);
  }
  entry.apply(*field, "by its other options");
  return *field;
}

}  // namespace rtrain
