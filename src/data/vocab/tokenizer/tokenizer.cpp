#include "data/vocab/tokenizer/tokenizer.h"

#include <fmt/ranges.h>

#include "base/json.h"
#include "base/text.h"
#include "data/vocab/tokenizer/unicode.h"
#include "formats/text_file.h"

namespace rtrain::tokenizer {

Tokenizer::Tokenizer(const Path& file) {
  const std::string text = read_text(file);
  try {
    const Value root = parse_json(text);
    read(Part(root));
  } catch (const InputError& error) {
    throw InputError("{}: {}", file, error.what());
  }
}

void Tokenizer::read(const Part& root) {
  if (!root["model"].value().is_dict()) {
    throw InputError("there is no `model` in it; give the file that is called tokenizer.json");
  }
  normalize_ = make_normalizer(root["normalizer"]);
  pre_tokenize_ = make_pre_tokenizer(root["pre_tokenizer"]);
  model_ = make_subword_model(root["model"]);
  is_special_.resize(size());
  if (const Part added = root["added_tokens"]) {
    for (const Part& token : added.items()) {
      read_added_token(token);
    }
  }
  affixes_ = read_affixes(root["post_processor"], size());
  decode_ = make_token_decoder(root["decoder"]);
}

void Tokenizer::read_added_token(const Part& part) {
  const std::string text = part["content"].text();
  const int32_t id = find(text).value_or(size());
  if (part["id"].number() != id) {
    throw part["id"].error(fmt::format("'{}' is given the id {}, but by its place in the file it has {}", excerpt(text),
                                       part["id"].number(), id));
  }
  if (id == size()) {
    further_tokens_.push_back(text);
    further_ids_[text] = id;
    is_special_.push_back(false);
  }
  is_special_[id] = part["special"].flag(false);
  const bool is_normalized = part["normalized"].flag(!is_special_[id]);
  if (std::string sought = is_normalized ? normalize_(text) : text; !sought.empty()) {
    added_texts_[id] = sought;
    (is_normalized ? added_as_normalized_ : added_as_written_)
        .add({std::move(sought), id, part["single_word"].flag(false), part["lstrip"].flag(false),
              part["rstrip"].flag(false)});
  }
}

const std::string& Tokenizer::token(int64_t id) const {
  const int64_t count = std::ssize(model_->tokens());
  return id < count ? model_->tokens()[id] : further_tokens_[id - count];
}

std::optional<int32_t> Tokenizer::find(std::string_view token) const {
  const auto found = further_ids_.find(token);
  return found != further_ids_.end() ? found->second : model_->find(token);
}

// A word starts the text only if the normalizer has dropped nothing before it. The first few characters show that.
bool Tokenizer::keeps_first_character(std::string_view text) const {
  constexpr size_t kBytesOfContext = 16;
  const std::string_view start =
      text.size() > kBytesOfContext ? text.substr(0, previous_code_point(text, kBytesOfContext)) : text;
  return normalize_(start) != normalize_(start.substr(code_point_size(start, 0)));
}

void Tokenizer::append_ids(std::string_view text, std::vector<int32_t>& ids) const {
  if (const size_t offset = find_invalid_utf8(text); offset != std::string_view::npos) {
    throw InputError("byte {} of the text '{}' is not UTF-8", offset + 1, excerpt(replace_invalid_utf8(text)));
  }
  added_as_written_.encode(text, ids, [&](std::string_view stretch) {
    const std::string normalized = normalize_(stretch);
    const bool starts_the_text = stretch.data() == text.data() && keeps_first_character(stretch);
    added_as_normalized_.encode(normalized, ids, [&](std::string_view rest) {
      std::vector<Word> words;
      pre_tokenize_({std::string(rest), starts_the_text && rest.data() == normalized.data()}, words);
      for (const Word& word : words) {
        model_->append_ids(word.text, ids);
      }
    });
  });
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::vector<std::string> tokens;
  for (const int32_t id : ids) {
    if (id < 0 || id >= size()) {
      tokens.push_back(fmt::format("<{}>", id));
    } else if (!is_special_[id]) {
      tokens.push_back(added_texts_.contains(id) ? added_texts_.at(id) : token(id));
    }
  }
  decode_(tokens);
  return fmt::format("{}", fmt::join(tokens, ""));
}

}  // namespace rtrain::tokenizer
