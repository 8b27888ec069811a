#include "inference/result_writers.h"

#include <set>

#include "base/json.h"
#include "base/text.h"
#include "data/hdf_example_writer.h"
#include "formats/literal.h"
#include "formats/output_file.h"
#include "inference/output.h"
#include "inference/time_mark_writer.h"

namespace rtrain {
namespace {

// The best hypothesis of each sequence, on a line.
class TextWriter final : public ResultWriter {
 public:
  TextWriter(NamedOutput output, const Path& file) : output_(std::move(output)), file_(file) {}

  void add(const BatchResults& done) override {
    const std::vector<NBestList> lists = output_.hypotheses(done.results);
    for (int64_t i = 0; i < std::ssize(lists); ++i) {
      file_.write(as_line(output_.texts().of(std::span(lists[i]).first(1), done, i)[0]));
    }
    file_.flush();
  }

  void commit() override { file_.commit(); }

 private:
  // Line breaks are escaped, so that line i of the output belongs to sequence i whatever the labels are.
  static std::string as_line(const std::string& text) {
    std::string line;
    for (const char c : replace_invalid_utf8(text)) {
      line += c == '\n' ? "\\n" : c == '\r' ? "\\r" : std::string_view(&c, 1);
    }
    line += '\n';
    return line;
  }

  NamedOutput output_;
  OutputFile file_;
};

// All hypotheses with their scores, as TextDictDataset reads them.
class TextDictWriter final : public ResultWriter {
 public:
  TextDictWriter(NamedOutput output, const Path& file) : output_(std::move(output)), file_(file) { file_.write("{\n"); }

  void add(const BatchResults& done) override {
    const Batch& batch = done.batch;
    const std::vector<NBestList> lists = output_.hypotheses(done.results);
    for (int64_t i = 0; i < std::ssize(lists); ++i) {
      if (!tags_.insert(batch.tags[i]).second) {
        throw InputError("the seq tag '{}' stands twice, which a text_dict cannot hold; use --format jsonl",
                         batch.tags[i]);
      }
      file_.write(string_literal(batch.tags[i]) + ": [\n");
      const std::vector<std::string> texts = output_.texts().of(lists[i], done, i);
      for (size_t rank = 0; rank < texts.size(); ++rank) {
        file_.write(fmt::format("  ({}, {}),\n", float_literal(lists[i][rank].score), string_literal(texts[rank])));
      }
      file_.write("],\n");
    }
    file_.flush();
  }

  void commit() override {
    file_.write("}\n");
    file_.commit();
  }

 private:
  NamedOutput output_;
  OutputFile file_;
  std::set<std::string> tags_;
};

class JsonLinesWriter final : public ResultWriter {
 public:
  JsonLinesWriter(std::vector<NamedOutput> outputs, const Path& file) : outputs_(std::move(outputs)), file_(file) {}

  void add(const BatchResults& done) override {
    std::vector<Value> lines;
    lines.reserve(done.batch.tags.size());
    for (const std::string& tag : done.batch.tags) {
      lines.emplace_back(Value::Dict{{"seq_tag", tag}});
    }
    for (const NamedOutput& output : outputs_) {
      Value::List values = output.values(done);
      for (size_t i = 0; i < lines.size(); ++i) {
        lines[i].set(output.name(), std::move(values[i]));
      }
    }
    for (const Value& line : lines) {
      file_.write(to_json(line) + "\n");
    }
    file_.flush();
  }

  void commit() override { file_.commit(); }

 private:
  std::vector<NamedOutput> outputs_;
  OutputFile file_;
};

class HdfResultWriter final : public ResultWriter {
 public:
  HdfResultWriter(std::vector<NamedOutput> outputs, const Path& file)
      : outputs_(std::move(outputs)), schema_(schema_of(outputs_)), file_(file, schema_) {}

  void add(const BatchResults& done) override {
    const Batch& batch = done.batch;
    std::vector<Example> examples(batch.size());
    for (const NamedOutput& output : outputs_) {
      const std::vector<Array> arrays = output.arrays(batch, done.results);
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
  static Schema schema_of(const std::vector<NamedOutput>& outputs) {
    Schema schema;
    for (const NamedOutput& output : outputs) {
      schema[output.name()] = output.field();
    }
    return schema;
  }

  std::vector<NamedOutput> outputs_;
  Schema schema_;
  HdfExampleWriter file_;
};

}  // namespace

std::unique_ptr<ResultWriter> make_result_writer(const Experiment& experiment, const WriterRequest& request) {
  const auto& [file, format, frame_rate] = request;
  if (is_time_mark_format(format)) {
    return make_time_mark_writer(experiment, request);
  }
  if (frame_rate) {
    throw InputError("--frame-rate goes with --format ctm, srt, vtt or textgrid");
  }
  const Options& root = experiment.config.root();
  std::vector<NamedOutput> outputs;
  outputs.reserve(experiment.outputs.size());
  for (const auto& [name, setting] : experiment.outputs) {
    outputs.emplace_back(name, setting, experiment);
  }
  if (outputs.empty()) {
    throw root.error("outputs", "forward writes the nodes named here, as in `outputs: {{hyp: search}}`");
  }
  const bool is_text = outputs.size() == 1 && outputs[0].has_text();
  if (format == "hdf") {
    return std::make_unique<HdfResultWriter>(std::move(outputs), file);
  }
  if (format == "jsonl" || (format.empty() && !is_text)) {
    return std::make_unique<JsonLinesWriter>(std::move(outputs), file);
  }
  if (!is_text) {
    throw root.error("outputs", "--format {} needs one output, a search with `vocab_of`; use --format jsonl", format);
  }
  if (format == "text_dict") {
    return std::make_unique<TextDictWriter>(std::move(outputs[0]), file);
  }
  return std::make_unique<TextWriter>(std::move(outputs[0]), file);
}

}  // namespace rtrain
