#include "base/located.h"
#include "base/notice.h"
#include "base/text.h"
#include "data/corpus_lines.h"
#include "data/datasets/classes.h"
#include "formats/text_file.h"

namespace rtrain::datasets {
namespace {

// RETURNN's configs switch these off when they use orth_vocab.
void accept_only_null(const Options& options, std::string_view key, std::string_view instead) {
  if (options.find(key)) {
    throw options.error(key, "can only be null; use orth_vocab.{}", instead);
  }
}

Schema line_schema(const VocabularyPtr& vocab) {
  Field field = Field::labels(vocab);
  field.trims_text = true;
  return {{"data", field}};
}

class LmCorpus final : public Corpus {
 public:
  explicit LmCorpus(const Options& options)
      : vocab_(make_vocabulary(options.at("orth_vocab"))),
        tag_prefix_(options.get("tag_prefix", "line-")),
        lines_(read_files(options, "corpus_file"), options.get("skip_empty_lines", true), /*takes_bliss=*/true) {
    lines_.warn_of_blank_files();
    if (const auto tag_file = options.maybe<Path>("seq_list_file")) {
      tags_ = read_tag_list(*tag_file);
      if (std::ssize(tags_) != size()) {
        throw InputError("{}: has {} tags, but the corpus in {} has {} sequences", *tag_file, tags_.size(),
                         options.paths("corpus_file")[0], size());
      }
      if (options.find("tag_prefix")) {
        warn_once("no_effect", "{}: has no effect beside seq_list_file", options.where("tag_prefix"));
      }
    }
  }

  Schema schema() const override { return line_schema(vocab_); }
  int64_t size() const override { return lines_.size(); }
  std::string tag(int64_t index) const override {
    return tags_.empty() ? tag_prefix_ + std::to_string(index) : tags_[index];
  }
  double sort_key(int64_t index) const override { return double(lines_.trimmed_size(index)); }

  Example get(int64_t index, Rng& rng) const override {
    const std::string line = lines_[index];
    Example example{tag(index), {}};
    example.data.emplace("data", Array::of(located([&] { return lines_.where(index); },
                                                   [&] { return vocab_->encode(trim(line), &rng); })));
    return example;
  }

  std::vector<std::string> written_texts(int64_t index, const std::string& /*key*/) const override {
    return {std::string(trim(lines_[index]))};
  }

  Provenance provenance() const override {
    Provenance result = lines_.provenance(tag_prefix_);
    for (const std::string& tag : tags_) {
      result.content.add(tag);
      result.numbering.reset();
    }
    return result;
  }

 private:
  VocabularyPtr vocab_;
  std::string tag_prefix_;
  CorpusLines lines_;
  std::vector<std::string> tags_;
};

}  // namespace

SourcePtr make_lm(const Options& options, const OrderingOptions& ordering) {
  accept_only_null(options, "seq_end_symbol", "seq_postfix");
  accept_only_null(options, "unknown_symbol", "unknown_label");
  return make_ordered(std::make_shared<LmCorpus>(options), ordering);
}

std::optional<Schema> describe_lm(const Options& options) {
  return line_schema(read_vocabulary(options.at("orth_vocab")));
}

}  // namespace rtrain::datasets
