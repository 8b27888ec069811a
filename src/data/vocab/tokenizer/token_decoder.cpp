#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/text.h"
#include "data/vocab/tokenizer/stages.h"
#include "data/vocab/tokenizer/unicode.h"

namespace rtrain::tokenizer {
namespace {

using Tokens = std::vector<std::string>;

// `rewrite` also learns whether the token is the first and whether it is the last.
template <typename Rewrite>
TokenDecoder for_each_token(Rewrite rewrite) {
  return [rewrite = std::move(rewrite)](Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      tokens[i] = rewrite(std::string_view(tokens[i]), i == 0, i + 1 == tokens.size());
    }
  };
}

void join_tokens(Tokens& tokens, std::string_view separator) {
  tokens = {fmt::format("{}", fmt::join(tokens, separator))};
}

// Of a token such as <0x0A>.
std::optional<char> byte_named_by(std::string_view token) {
  unsigned char byte = 0;
  if (token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
      std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) {
    return char(byte);
  }
  return std::nullopt;
}

void gather_byte_tokens(Tokens& tokens) {
  Tokens result;
  std::string bytes;
  const auto end_run = [&] {
    if (find_invalid_utf8(bytes) != std::string::npos) {
      result.insert(result.end(), bytes.size(), "\ufffd");
    } else if (!bytes.empty()) {
      result.push_back(bytes);
    }
    bytes.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = byte_named_by(token)) {
      bytes += *byte;
    } else {
      end_run();
      result.push_back(std::move(token));
    }
  }
  end_run();
  tokens = std::move(result);
}

TokenDecoder word_piece_decoder(const Part& part) {
  const std::string prefix = part["prefix"].text("##");
  const bool cleans = part["cleanup"].flag(true);
  const Pattern clings_to_the_left = Pattern::regex(R"(^ (?:[.?!,]|n't|'m|'s|'ve|'re))");
  return for_each_token([=](std::string_view token, bool is_first, bool) {
    if (is_first || token.starts_with(prefix)) {
      return std::string(token.substr(is_first ? 0 : prefix.size()));
    }
    const std::string spaced = fmt::format(" {}", token);
    return cleans && !clings_to_the_left.matches(spaced).empty() ? std::string(token) : spaced;
  });
}

TokenDecoder stripping_decoder(const Part& part) {
  const std::string content = part["content"].text();
  if (content.empty()) {
    throw part["content"].error("is empty");
  }
  return for_each_token(
      [content, start = part["start"].number(), stop = part["stop"].number()](std::string_view token, bool, bool) {
        for (int64_t i = 0; i < start && token.starts_with(content); ++i) {
          token.remove_prefix(content.size());
        }
        for (int64_t i = 0; i < stop && token.ends_with(content); ++i) {
          token.remove_suffix(content.size());
        }
        return std::string(token);
      });
}

}  // namespace

TokenDecoder make_token_decoder(const Part& part) {
  if (!part) {
    return [](Tokens& tokens) { join_tokens(tokens, " "); };
  }
  const std::string type = part["type"].text();
  if (type == "Sequence") {
    std::vector<TokenDecoder> steps;
    std::ranges::transform(part["decoders"].items(), std::back_inserter(steps), make_token_decoder);
    return [steps](Tokens& tokens) {
      for (const TokenDecoder& step : steps) {
        step(tokens);
      }
    };
  }
  if (type == "ByteLevel") {
    return [](Tokens& tokens) {
      std::ranges::transform(tokens, tokens.begin(), unspell_bytes);
      join_tokens(tokens, "");
      // A model may stop in the middle of a character.
      tokens[0] = replace_invalid_utf8(tokens[0]);
    };
  }
  if (type == "Metaspace") {
    const SpaceMark space(part);
    return for_each_token([mark = Pattern::literal(space.mark), prepends = space.prepend != SpaceMark::Prepend::never](
                              std::string_view token, bool is_first, bool) {
      return mark.replace(token, is_first && prepends ? "" : " ");
    });
  }
  if (type == "Replace") {
    return for_each_token([pattern = part["pattern"].pattern(), content = part["content"].text()](
                              std::string_view token, bool, bool) { return pattern.replace(token, content); });
  }
  if (type == "BPEDecoder") {
    return for_each_token(
        [suffix = Pattern::literal(part["suffix"].text())](std::string_view token, bool, bool is_last) {
          return suffix.replace(token, is_last ? "" : " ");
        });
  }
  if (type == "WordPiece") {
    return word_piece_decoder(part);
  }
  if (type == "Strip") {
    return stripping_decoder(part);
  }
  if (type == "ByteFallback") {
    return gather_byte_tokens;
  }
  if (type == "Fuse") {
    return [](Tokens& tokens) { join_tokens(tokens, ""); };
  }
  throw part["type"].unsupported();
}

}  // namespace rtrain::tokenizer
