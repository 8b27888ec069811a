#include <algorithm>

#include "base/text.h"
#include "config/options.h"
#include "data/vocab/file_cache.h"
#include "data/vocab/subwords.h"
#include "data/vocab/tokenizer/tokenizer.h"

namespace rtrain::vocab {
namespace {

class HuggingFaceTokenizer final : public Vocabulary {
 public:
  explicit HuggingFaceTokenizer(const Options& options)
      : tokenizer_(load_shared<tokenizer::Tokenizer>(options.path("file"))) {
    const auto& [before, after] = tokenizer_->affixes();
    bos_ = read_label(options, "bos_label", before.empty() ? std::nullopt : std::optional(before.front()));
    eos_ = read_label(options, "eos_label", after.empty() ? std::nullopt : std::optional(after.back()));
    if (options.get("add_special_tokens", true)) {
      affixes_ = tokenizer_->affixes();
    }
  }

  int64_t size() const override { return tokenizer_->size(); }
  std::string label(int64_t id) const override {
    return id >= 0 && id < size() ? tokenizer_->token(id) : fmt::format("<{}>", id);
  }

  std::vector<int32_t> encode(std::string_view text, Rng*) const override {
    std::vector<int32_t> ids = affixes_.before;
    tokenizer_->append_ids(text, ids);
    ids.insert(ids.end(), affixes_.after.begin(), affixes_.after.end());
    return ids;
  }

  std::string decode(std::span<const int32_t> ids) const override { return tokenizer_->decode(ids); }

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
  tokenizer::Affixes affixes_;
  std::optional<int32_t> bos_;
  std::optional<int32_t> eos_;
};

}  // namespace

VocabularyPtr make_hugging_face_tokenizer(const Options& options) {
  return std::make_shared<HuggingFaceTokenizer>(options);
}

}  // namespace rtrain::vocab
