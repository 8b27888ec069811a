#include <memory>
#include <set>

#include "base/json.h"
#include "base/text.h"
#include "cli/commands.h"
#include "data/hdf_example_writer.h"
#include "formats/literal.h"
#include "formats/output_file.h"
#include "inference/inference.h"
#include "ops/transfer.h"
#include "search/hypotheses.h"

namespace rtrain {
namespace {

// One entry of `outputs`.
class Output {
 public:
  Output(std::string name, const Setting& setting, const Experiment& experiment)
      : name_(std::move(name)), source_(setting.as<std::string>()), setting_(setting) {
    if (experiment.schema().contains(source_)) {
      data_field_ = experiment.schema().at(source_);
      return;
    }
    spec_ = experiment.network().spec_of(setting);
    if (spec_.search && !spec_.search->vocab_of.empty()) {
      vocabulary_ = experiment.schema().at(spec_.search->vocab_of).vocab;
    }
  }

  const std::string& name() const { return name_; }
  bool is_search() const { return spec_.search.has_value(); }
  bool has_text() const { return vocabulary_ != nullptr; }

  // As an HDF file holds it: of a search, the best hypothesis.
  Field field() const {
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

  // These two have an entry for each sequence of the batch.
  std::vector<Array> arrays(const Batch& batch, const Results& results) const {
    std::vector<Array> arrays;
    if (data_field_) {
      if (!batch.columns.contains(source_)) {
        throw setting_.error("these sequences have no data key '{}'", source_);
      }
      const Column& column = batch.columns.at(source_);
      return split(column.values, column.lengths);
    }
    if (!is_search()) {
      const Sequences& value = results.values.at(source_);
      const Array joined = to_array(value.values);
      return split(is_floating(joined.dtype()) ? joined.cast(DType::float32) : joined, value.layout->lengths());
    }
    for (const NBestList& list : read_hypotheses(results.values, source_)) {
      arrays.push_back(Array::of(list.empty() ? std::vector<int32_t>{} : list.front().labels));
    }
    return arrays;
  }

  Value::List values(const Batch& batch, const Results& results) const {
    Value::List values;
    if (is_search()) {
      for (const NBestList& list : read_hypotheses(results.values, source_)) {
        values.push_back(describe(list));
      }
      return values;
    }
    const bool has_time = data_field_ ? data_field_->has_time : spec_.has_time;
    for (const Array& array : arrays(batch, results)) {
      values.emplace_back(has_time ? array : array.reshaped(array.frame_shape()));
    }
    return data_field_ ? values : grouped_by_owner(std::move(values), *results.values.at(source_).layout);
  }

 private:
  static std::vector<Array> split(const Array& joined, const Lengths& lengths) {
    std::vector<Array> parts;
    int64_t start = 0;
    for (const int64_t length : lengths) {
      parts.push_back(joined.slice(start, start + length));
      start += length;
    }
    return parts;
  }

  static Value::List grouped_by_owner(Value::List pieces, const Layout& layout) {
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

  Value describe(const NBestList& list) const {
    Value::List entries;
    for (const Hypothesis& hypothesis : list) {
      Value::Dict entry{{"score", hypothesis.score}, {"labels", Array::of(hypothesis.labels)}};
      if (vocabulary_) {
        entry.emplace_back("text", vocabulary_->text_of(hypothesis.labels));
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

  std::string name_, source_;
  Setting setting_;
  // One of these two applies.
  std::optional<Field> data_field_;
  Spec spec_;
  VocabularyPtr vocabulary_;
};

class ResultWriter {
 public:
  virtual ~ResultWriter() = default;
  virtual void add(const Batch& batch, const Results& results) = 0;
  virtual void commit() = 0;
};

// jsonl, text and text_dict.
class TextWriter final : public ResultWriter {
 public:
  TextWriter(std::vector<Output> outputs, const Path& file, std::string format)
      : outputs_(std::move(outputs)), file_(file), format_(std::move(format)) {
    file_.write(format_ == "text_dict" ? "{\n" : "");
  }

  void add(const Batch& batch, const Results& results) override {
    std::vector<Value> lines;
    lines.reserve(batch.tags.size());
    for (const std::string& tag : batch.tags) {
      lines.emplace_back(Value::Dict{{"seq_tag", tag}});
    }
    for (const Output& output : outputs_) {
      Value::List values = output.values(batch, results);
      for (size_t i = 0; i < lines.size(); ++i) {
        lines[i].set(output.name(), std::move(values[i]));
      }
    }
    for (const Value& line : lines) {
      file_.write(render(line) + "\n");
    }
    file_.flush();
  }

  void commit() override {
    file_.write(format_ == "text_dict" ? "}\n" : "");
    file_.commit();
  }

 private:
  std::string render(const Value& line) {
    if (format_ == "jsonl") {
      return to_json(line);
    }
    const Value::List& hypotheses = line.at(outputs_[0].name()).as_list();
    if (format_ == "text") {
      return hypotheses.empty() ? "" : on_one_line(hypotheses[0].at("text").as_string());
    }
    const std::string& tag = line.at("seq_tag").as_string();
    if (!tags_.insert(tag).second) {
      throw InputError("the seq tag '{}' stands twice, which a text_dict cannot hold; use --format jsonl", tag);
    }
    std::string text = string_literal(tag) + ": [\n";
    for (const Value& hypothesis : hypotheses) {
      text += fmt::format("  ({}, {}),\n", float_literal(hypothesis.at("score").as_number()),
                          string_literal(hypothesis.at("text").as_string()));
    }
    return text + "],";
  }

  // Line i of the output belongs to sequence i, whatever the labels are.
  static std::string on_one_line(const std::string& text) {
    std::string line;
    for (const char c : replace_invalid_utf8(text)) {
      line += c == '\n' ? "\\n" : c == '\r' ? "\\r" : std::string(1, c);
    }
    return line;
  }

  std::vector<Output> outputs_;
  OutputFile file_;
  std::string format_;
  std::set<std::string> tags_;
};

class HdfResultWriter final : public ResultWriter {
 public:
  HdfResultWriter(std::vector<Output> outputs, const Path& file)
      : outputs_(std::move(outputs)), schema_(schema_of(outputs_)), file_(file, schema_) {}

  void add(const Batch& batch, const Results& results) override {
    std::vector<Example> examples(batch.size());
    for (const Output& output : outputs_) {
      const std::vector<Array> arrays = output.arrays(batch, results);
      for (size_t i = 0; i < examples.size(); ++i) {
        examples[i].tag = batch.tags[i];
        examples[i].data[output.name()] = arrays[i].cast(schema_.at(output.name()).dtype);
      }
    }
    for (const Example& example : examples) {
      file_.add(example);
    }
  }

  void commit() override { file_.commit(); }

 private:
  static Schema schema_of(const std::vector<Output>& outputs) {
    Schema schema;
    for (const Output& output : outputs) {
      schema[output.name()] = output.field();
    }
    return schema;
  }

  std::vector<Output> outputs_;
  Schema schema_;
  HdfExampleWriter file_;
};

std::unique_ptr<ResultWriter> make_writer(const Experiment& experiment, const ForwardRequest& request) {
  std::vector<Output> outputs;
  for (const auto& [name, setting] : experiment.settings().outputs) {
    outputs.emplace_back(name, setting, experiment);
  }
  if (outputs.empty()) {
    throw experiment.config().root().error("outputs",
                                           "forward writes the nodes named here, as in `outputs: {{hyp: search}}`");
  }
  const bool is_text = outputs.size() == 1 && outputs[0].has_text();
  const std::string format = !request.format.empty() ? request.format : is_text ? "text" : "jsonl";
  if (format == "hdf") {
    return std::make_unique<HdfResultWriter>(std::move(outputs), request.output);
  }
  if (format != "jsonl" && !is_text) {
    throw experiment.config().root().error(
        "outputs", "--format {} needs one output, a search with `vocab_of`; use --format jsonl", format);
  }
  return std::make_unique<TextWriter>(std::move(outputs), request.output, format);
}

}  // namespace

void forward(const ConfigSource& source, const ForwardRequest& request) {
  const bool from_files = !request.inputs.empty();
  Experiment experiment(source, from_files ? "" : request.dataset);
  const Activity activity{"forwarding", false, experiment.output_nodes()};
  const std::unique_ptr<ResultWriter> writer = make_writer(experiment, request);
  experiment.load_for_inference(request.checkpoint, experiment.network().plan(false, activity.values));

  if (from_files && !experiment.schema().contains("data")) {
    throw InputError("--input feeds the data key 'data', which the config's datasets do not have");
  }
  const std::unique_ptr<Dataset> files =
      from_files ? make_input_dataset(request.inputs, experiment.schema().at("data")) : nullptr;
  InCorpusOrder dataset(from_files ? *files : experiment.catalog().get(request.dataset));
  CrashReporter reporter(experiment, 0);
  const InferenceJob job{activity, from_files ? "--input" : request.dataset, dataset,
                         experiment.settings().forward_batching};
  for_each_result(experiment, reporter, job, [&](const Batch& batch, const Results& results) {
    writer->add(batch, results);
    return true;
  });
  writer->commit();
}

}  // namespace rtrain
