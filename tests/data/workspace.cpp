#include "data/workspace.h"

#include "data/example_stream.h"

namespace rtrain::test {
namespace {

std::string little_endian(int64_t number, int bytes) {
  std::string text;
  for (int byte = 0; byte < bytes; ++byte) {
    text += char(number >> (8 * byte));
  }
  return text;
}

}  // namespace

Workspace::Workspace() {
  Rng rng(7);
  std::string text;
  for (int line = 0; line < 101; ++line) {
    text += std::to_string(line) + std::string(rng.between(0, 20), 'x') + '\n';
  }
  write("lines.txt", text);
}

Catalog& Workspace::load(const std::string& config) {
  catalog_.reset();
  config_ = Config::parse(config, path() / "config.yaml");
  return catalog_.emplace(*config_);
}

Dataset& Workspace::train(const std::string& dataset, const std::string& rest) {
  return load("train: " + dataset + "\n" + rest).get("train");
}

BatchingRules Workspace::rules(BatchingRules::Purpose purpose) const {
  return BatchingRules::read(config_->root(), purpose);
}

void Workspace::write_wav(const std::string& name, const std::vector<int16_t>& samples, int rate, int channels) const {
  std::string body = "WAVEfmt " + little_endian(16, 4) + little_endian(1, 2) + little_endian(channels, 2) +
                     little_endian(rate, 4) + little_endian(rate * channels * 2, 4) + little_endian(channels * 2, 2) +
                     little_endian(16, 2) + "data" + little_endian(2 * std::ssize(samples), 4);
  for (const int16_t sample : samples) {
    body += little_endian(sample, 2);
  }
  write(name, "RIFF" + little_endian(std::ssize(body), 4) + body);
}

std::string lines(const std::string& options, const std::string& file) {
  return fmt::format("{{class: LmDataset, corpus_file: {}, orth_vocab: Utf8ByteTargets, {}}}", file, options);
}

std::vector<Example> examples_of(Dataset& dataset, const LoadRequest& request) {
  ExampleStream stream(dataset, request);
  std::vector<Example> examples;
  while (std::optional<PlacedExample> next = stream.next()) {
    examples.push_back(std::move(next->example));
  }
  return examples;
}

Tags tags_of(Dataset& dataset, int64_t epoch, Shard shard) {
  Tags tags;
  for (const Example& example : examples_of(dataset, {.epoch = epoch, .shard = shard})) {
    tags.push_back(example.tag);
  }
  return tags;
}

Ids ids_of(const Example& example, const std::string& key) {
  const Array ids = example.data.at(key).cast(DType::int32);
  return {ids.values<int32_t>().begin(), ids.values<int32_t>().end()};
}

std::vector<std::string> texts_of(Dataset& dataset, int64_t epoch, Shard shard) {
  std::vector<std::string> texts;
  for (const Example& example : examples_of(dataset, {.epoch = epoch, .shard = shard})) {
    const Ids bytes = ids_of(example);
    texts.emplace_back(bytes.begin(), bytes.end());
  }
  return texts;
}

}  // namespace rtrain::test
