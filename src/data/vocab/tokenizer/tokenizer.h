#pragma once

#include <map>
#include <span>

#include "base/path.h"
#include "data/vocab/tokenizer/added_tokens.h"
#include "data/vocab/tokenizer/stages.h"
#include "data/vocab/tokenizer/subword_model.h"

namespace rtrain::tokenizer {

// A tokenizer.json, with the results of Hugging Face's `tokenizers`. Immutable, and safe across threads.
class Tokenizer {
 public:
  // Whatever the file asks for that is not implemented is an InputError that names it.
  explicit Tokenizer(const Path& file);

  int64_t size() const { return std::ssize(model_->tokens()) + std::ssize(further_tokens_); }
  const std::string& token(int64_t id) const;
  std::optional<int32_t> find(std::string_view token) const;
  std::optional<int32_t> unknown_id() const { return model_->unknown_id(); }
  const Affixes& affixes() const { return affixes_; }

  // Without the affixes.
  void append_ids(std::string_view text, std::vector<int32_t>& ids) const;
  // Leaves out the special tokens. An id that has no token is written as <ID>.
  std::string decode(std::span<const int32_t> ids) const;

 private:
  void read(const Part& root);
  void read_added_token(const Part& part);
  bool keeps_first_character(std::string_view text) const;

  Normalizer normalize_;
  PreTokenizer pre_tokenize_;
  std::unique_ptr<SubwordModel> model_;
  // Those that are looked for before the normalizer has run, and after.
  AddedTokens added_as_written_;
  AddedTokens added_as_normalized_;
  // The added tokens that the model lacks. Their ids follow the model's.
  std::vector<std::string> further_tokens_;
  vocab::StringMap<int32_t> further_ids_;
  std::vector<bool> is_special_;
  // An added token is decoded as it is looked for.
  std::map<int32_t, std::string> added_texts_;
  Affixes affixes_;
  TokenDecoder decode_;
};

}  // namespace rtrain::tokenizer
