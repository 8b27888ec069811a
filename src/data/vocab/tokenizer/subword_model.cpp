#include "data/vocab/tokenizer/subword_model.h"

#include "base/text.h"
#include "data/vocab/tokenizer/unicode.h"

namespace rtrain::tokenizer {
namespace {

class WordLevelModel final : public SubwordModel {
 public:
  explicit WordLevelModel(const Part& part) : SubwordModel(part) {}

  void append_ids(std::string_view word, std::vector<int32_t>& ids) const override {
    const std::optional<int32_t> id = find(word);
    ids.push_back(id ? *id : unknown_id_for(word));
  }
};

// Takes the longest token again and again. A word that cannot be finished so is unknown as a whole.
class WordPieceModel final : public SubwordModel {
 public:
  explicit WordPieceModel(const Part& part)
      : SubwordModel(part),
        continuation_(part["continuing_subword_prefix"].text()),
        longest_word_(part["max_input_chars_per_word"].number()) {}

  void append_ids(std::string_view word, std::vector<int32_t>& ids) const override {
    const size_t count = ids.size();
    if (int64_t(count_code_points(word)) > longest_word_ || !append_pieces(word, ids)) {
      ids.resize(count);
      ids.push_back(unknown_id_for(word));
    }
  }

 private:
  bool append_pieces(std::string_view rest, std::vector<int32_t>& ids) const {
    for (std::string_view prefix; !rest.empty(); prefix = continuation_) {
      std::string piece = std::string(prefix).append(rest);
      while (piece.size() > prefix.size() && !find(piece)) {
        piece.resize(previous_code_point(piece, piece.size()));
      }
      if (piece.size() == prefix.size()) {
        return false;
      }
      ids.push_back(*find(piece));
      rest.remove_prefix(piece.size() - prefix.size());
    }
    return true;
  }

  std::string continuation_;
  int64_t longest_word_;
};

// Older files do not state it.
std::string model_type(const Part& part) {
  if (part["merges"]) {
    return part["type"].text("BPE");
  }
  if (part["vocab"].value().is_list()) {
    return part["type"].text("Unigram");
  }
  return part["type"].text(part["max_input_chars_per_word"] ? "WordPiece" : "WordLevel");
}

}  // namespace

SubwordModel::SubwordModel(const Part& part) : falls_back_on_bytes_(part["byte_fallback"].flag(false)) {
  const Part vocab = part["vocab"];
  vocab.read([&] { read_tokens(vocab.value()); });
  if (const Part token = part["unk_token"]) {
    unknown_id_ = find(token.text());
  } else if (const Part id = part["unk_id"]) {
    if (id.number() < 0 || id.number() >= std::ssize(tokens_)) {
      throw id.error(fmt::format("no token has the id {}", id.number()));
    }
    unknown_id_ = int32_t(id.number());
  }
}

// A list of tokens with their scores, or a dict from token to id.
void SubwordModel::read_tokens(const Value& vocab) {
  if (vocab.is_list()) {
    for (const Value& entry : vocab.as_list()) {
      if (entry.as_list().size() != 2) {
        throw InputError("entry {} is not a token with its score", tokens_.size());
      }
      tokens_.push_back(entry.as_list()[0].as_string());
    }
  } else {
    tokens_.resize(vocab.as_dict().size());
    std::vector<bool> is_taken(tokens_.size());
    for (const auto& [token, number] : vocab.as_dict()) {
      const int64_t id = number.as_int();
      if (id < 0 || id >= std::ssize(tokens_) || is_taken[id]) {
        throw InputError("'{}' has the id {}, but the {} ids must run from 0 without a gap or repeat",
                         excerpt(token.as_string()), id, tokens_.size());
      }
      is_taken[id] = true;
      tokens_[id] = token.as_string();
    }
  }
  ids_.reserve(tokens_.size());
  for (size_t id = 0; id < tokens_.size(); ++id) {
    ids_[tokens_[id]] = int32_t(id);
  }
}

std::optional<int32_t> SubwordModel::find(std::string_view token) const {
  const auto found = ids_.find(token);
  return found != ids_.end() ? std::optional(found->second) : std::nullopt;
}

int32_t SubwordModel::unknown_id_for(std::string_view text) const {
  return unknown_id_ ? *unknown_id_
                     : throw InputError("the tokenizer has no token for '{}', and no unknown token", excerpt(text));
}

bool SubwordModel::append_bytes(std::string_view text, std::vector<int32_t>& ids) const {
  if (!falls_back_on_bytes_) {
    return false;
  }
  const size_t count = ids.size();
  for (const char byte : text) {
    const std::optional<int32_t> id = find(fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte)));
    if (!id) {
      ids.resize(count);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

std::unique_ptr<SubwordModel> make_subword_model(const Part& part) {
  const std::string type = model_type(part);
  if (type == "BPE") {
    return make_bpe_model(part);
  }
  if (type == "Unigram") {
    return make_unigram_model(part);
  }
  if (type == "WordPiece") {
    return std::make_unique<WordPieceModel>(part);
  }
  if (type == "WordLevel") {
    return std::make_unique<WordLevelModel>(part);
  }
  throw part["type"].unsupported();
}

}  // namespace rtrain::tokenizer
