#include "data/vocab/tokenizer/added_tokens.h"

#include <fmt/format.h>

#include <algorithm>

#include "data/vocab/tokenizer/pattern.h"
#include "data/vocab/tokenizer/unicode.h"

namespace rtrain::tokenizer {
namespace {

bool is_inside_a_word(std::string_view text, size_t start, size_t end) {
  static const Pattern word_character = Pattern::regex(fmt::format("[{}]", kWordCharacters));
  const auto is_word_character = [&](size_t offset) {
    return !word_character.matches(text.substr(offset, code_point_size(text, offset))).empty();
  };
  return (start > 0 && is_word_character(previous_code_point(text, start))) ||
         (end < text.size() && is_word_character(end));
}

}  // namespace

void AddedTokens::add(Token token) {
  std::vector<Token>& alike = tokens_[static_cast<unsigned char>(token.text[0])];
  const auto place =
      std::ranges::partition_point(alike, [&](const Token& other) { return other.text.size() >= token.text.size(); });
  alike.insert(place, std::move(token));
}

const AddedTokens::Token* AddedTokens::longest_at_start_of(std::string_view text) const {
  const std::vector<Token>& alike = tokens_[static_cast<unsigned char>(text[0])];
  const auto found = std::ranges::find_if(alike, [&](const Token& token) { return text.starts_with(token.text); });
  return found != alike.end() ? &*found : nullptr;
}

void AddedTokens::encode(std::string_view text, std::vector<int32_t>& ids,
                         const std::function<void(std::string_view)>& encode_other) const {
  size_t done = 0;
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    const Token* token = longest_at_start_of(text.substr(start));
    end = start + (token != nullptr ? token->text.size() : 1);
    if (token == nullptr || (token->only_as_whole_word && is_inside_a_word(text, start, end))) {
      continue;
    }
    std::string_view before = text.substr(done, start - std::min(done, start));
    before = token->takes_space_before ? without_trailing_space(before) : before;
    if (!before.empty()) {
      encode_other(before);
    }
    ids.push_back(token->id);
    done = token->takes_space_after ? text.size() - without_leading_space(text.substr(end)).size() : end;
  }
  if (done < text.size()) {
    encode_other(text.substr(done));
  }
}

}  // namespace rtrain::tokenizer
