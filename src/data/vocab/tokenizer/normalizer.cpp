#include <map>

#include "base/letters.h"
#include "data/vocab/tokenizer/stages.h"
#include "data/vocab/tokenizer/unicode.h"

namespace rtrain::tokenizer {
namespace {

Normalizer one_after_another(std::vector<Normalizer> steps) {
  return [steps = std::move(steps)](std::string_view text) {
    std::string result(text);
    for (const Normalizer& step : steps) {
      result = step(result);
    }
    return result;
  };
}

Normalizer replacing(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](std::string_view text) {
    return pattern.replace(text, replacement);
  };
}

Normalizer in_form(NormalForm form) {
  return [form](std::string_view text) { return to_normal_form(text, form); };
}

Normalizer bert_normalizer(const Part& part) {
  std::vector<Normalizer> steps;
  if (part["clean_text"].flag(true)) {
    steps.push_back(replacing(Pattern::regex(R"((?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\x{fffd}])"), ""));
    steps.push_back(replacing(Pattern::regex(R"(\s)"), " "));
  }
  if (part["handle_chinese_chars"].flag(true)) {
    const Pattern ideograph =
        Pattern::regex(R"([\x{3400}-\x{4dbf}\x{4e00}-\x{9fff}\x{f900}-\x{faff}\x{20000}-\x{2a6df})"
                       R"(\x{2a700}-\x{2b81f}\x{2b920}-\x{2ceaf}\x{2f800}-\x{2fa1f}])");
    steps.emplace_back([ideograph](std::string_view text) {
      return ideograph.replace(text, [](std::string_view match) { return fmt::format(" {} ", match); });
    });
  }
  const bool lowers = part["lowercase"].flag(true);
  if (part["strip_accents"].flag(lowers)) {
    steps.push_back(in_form(NormalForm::nfd));
    steps.push_back(replacing(Pattern::regex(R"(\p{Mn})"), ""));
  }
  if (lowers) {
    steps.emplace_back(to_lower_case);
  }
  return one_after_another(std::move(steps));
}

// SentencePiece's cleaning for translation: control characters go, and invisible ones become spaces.
Normalizer nmt_normalizer() {
  return one_after_another(
      {replacing(Pattern::regex(R"([\x01-\x08\x0b\x0e-\x1f\x7f\x8f\x9f])"), ""),
       replacing(Pattern::regex(R"([\t\n\f\r\x{1680}\x{200b}-\x{200f}\x{2028}\x{2029}\x{2581}\x{feff}\x{fffd}])"),
                 " ")});
}

}  // namespace

Normalizer make_normalizer(const Part& part) {
  static const std::map<std::string, NormalForm> forms = {
      {"NFC", NormalForm::nfc}, {"NFD", NormalForm::nfd}, {"NFKC", NormalForm::nfkc}, {"NFKD", NormalForm::nfkd}};
  if (!part) {
    return one_after_another({});
  }
  const std::string type = part["type"].text();
  if (type == "Sequence") {
    std::vector<Normalizer> steps;
    for (const Part& step : part["normalizers"].items()) {
      steps.push_back(make_normalizer(step));
    }
    return one_after_another(std::move(steps));
  }
  if (forms.contains(type)) {
    return in_form(forms.at(type));
  }
  if (type == "Lowercase") {
    return to_lower_case;
  }
  if (type == "Strip") {
    return [left = part["strip_left"].flag(true), right = part["strip_right"].flag(true)](std::string_view text) {
      text = left ? without_leading_space(text) : text;
      return std::string(right ? without_trailing_space(text) : text);
    };
  }
  if (type == "StripAccents") {
    return replacing(Pattern::regex(R"(\p{M})"), "");
  }
  if (type == "Replace") {
    return replacing(part["pattern"].pattern(), part["content"].text());
  }
  if (type == "Prepend") {
    return [prefix = part["prepend"].text()](std::string_view text) {
      return text.empty() ? "" : prefix + std::string(text);
    };
  }
  if (type == "BertNormalizer") {
    return bert_normalizer(part);
  }
  if (type == "Nmt") {
    return nmt_normalizer();
  }
  if (type == "Precompiled") {
    return make_character_map(part["precompiled_charsmap"]);
  }
  if (type == "ByteLevel") {
    return spell_bytes;
  }
  throw part["type"].unsupported();
}

}  // namespace rtrain::tokenizer
