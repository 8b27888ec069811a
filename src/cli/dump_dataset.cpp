#include "cli/dump_dataset.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <unordered_set>

#include "base/json.h"
#include "cli/commands.h"
#include "data/batcher.h"
#include "data/catalog.h"
#include "data/example_stream.h"
#include "data/hdf_example_writer.h"
#include "data/loader.h"
#include "data/statistics.h"
#include "formats/literal.h"
#include "formats/output_file.h"

namespace rtrain {
namespace {

// The text format shortens longer arrays.
constexpr int64_t kValuesShown = 40;

// Without the one frame that a key without time is stored in.
Value value_of(const Array& array, const Field& field) {
  return field.has_time ? array : array.reshaped(field.frame_shape);
}

std::string decode(const Array& labels, const Vocabulary& vocab) {
  return vocab.text_of(labels.cast(DType::int32).values<int32_t>());
}

std::string as_json_line(const Example& example, const Schema& schema) {
  Value::Dict line{{"seq_tag", example.tag}};
  for (const auto& [key, field] : schema) {
    line.emplace_back(key, value_of(example.data.at(key), field));
  }
  return to_json(line) + '\n';
}

std::string shortened(const Array& array, const Field& field) {
  if (array.size() <= kValuesShown || !field.has_time) {
    return to_json(value_of(array, field));
  }
  std::string text = to_json(array.reshaped({array.size()}).slice(0, kValuesShown));
  return text.insert(text.size() - 1, ", ...");
}

std::string as_text(const Example& example, const Schema& schema) {
  std::string text = example.tag + '\n';
  for (const auto& [key, field] : schema) {
    const Array& array = example.data.at(key);
    const std::string shape = field.has_time ? fmt::format(" {}", array.shape()) : "";
    const std::string decoded = field.vocab ? " " + to_json(decode(array, *field.vocab)) : "";
    text += fmt::format("  {}{}: {}{}\n", key, shape, shortened(array, field), decoded);
  }
  return text;
}

std::string as_hypotheses(const Example& example, const Vocabulary& vocab) {
  const Array lengths = example.data.at("data_seq_lens").cast(DType::int64);
  const Array scores = example.data.at("scores").cast(DType::float32);
  if (lengths.size() != scores.size()) {
    throw InputError("sequence '{}': has {} scores for {} texts", example.tag, scores.size(), lengths.size());
  }
  std::vector<std::string> pairs;
  int64_t start = 0;
  for (const int64_t length : lengths.values<int64_t>()) {
    const std::string text = decode(example.data.at("data_flat").slice(start, start + length), vocab);
    pairs.push_back(fmt::format("({}, {})", float_literal(scores.values<float>()[pairs.size()]), string_literal(text)));
    start += length;
  }
  return fmt::format("[{}]", fmt::join(pairs, ", "));
}

// Gives a sequence's item in a text dict: its n-best list, its transcript, or else its decoded labels.
std::function<std::string(const Example&)> text_dict_item(const Schema& schema) {
  const auto vocab_of = [&](const std::string& key) { return schema.contains(key) ? schema.at(key).vocab : nullptr; };
  if (const VocabularyPtr vocab = vocab_of("data_flat");
      vocab && schema.contains("data_seq_lens") && schema.contains("scores")) {
    return [vocab](const Example& example) { return as_hypotheses(example, *vocab); };
  }
  if (const auto raw = schema.find("raw");
      raw != schema.end() && raw->second.dtype == DType::string && !raw->second.has_time) {
    return [](const Example& example) { return string_literal(example.data.at("raw").values<std::string>()[0]); };
  }
  std::vector<std::string> keys = keys_of(schema);
  keys.insert(keys.begin(), {"classes", "data"});
  for (const std::string& key : keys) {
    if (const VocabularyPtr vocab = vocab_of(key)) {
      return [vocab, key](const Example& example) { return string_literal(decode(example.data.at(key), *vocab)); };
    }
  }
  throw InputError("--format text_dict needs a key with a vocabulary; state one in extern_data, or use --format jsonl");
}

class Dump {
 public:
  Dump(Dataset& dataset, const DumpRequest& request, const DataSettings& settings)
      : dataset_(dataset),
        schema_(dataset.schema()),
        request_(request),
        load_{.epoch = request.epoch, .rng = settings.rng, .threads = settings.loader_threads},
        limit_(request.limit.value_or(std::numeric_limits<int64_t>::max())),
        rules_(settings.batching) {}

  void statistics(OutputFile& output) {
    ExampleStream stream(dataset_, load_);
    EpochStatistics statistics(schema_);
    std::optional<Batcher> batcher;
    if (request_.batches || !rules_.batch_size.empty()) {
      batcher.emplace(rules_, schema_, stream.size());
    }
    for_each(stream, [&](PlacedExample& sequence) {
      statistics.add(sequence.example);
      if (batcher) {
        batcher->add(std::move(sequence));
        while (const std::optional<Batch> batch = batcher->pop()) {
          statistics.add(*batch);
        }
      }
    });
    if (batcher) {
      if (const std::optional<Batch> last = batcher->flush()) {
        statistics.add(*last);
      }
      statistics.set_dropped(batcher->num_dropped());
    }
    output.write(request_.format == "jsonl" ? to_json(statistics.to_value()) + '\n' : statistics.to_text());
  }

  void batches(OutputFile& output) {
    Loader loader(dataset_, rules_, load_);
    int64_t number = 0;
    for_each(loader, [&](const Batch& batch) {
      output.write(request_.format == "jsonl" ? batch_as_json_line(batch) : batch_as_text(batch, number++));
    });
  }

  void sequences(OutputFile& output) {
    ExampleStream stream(dataset_, load_);
    const auto print = request_.format == "jsonl" ? as_json_line : as_text;
    for_each(stream, [&](const PlacedExample& sequence) { output.write(print(sequence.example, schema_)); });
  }

  void text_dict(OutputFile& output) {
    const auto item = text_dict_item(schema_);
    ExampleStream stream(dataset_, load_);
    std::unordered_set<std::string> tags;
    output.write("{\n");
    for_each(stream, [&](const PlacedExample& sequence) {
      const Example& example = sequence.example;
      if (!tags.insert(example.tag).second) {
        throw InputError("the seq tag '{}' comes twice, which a text dict cannot hold; use --format jsonl",
                         example.tag);
      }
      output.write(fmt::format("{}: {},\n", string_literal(example.tag), item(example)));
    });
    output.write("}\n");
  }

  void hdf() {
    ExampleStream stream(dataset_, load_);
    HdfExampleWriter writer(request_.output, schema_);
    for_each(stream, [&](const PlacedExample& sequence) { writer.add(sequence.example); });
    writer.commit();
  }

 private:
  template <typename Stream, typename Action>
  void for_each(Stream& stream, const Action& action) const {
    for (int64_t count = 0; count < limit_; ++count) {
      auto item = stream.next();
      if (!item) {
        return;
      }
      action(*item);
    }
  }

  std::string batch_as_json_line(const Batch& batch) const {
    Value::Dict lengths;
    for (const auto& [key, column] : batch.columns) {
      if (schema_.at(key).has_time) {
        lengths.emplace_back(key, Value::list_of(column.lengths));
      }
    }
    return to_json(Value::Dict{{"seq_tags", Value::list_of(batch.tags)}, {"seq_lens", lengths}}) + '\n';
  }

  std::string batch_as_text(const Batch& batch, int64_t number) const {
    std::string text = fmt::format("batch {}: {}\n", number, fmt::join(batch.tags, " "));
    for (const auto& [key, column] : batch.columns) {
      if (schema_.at(key).has_time) {
        text += fmt::format("  {}: {}\n", key, fmt::join(column.lengths, " "));
      }
    }
    return text;
  }

  Dataset& dataset_;
  Schema schema_;
  const DumpRequest& request_;
  LoadRequest load_;
  int64_t limit_;
  BatchingRules rules_;
};

void check(const DumpRequest& request) {
  const bool is_listing = request.format == "text" || request.format == "jsonl";
  if (!is_listing && (request.batches || request.stats)) {
    throw InputError("--batches and --stats go with --format text or jsonl, not {}", request.format);
  }
}

}  // namespace

void dump_dataset(const Config& config, const DumpRequest& request) {
  check(request);
  Catalog catalog(config);
  const DataSettings settings = read_data_settings(config, catalog, request.dataset);
  Dump dump(catalog.get(request.dataset), request, settings);
  if (request.format == "hdf") {
    dump.hdf();
    return;
  }
  OutputFile output(request.output);
  if (request.stats) {
    dump.statistics(output);
  } else if (request.batches) {
    dump.batches(output);
  } else if (request.format == "text_dict") {
    dump.text_dict(output);
  } else {
    dump.sequences(output);
  }
  output.commit();
}

}  // namespace rtrain
