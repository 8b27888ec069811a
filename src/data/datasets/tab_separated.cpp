#include <algorithm>

#include "data/datasets/line_corpus.h"

namespace rtrain::datasets {
namespace {

Schema read_pair_schema(const Options& options) {
  return {{"data", Field::labels(read_vocabulary(options.at("source_vocab")))},
          {"classes", Field::labels(read_vocabulary(options.at("target_vocab")))}};
}

std::string column_of(const std::string& line, const std::string& key) {
  if (const auto tabs = std::ranges::count(line, '\t'); tabs != 1) {
    throw InputError("expected a source, a tab and a target, but the line has {} tabs", tabs);
  }
  const size_t tab = line.find('\t');
  return key == "data" ? line.substr(0, tab) : line.substr(tab + 1);
}

class TabSeparatedCorpus final : public LineCorpus {
 public:
  explicit TabSeparatedCorpus(const Options& options) : LineCorpus(options), schema_(read_pair_schema(options)) {}

  Schema schema() const override { return schema_; }

  Example get(int64_t index, Rng& rng) const override {
    return read_line(index, [&](const std::string& line) {
      Example example{tag(index), {}};
      for (const auto& [key, field] : schema_) {
        example.data.emplace(key, Array::of(field.vocab->encode(column_of(line, key), &rng)));
      }
      return example;
    });
  }

  std::vector<std::string> written_texts(int64_t index, const std::string& key) const override {
    return {read_line(index, [&](const std::string& line) { return column_of(line, key); })};
  }

 private:
  Schema schema_;
};

}  // namespace

SourcePtr make_tab_separated(const Options& options, const OrderingOptions& ordering) {
  return make_ordered(std::make_shared<TabSeparatedCorpus>(options), ordering);
}

std::optional<Schema> describe_tab_separated(const Options& options) { return read_pair_schema(options); }

}  // namespace rtrain::datasets
