#include <algorithm>

#include "base/located.h"
#include "data/corpus_lines.h"
#include "data/datasets/classes.h"

namespace rtrain::datasets {
namespace {

Schema read_pair_schema(const Options& options) {
  if (options.find("source_vocab") || options.find("target_vocab")) {
    return {{"data", Field::labels(read_vocabulary(options.at("source_vocab")))},
            {"classes", Field::labels(read_vocabulary(options.at("target_vocab")))}};
  }
  const Field shared = Field::labels(read_vocabulary(options.at("vocab")));
  return {{"data", shared}, {"classes", shared}};
}

// Two files whose lines pair up, or one in which a tab parts source and target.
class ParallelTextCorpus final : public Corpus {
 public:
  explicit ParallelTextCorpus(const Options& options)
      : schema_(read_pair_schema(options)),
        sources_(read_files(options, "source"), /*skip_empty=*/!options.find("target")) {
    sources_.warn_of_blank_files();
    if (options.find("target")) {
      targets_.emplace(read_files(options, "target"), /*skip_empty=*/false);
      if (targets_->provenance("").numbering->file_sizes != sources_.provenance("").numbering->file_sizes) {
        throw options.error("target", "has {} lines, and `source` has {}; they must pair up, file by file",
                            targets_->size(), sources_.size());
      }
    }
  }

  Schema schema() const override { return schema_; }
  int64_t size() const override { return sources_.size(); }
  std::string tag(int64_t index) const override { return fmt::format("line-{}", index); }
  double sort_key(int64_t index) const override { return double(sources_.trimmed_size(index)); }

  Example get(int64_t index, Rng& rng) const override {
    Example example{tag(index), {}};
    for (const auto& [key, field] : schema_) {
      const std::string text = text_of(index, key);
      example.data.emplace(key, Array::of(located([&] { return lines_of(key).where(index); },
                                                  [&] { return field.vocab->encode(text, &rng); })));
    }
    return example;
  }

  std::vector<std::string> written_texts(int64_t index, const std::string& key) const override {
    return {text_of(index, key)};
  }

  Provenance provenance() const override {
    Provenance result = sources_.provenance("line-");
    if (targets_) {
      result.add_member(targets_->provenance(""));
    }
    return result;
  }

 private:
  const CorpusLines& lines_of(const std::string& key) const {
    return key == "classes" && targets_ ? *targets_ : sources_;
  }

  std::string text_of(int64_t index, const std::string& key) const {
    std::string line = lines_of(key)[index];
    if (targets_) {
      return line;
    }
    if (const auto tabs = std::ranges::count(line, '\t'); tabs != 1) {
      throw InputError("{}: expected a source, a tab and a target, but the line has {} tabs", sources_.where(index),
                       tabs);
    }
    const size_t tab = line.find('\t');
    return key == "data" ? line.substr(0, tab) : line.substr(tab + 1);
  }

  Schema schema_;
  CorpusLines sources_;
  std::optional<CorpusLines> targets_;
};

}  // namespace

SourcePtr make_parallel_text(const Options& options, const OrderingOptions& ordering) {
  return make_ordered(std::make_shared<ParallelTextCorpus>(options), ordering);
}

std::optional<Schema> describe_parallel_text(const Options& options) {
  Schema schema = read_pair_schema(options);
  reject_unknown_keys(options, {"source", "target"});
  return schema;
}

}  // namespace rtrain::datasets
