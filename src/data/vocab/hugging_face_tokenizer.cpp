#include <algorithm>

#include "base/text.h"
#include "config/options.h"
#include "data/vocab/file_cache.h"
#include "data/vocab/subwords.h"
#include "data/vocab/tokenizer/tokenizer.h"

namespace rtrain::vocab {
namespace {

// Without the spaces before punctuation and English contractions.
std::string cleaned_up(std::string text) {
  for (const std::string_view spaced : {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    for (size_t place = 0; (place = text.find(spaced, place)) != std::string::npos; place += trim(spaced).size()) {
      text.replace(place, spaced.size(), trim(spaced));
    }
  }
  return text;
}

class HuggingFaceTokenizer final : public Vocabulary {
 public:
  explicit HuggingFaceTokenizer(const Options& options)
      : tokenizer_(load_shared<tokenizer::Tokenizer>(options.path("file"))),
        size_(options.at_least("num_labels", 1, tokenizer_->size())),
        strips_(options.get("strip", false)),
        cleans_up_(options.get("clean_up_tokenization_spaces", false)) {
    const auto& [before, after] = tokenizer_->affixes();
    bos_ = read_label(options, "bos_label", before.empty() ? std::nullopt : std::optional(before.front()));
    eos_ = read_label(options, "eos_label", after.empty() ? std::nullopt : std::optional(after.back()));
    if (options.get("add_special_tokens", true)) {
      affixes_ = tokenizer_->affixes();
    }
  }

  int64_t size() const override { return size_; }
  std::string label(int64_t id) const override {
    return id >= 0 && id < tokenizer_->size() ? tokenizer_->token(id) : fmt::format("<{}>", id);
  }

  std::vector<int32_t> encode(std::string_view text, Rng*) const override {
    std::vector<int32_t> ids = affixes_.before;
    tokenizer_->append_ids(text, ids);
    ids.insert(ids.end(), affixes_.after.begin(), affixes_.after.end());
    if (const auto beyond = std::ranges::find_if(ids, [&](int32_t id) { return id >= size_; }); beyond != ids.end()) {
      throw InputError("the token '{}' has the id {}, but num_labels is {}", excerpt(label(*beyond)), *beyond, size_);
    }
    return ids;
  }

  std::string decode(std::span<const int32_t> ids) const override {
    const std::string text = cleans_up_ ? cleaned_up(tokenizer_->decode(ids)) : tokenizer_->decode(ids);
    return strips_ ? std::string(trim(text)) : text;
  }

  std::span<const int32_t> without_affixes(std::span<const int32_t> ids) const override {
    const auto& [before, after] = affixes_;
    if (ids.size() >= before.size() && std::ranges::equal(ids.first(before.size()), before)) {
      ids = ids.subspan(before.size());
    }
    const bool has_suffix = ids.size() >= after.size() && std::ranges::equal(ids.last(after.size()), after);
    return ids.first(ids.size() - (has_suffix ? after.size() : 0));
  }

  std::optional<int32_t> unknown_id() const override { return tokenizer_->unknown_id(); }
  std::optional<int32_t> bos_id() const override { return bos_; }
  std::optional<int32_t> eos_id() const override { return eos_; }

 private:
  std::optional<int32_t> read_label(const Options& options, std::string_view key,
                                    std::optional<int32_t> fallback) const {
    const std::optional<Setting> setting = options.find(key);
    if (!setting) {
      return fallback;
    }
    if (setting->is_integer()) {
      const auto id = setting->as<int64_t>();
      return id >= 0 && id < size() ? int32_t(id)
                                    : throw setting->error("the tokenizer's ids are 0 to {}, not {}", size() - 1, id);
    }
    const auto token = setting->as<std::string>();
    const std::optional<int32_t> id = tokenizer_->find(token);
    return id ? id : throw setting->error("the tokenizer has no token '{}'", excerpt(token));
  }

  std::shared_ptr<const tokenizer::Tokenizer> tokenizer_;
  // A model often has more rows in its embedding than its tokenizer has tokens, and now and then fewer.
  int64_t size_;
  bool strips_;
  bool cleans_up_;
  tokenizer::Affixes affixes_;
  std::optional<int32_t> bos_;
  std::optional<int32_t> eos_;
};

}  // namespace

VocabularyPtr make_hugging_face_tokenizer(const Options& options) {
  return std::make_shared<HuggingFaceTokenizer>(options);
}

}  // namespace rtrain::vocab
