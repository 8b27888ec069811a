#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "config/options.h"
#include "data/datasets/classes.h"
#include "data/provenance.h"

namespace rtrain::datasets {
namespace {

// Nested lists of numbers, flattened.
class Numbers {
 public:
  explicit Numbers(const Setting& setting) {
    for (Setting inner = setting; inner.is_list();) {
      const std::vector<Setting> items = inner.items();
      shape_.push_back(std::ssize(items));
      if (items.empty()) {
        break;
      }
      inner = items[0];
    }
    collect(setting, 0);
  }

  bool is_empty_list() const { return shape_ == Shape{0}; }

  Field field() const {
    return {.dtype = all_integers_ ? DType::int32 : DType::float32,
            .frame_shape = shape_.empty() ? Shape{} : Shape(shape_.begin() + 1, shape_.end()),
            .has_time = !shape_.empty()};
  }

  Array to_array(const Field& field) const {
    Shape shape = field.frame_shape;
    shape.insert(shape.begin(), shape_.empty() ? 1 : shape_[0]);
    return Array::of(values_, shape).cast(field.dtype);
  }

 private:
  void collect(const Setting& setting, size_t axis) {
    if (axis == shape_.size()) {
      values_.push_back(setting.as<double>());
      all_integers_ = all_integers_ && setting.is_integer();
      if (setting.is_integer() && std::abs(values_.back()) > std::numeric_limits<int32_t>::max()) {
        throw setting.error("is too large for int32; write it with a decimal point to get float32");
      }
      return;
    }
    if (!setting.is_list() || std::ssize(setting.items()) != shape_[axis]) {
      throw setting.error("must be a list of {}, as the first of its kind is", shape_[axis]);
    }
    for (const Setting& item : setting.items()) {
      collect(item, axis + 1);
    }
  }

  Shape shape_;
  std::vector<double> values_;
  bool all_integers_ = true;
};

// The field of one key over all sequences. An empty list says nothing but that there is a time axis.
Field field_of(const std::vector<Numbers>& column, const std::vector<Options>& sequences, const std::string& key) {
  const auto telling = std::ranges::find_if_not(column, &Numbers::is_empty_list);
  Field field = (telling == column.end() ? column[0] : *telling).field();
  for (size_t index = 0; index < column.size(); ++index) {
    const Field own = column[index].field();
    if (own.has_time != field.has_time || (!column[index].is_empty_list() && own.frame_shape != field.frame_shape)) {
      throw sequences[index].error(key, "is {}, but in another sequence {}", describe(own), describe(field));
    }
    if (own.dtype == DType::float32) {
      field.dtype = DType::float32;
    }
  }
  return field;
}

void apply_output_dim(const Setting& setting, Field& field) {
  const std::vector<Setting> items = setting.items();
  if (items.size() != 2) {
    throw setting.error("must be [dim, number of axes]");
  }
  const int64_t dim = items[0].at_least(1);
  const int64_t axes = std::ssize(field.frame_shape) + (field.has_time ? 1 : 0);
  if (items[1].as<int64_t>() != axes || (!field.frame_shape.empty() && dim != field.frame_shape.back())) {
    throw setting.error("does not fit the data, which is {}", describe(field));
  }
  if (field.dtype == DType::int32 && field.frame_shape.empty()) {
    field.classes = dim;
  }
}

class StaticCorpus final : public Corpus {
 public:
  explicit StaticCorpus(const Options& options) {
    std::vector<Options> sequences;
    for (const Setting& sequence : options.at("data").items()) {
      sequences.push_back(sequence.options());
      examples_.push_back({fmt::format("seq-{}", examples_.size()), {}});
    }
    if (sequences.empty() || sequences[0].keys().empty()) {
      throw options.error("data", "needs at least one sequence with at least one key");
    }
    for (const std::string& key : sequences[0].keys()) {
      add_key(sequences, key);
    }
    const Options dims = options.child_or_empty("output_dim");
    for (auto& [key, field] : schema_) {
      if (const std::optional<Setting> dim = dims.find(key)) {
        apply_output_dim(*dim, field);
      }
    }
    sorted_by_ = schema_.contains("data") ? "data" : schema_.begin()->first;
  }

  Schema schema() const override { return schema_; }
  int64_t size() const override { return std::ssize(examples_); }
  std::string tag(int64_t index) const override { return examples_[index].tag; }
  double sort_key(int64_t index) const override { return double(examples_[index].data.at(sorted_by_).length()); }
  Example get(int64_t index, Rng& /*rng*/) const override { return examples_[index]; }

  Provenance provenance() const override {
    Provenance result;
    for (const Example& example : examples_) {
      for (const auto& [key, values] : example.data) {
        result.content.add({static_cast<const char*>(values.data()), values.bytes().size()});
      }
    }
    return result;
  }

 private:
  void add_key(const std::vector<Options>& sequences, const std::string& key) {
    std::vector<Numbers> column;
    column.reserve(sequences.size());
    for (const Options& sequence : sequences) {
      column.emplace_back(sequence.at(key));
    }
    const Field& field = schema_[key] = field_of(column, sequences, key);
    for (size_t index = 0; index < column.size(); ++index) {
      examples_[index].data.emplace(key, column[index].to_array(field));
    }
  }

  std::vector<Example> examples_;
  Schema schema_;
  std::string sorted_by_;
};

}  // namespace

SourcePtr make_static(const Options& options, const OrderingOptions& ordering) {
  return make_ordered(std::make_shared<StaticCorpus>(options), ordering);
}

}  // namespace rtrain::datasets
