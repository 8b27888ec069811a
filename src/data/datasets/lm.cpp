#include <algorithm>

#include "base/located.h"
#include "base/log.h"
#include "base/text.h"
#include "data/datasets/classes.h"
#include "data/provenance.h"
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
      : vocab_(make_vocabulary(options.child("orth_vocab"))), tag_prefix_(options.get("tag_prefix", "line-")) {
    accept_only_null(options, "seq_end_symbol", "seq_postfix");
    accept_only_null(options, "unknown_symbol", "unknown_label");
    const bool skip_empty = options.get("skip_empty_lines", true);
    for (const Path& path : read_files(options, "corpus_file")) {
      const LineFile& file = files_.emplace_back(path);
      if (trim(file.text()).empty()) {
        log::warning("{}: has no text", path);
      }
      for (int64_t line = 0; line < file.size(); ++line) {
        if (!skip_empty || !trim(file[line]).empty()) {
          lines_.push_back(line);
        } else {
          skipped_.push_back(size());
        }
      }
      // Empty lines at a file's end shift nothing.
      skipped_.erase(std::ranges::lower_bound(skipped_, size()), skipped_.end());
      file_ends_.push_back(size());
    }
    if (const auto tag_file = options.maybe<Path>("seq_list_file")) {
      tags_ = read_tag_list(*tag_file);
      if (tags_.size() != lines_.size()) {
        throw InputError("{}: has {} tags, but the corpus in {} has {} sequences", *tag_file, tags_.size(),
                         files_[0].path(), lines_.size());
      }
    }
  }

  Schema schema() const override { return line_schema(vocab_); }
  int64_t size() const override { return std::ssize(lines_); }
  std::string tag(int64_t index) const override {
    return tags_.empty() ? tag_prefix_ + std::to_string(index) : tags_[index];
  }
  double sort_key(int64_t index) const override { return double(text(index).size()); }
  Provenance provenance() const override {
    return {.skipped_lines = tags_.empty() ? std::optional(skipped_) : std::nullopt};
  }

  Example get(int64_t index, Rng& rng) const override {
    const auto where = [&] { return fmt::format("{}:{}", file_of(index).path(), lines_[index] + 1); };
    Example example{tag(index), {}};
    example.data.emplace("data", Array::of(located(where, [&] { return vocab_->encode(text(index), &rng); })));
    return example;
  }

 private:
  const LineFile& file_of(int64_t index) const {
    return files_[std::ranges::upper_bound(file_ends_, index) - file_ends_.begin()];
  }
  std::string_view text(int64_t index) const { return trim(file_of(index)[lines_[index]]); }

  VocabularyPtr vocab_;
  std::string tag_prefix_;
  std::vector<LineFile> files_;
  // For each file, the index after its last sequence; for each sequence, its line in its file.
  Indices file_ends_;
  Indices lines_;
  Indices skipped_;
  std::vector<std::string> tags_;
};

}  // namespace

SourcePtr make_lm(const Options& options, const OrderingOptions& ordering) {
  return make_ordered(std::make_shared<LmCorpus>(options), ordering);
}

std::optional<Schema> describe_lm(const Options& options) {
  return line_schema(read_vocabulary(options.child("orth_vocab")));
}

}  // namespace rtrain::datasets
