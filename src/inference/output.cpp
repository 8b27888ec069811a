#include "inference/output.h"

#include "ops/transfer.h"

namespace rtrain {
namespace {

std::vector<Array> split_by_lengths(const Array& joined, const Lengths& lengths) {
  std::vector<Array> parts;
  int64_t start = 0;
  for (const int64_t length : lengths) {
    parts.push_back(joined.slice(start, start + length));
    start += length;
  }
  return parts;
}

// Nests the chunks or hypotheses of each sequence in a list.
Value::List grouped_by_owner(Value::List pieces, const Layout& layout) {
  const Layout::Nesting& nesting = layout.nesting();
  if (!nesting.outer) {
    return pieces;
  }
  Value::List groups(nesting.outer->size(), Value::List{});
  for (size_t i = 0; i < pieces.size(); ++i) {
    groups[nesting.owners[i]].as_list().push_back(std::move(pieces[i]));
  }
  return grouped_by_owner(std::move(groups), *nesting.outer);
}

}  // namespace

NamedOutput::NamedOutput(std::string name, const Setting& setting, const Experiment& experiment)
    : name_(std::move(name)), source_(setting.as<std::string>()), setting_(setting) {
  if (experiment.schema().contains(source_)) {
    data_field_ = experiment.schema().at(source_);
    return;
  }
  spec_ = experiment.network().spec_of(setting);
  if (spec_.search && !spec_.search->vocab_of.empty()) {
    vocabulary_ = experiment.schema().at(spec_.search->vocab_of).vocab;
    texts_.emplace(*spec_.search, experiment.schema());
  }
}

Field NamedOutput::field() const {
  if (data_field_) {
    return *data_field_;
  }
  if (is_search()) {
    return vocabulary_ ? Field::labels(vocabulary_) : Field{.dtype = DType::int32, .classes = spec_.classes};
  }
  if (spec_.nesting > 0) {
    throw setting_.error("an HDF file cannot hold a list of chunks or hypotheses; use --format jsonl");
  }
  const DType dtype = spec_.kind == Spec::Kind::real      ? DType::float32
                      : spec_.kind == Spec::Kind::integer ? DType::int32
                                                          : DType::boolean;
  return {dtype, spec_.frame_shape, spec_.has_time, spec_.classes};
}

std::vector<Array> NamedOutput::arrays(const Batch& batch, const Results& results) const {
  std::vector<Array> arrays;
  if (data_field_) {
    if (!batch.columns.contains(source_)) {
      throw setting_.error("these sequences have no data key '{}'", source_);
    }
    const Column& column = batch.columns.at(source_);
    return split_by_lengths(column.values, column.lengths);
  }
  if (!is_search()) {
    const Sequences& value = results.values.at(source_);
    const Array joined = to_array(value.values);
    return split_by_lengths(is_floating(joined.dtype()) ? joined.cast(DType::float32) : joined,
                            value.layout->lengths());
  }
  for (const NBestList& list : hypotheses(results)) {
    arrays.push_back(Array::of(list.empty() ? std::vector<int32_t>{} : list.front().labels));
  }
  return arrays;
}

Value::List NamedOutput::values(const BatchResults& done) const {
  Value::List values;
  if (is_search()) {
    for (const NBestList& list : hypotheses(done.results)) {
      values.push_back(describe(list, done, std::ssize(values)));
    }
    return values;
  }
  const bool has_time = data_field_ ? data_field_->has_time : spec_.has_time;
  for (const Array& array : arrays(done.batch, done.results)) {
    values.emplace_back(has_time ? array : array.reshaped(array.frame_shape()));
  }
  return data_field_ ? values : grouped_by_owner(std::move(values), *done.results.values.at(source_).layout);
}

Value NamedOutput::describe(const NBestList& list, const BatchResults& done, int64_t sequence) const {
  const std::vector<std::string> texts = texts_ ? texts_->of(list, done, sequence) : std::vector<std::string>();
  Value::List entries;
  for (const Hypothesis& hypothesis : list) {
    Value::Dict entry{{"score", hypothesis.score}, {"labels", Array::of(hypothesis.labels)}};
    if (texts_) {
      entry.emplace_back("text", texts[entries.size()]);
    }
    if (hypothesis.cut && !spec_.search->limit_where.empty()) {
      entry.emplace_back("cut", true);
    }
    Value::Dict parts;
    for (size_t i = 0; i < hypothesis.parts.size(); ++i) {
      parts.emplace_back(spec_.search->parts[i], hypothesis.parts[i]);
    }
    if (!parts.empty()) {
      entry.emplace_back("scores", std::move(parts));
    }
    entries.emplace_back(std::move(entry));
  }
  return entries;
}

}  // namespace rtrain
