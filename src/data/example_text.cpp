#include "data/example_text.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "formats/literal.h"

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

std::string shortened(const Array& array, const Field& field) {
  if (array.size() <= kValuesShown || !field.has_time) {
    return to_json(value_of(array, field));
  }
  std::string text = to_json(array.reshaped({array.size()}).slice(0, kValuesShown));
  return text.insert(text.size() - 1, ", ...");
}

std::string as_hypotheses(const Example& example, const Vocabulary& vocab, const std::vector<std::string>& written) {
  const Array lengths = example.data.at("data_seq_lens").cast(DType::int64);
  const Array scores = example.data.at("scores").cast(DType::float32);
  if (lengths.size() != scores.size()) {
    throw InputError("sequence '{}': has {} scores for {} texts", example.tag, scores.size(), lengths.size());
  }
  std::vector<std::string> pairs;
  int64_t start = 0;
  for (const int64_t length : lengths.values<int64_t>()) {
    const std::string text = std::ssize(written) == lengths.size()
                                 ? written[pairs.size()]
                                 : decode(example.data.at("data_flat").slice(start, start + length), vocab);
    pairs.push_back(fmt::format("({}, {})", float_literal(scores.values<float>()[pairs.size()]), string_literal(text)));
    start += length;
  }
  return fmt::format("[{}]", fmt::join(pairs, ", "));
}

}  // namespace

std::string as_json_line(const Example& example, const Schema& schema) {
  Value::Dict line{{"seq_tag", example.tag}};
  for (const auto& [key, field] : schema) {
    line.emplace_back(key, value_of(example.data.at(key), field));
  }
  return to_json(line) + '\n';
}

std::string as_text(const Example& example, const Schema& schema) {
  std::string text = excerpt(example.tag, example.tag.size()) + '\n';
  for (const auto& [key, field] : schema) {
    const Array& array = example.data.at(key);
    const std::string shape = field.has_time ? fmt::format(" {}", array.shape()) : "";
    const std::string decoded = field.vocab ? " " + to_json(decode(array, *field.vocab)) : "";
    text += fmt::format("  {}{}: {}{}\n", key, shape, shortened(array, field), decoded);
  }
  return text;
}

std::string as_json_line(const Batch& batch, const Schema& schema) {
  Value::Dict lengths;
  for (const auto& [key, column] : batch.columns) {
    if (schema.at(key).has_time) {
      lengths.emplace_back(key, Value::list_of(column.lengths));
    }
  }
  return to_json(Value::Dict{{"seq_tags", Value::list_of(batch.tags)}, {"seq_lens", lengths}}) + '\n';
}

std::string as_text(const Batch& batch, const Schema& schema, int64_t number) {
  const std::string tags = fmt::to_string(fmt::join(batch.tags, " "));
  std::string text = fmt::format("batch {}: {}\n", number, excerpt(tags, tags.size()));
  for (const auto& [key, column] : batch.columns) {
    if (schema.at(key).has_time) {
      text += fmt::format("  {}: {}\n", key, fmt::join(column.lengths, " "));
    }
  }
  return text;
}

std::function<std::string(const PlacedExample&)> text_dict_item(const Schema& schema, const Corpus& corpus) {
  const auto vocab_of = [&](const std::string& key) { return schema.contains(key) ? schema.at(key).vocab : nullptr; };
  if (const VocabularyPtr vocab = vocab_of("data_flat");
      vocab && schema.contains("data_seq_lens") && schema.contains("scores")) {
    return [vocab, &corpus](const PlacedExample& sequence) {
      return as_hypotheses(sequence.example, *vocab, corpus.written_texts(sequence.corpus_index, "data_flat"));
    };
  }
  if (const auto raw = schema.find("raw");
      raw != schema.end() && raw->second.dtype == DType::string && !raw->second.has_time) {
    return [](const PlacedExample& sequence) {
      return string_literal(sequence.example.data.at("raw").values<std::string>()[0]);
    };
  }
  std::vector<std::string> keys = keys_of(schema);
  keys.insert(keys.begin(), {"classes", "data"});
  for (const std::string& key : keys) {
    if (const VocabularyPtr vocab = vocab_of(key)) {
      return [vocab, key, &corpus](const PlacedExample& sequence) {
        const std::vector<std::string> written = corpus.written_texts(sequence.corpus_index, key);
        return string_literal(written.size() == 1 ? written[0] : decode(sequence.example.data.at(key), *vocab));
      };
    }
  }
  throw InputError("--format text_dict needs a key with a vocabulary; state one in extern_data, or use --format jsonl");
}

}  // namespace rtrain
