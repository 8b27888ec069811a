#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/vocab/string_map.h"
#include "data/vocab/tokenizer/part.h"

namespace rtrain::tokenizer {

// The `model` of a tokenizer.json: its tokens, and how a word falls into them.
class SubwordModel {
 public:
  virtual ~SubwordModel() = default;

  virtual void append_ids(std::string_view word, std::vector<int32_t>& ids) const = 0;

  const std::vector<std::string>& tokens() const { return tokens_; }
  std::optional<int32_t> find(std::string_view token) const;
  std::optional<int32_t> unknown_id() const { return unknown_id_; }

 protected:
  // Reads `vocab`, and the unknown token.
  explicit SubwordModel(const Part& part);

  // Throws an InputError that names `text` if there is no unknown token.
  int32_t unknown_id_for(std::string_view text) const;
  // With `byte_fallback`, appends a token such as <0xE4> for each byte. False if the model cannot.
  bool append_bytes(std::string_view text, std::vector<int32_t>& ids) const;

 private:
  void read_tokens(const Value& vocab);

  std::vector<std::string> tokens_;
  vocab::StringMap<int32_t> ids_;
  std::optional<int32_t> unknown_id_;
  bool falls_back_on_bytes_;
};

std::unique_ptr<SubwordModel> make_subword_model(const Part& part);
std::unique_ptr<SubwordModel> make_bpe_model(const Part& part);
std::unique_ptr<SubwordModel> make_unigram_model(const Part& part);

}  // namespace rtrain::tokenizer
