#include <algorithm>
#include <utility>

#include "base/located.h"
#include "base/text.h"
#include "data/corpus_lines.h"
#include "data/datasets/classes.h"

namespace rtrain::datasets {
namespace {

// Puts the postfix into the vocabulary, so that `forward --input` and the metrics treat it as the dataset does.
class WithPostfix final : public Vocabulary {
 public:
  WithPostfix(VocabularyPtr words, std::string postfix)
      : words_(std::move(words)),
        postfix_(std::move(postfix)),
        // Any other postfix becomes a part of the last word.
        postfix_ids_(postfix_.starts_with(' ') ? words_->encode(postfix_, nullptr) : std::vector<int32_t>{}) {}

  std::string extended(std::string_view text) const { return std::string(trim(text)) + postfix_; }

  int64_t size() const override { return words_->size(); }
  std::string label(int64_t id) const override { return words_->label(id); }
  std::vector<int32_t> encode(std::string_view text, Rng* rng) const override {
    return words_->encode(extended(text), rng);
  }
  std::string decode(std::span<const int32_t> ids) const override { return words_->decode(ids); }
  std::span<const int32_t> without_affixes(std::span<const int32_t> ids) const override {
    const size_t count = postfix_ids_.size();
    return ids.size() >= count && std::ranges::equal(ids.last(count), postfix_ids_) ? ids.first(ids.size() - count)
                                                                                    : ids;
  }
  std::optional<int32_t> unknown_id() const override { return words_->unknown_id(); }
  std::optional<int32_t> bos_id() const override { return words_->bos_id(); }
  std::optional<int32_t> eos_id() const override { return words_->eos_id(); }

 private:
  VocabularyPtr words_;
  std::string postfix_;
  std::vector<int32_t> postfix_ids_;
};

struct Side {
  std::string key;
  CorpusLines lines;
  std::shared_ptr<const WithPostfix> vocab;
  Path file;
};

std::optional<std::string> read_unknown_label(const Options& options, const std::string& key) {
  const std::optional<Setting> setting = options.find("unknown_label");
  if (!setting) {
    return std::nullopt;
  }
  return setting->is_map() ? setting->options().maybe<std::string>(key) : setting->as<std::string>();
}

Path plain_or_gzipped(const Path& plain) {
  const Path gzipped = plain.string() + ".gz";
  std::error_code unreadable;
  return !exists(plain, unreadable) && exists(gzipped, unreadable) ? gzipped : plain;
}

// `name` is source or target.
std::shared_ptr<const WithPostfix> read_side_vocabulary(const Options& options, const std::string& name,
                                                        const std::string& key) {
  const VocabularyPtr words =
      read_word_vocabulary(options.path("path") / (name + ".vocab.pkl"), read_unknown_label(options, key));
  const std::string postfix = options.get(name + "_postfix", "");
  return located([&] { return options.where(name + "_postfix"); },
                 [&] { return std::make_shared<WithPostfix>(words, postfix); });
}

Side read_side(const Options& options, const std::string& name, const std::string& key) {
  std::shared_ptr<const WithPostfix> vocab = read_side_vocabulary(options, name, key);
  const Path file = plain_or_gzipped(options.path("path") / (name + "." + options.get<std::string>("file_postfix")));
  return {key, CorpusLines({file}, false), std::move(vocab), file};
}

class TranslationCorpus final : public Corpus {
 public:
  explicit TranslationCorpus(const Options& options) {
    sides_.push_back(read_side(options, "source", "data"));
    if (options.get("source_only", false)) {
      options.skip("target_postfix");
      read_unknown_label(options, "classes");
      return;
    }
    sides_.push_back(read_side(options, "target", "classes"));
    const Side& source = sides_[0];
    const Side& target = sides_[1];
    if (source.lines.size() != target.lines.size()) {
      throw InputError("{} has {} lines, but {} has {}; they must pair up", source.file, source.lines.size(),
                       target.file, target.lines.size());
    }
  }

  Schema schema() const override {
    Schema schema;
    for (const Side& side : sides_) {
      schema.emplace(side.key, Field::labels(side.vocab));
    }
    return schema;
  }

  int64_t size() const override { return sides_[0].lines.size(); }
  std::string tag(int64_t index) const override { return fmt::format("line-{}", index); }
  double sort_key(int64_t index) const override {
    return double(split_words(sides_[0].vocab->extended(sides_[0].lines[index])).size());
  }

  Example get(int64_t index, Rng& rng) const override {
    Example example{tag(index), {}};
    for (const Side& side : sides_) {
      example.data.emplace(side.key, Array::of(located([&] { return side.lines.where(index); },
                                                       [&] { return side.vocab->encode(side.lines[index], &rng); })));
    }
    return example;
  }

  std::vector<std::string> written_texts(int64_t index, const std::string& key) const override {
    return {std::string(trim(std::ranges::find(sides_, key, &Side::key)->lines[index]))};
  }

  Provenance provenance() const override {
    Provenance result = sides_[0].lines.provenance("line-");
    for (const Side& side : std::span(sides_).subspan(1)) {
      result.add_member(side.lines.provenance(""));
    }
    return result;
  }

 private:
  std::vector<Side> sides_;
};

}  // namespace

SourcePtr make_translation(const Options& options, const OrderingOptions& ordering) {
  return make_ordered(std::make_shared<TranslationCorpus>(options), ordering);
}

std::optional<Schema> describe_translation(const Options& options) {
  Schema schema{{"data", Field::labels(read_side_vocabulary(options, "source", "data"))}};
  if (!options.get("source_only", false)) {
    schema.emplace("classes", Field::labels(read_side_vocabulary(options, "target", "classes")));
  }
  reject_unknown_keys(options, {"file_postfix", "target_postfix", "unknown_label"});
  return schema;
}

}  // namespace rtrain::datasets
