#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/json.h"
#include "config/config.h"
#include "data/vocabulary.h"
#include "formats/text_file.h"
#include "support/scratch_folder.h"

namespace rtrain {
namespace {

VocabularyPtr tokenizer_from(std::string_view json, std::string_view options = "") {
  const test::ScratchFolder folder;
  folder.write("tokenizer.json", json);
  const Config config =
      Config::parse(fmt::format("vocab: {{class: HuggingFaceTokenizer, file: tokenizer.json, {}}}", options),
                    folder.path() / "config.yaml");
  VocabularyPtr result = make_vocabulary(config.root().child("vocab"));
  config.root().reject_unread();
  return result;
}

// With `more` before the model.
std::string tokenizer_of_letters(std::string_view more = "", std::string_view merges = R"(["a b"])") {
  return fmt::format(R"({{{} "model": {{"vocab": {{"a": 0, "b": 1, "ab": 2, "<s>": 3, "</s>": 4}}, "merges": {}}}}})",
                     more, merges);
}

// Decoders differ in how many U+FFFD they write for one broken character.
std::string with_single_marks(std::string text) {
  for (size_t place = 0; (place = text.find("\ufffd\ufffd", place)) != std::string::npos;) {
    text.erase(place, 3);
  }
  return text;
}

TEST_CASE("a tokenizer.json gives the ids and texts of the tokenizers library") {
  const Value results = parse_json(read_text(test::fixture("data/tokenizers/results.json.gz")));
  const std::vector<std::string> texts = results.at("texts").as_strings();
  REQUIRE(!texts.empty());
  for (const Value& expected : results.at("cases").as_list()) {
    CAPTURE(expected.at("name").as_string());
    const VocabularyPtr vocab = tokenizer_from(to_json(expected.at("tokenizer")));
    for (size_t i = 0; i < texts.size(); ++i) {
      CAPTURE(to_json(texts[i]));
      const std::vector<int32_t> ids = vocab->encode(texts[i], nullptr);
      CHECK(std::vector<int64_t>(ids.begin(), ids.end()) == expected.at("ids").as_list()[i].as_ints());
      CHECK(with_single_marks(vocab->decode(ids)) ==
            with_single_marks(expected.at("decoded").as_list()[i].as_string()));
    }
  }
}

TEST_CASE("a tokenizer's special tokens are added unless the config says otherwise") {
  using Labels = std::vector<int32_t>;
  const std::string json =
      tokenizer_of_letters(R"("post_processor": {"type": "BertProcessing", "cls": ["<s>", 3], "sep": ["</s>", 4]},)");
  const VocabularyPtr adding = tokenizer_from("\xef\xbb\xbf" + json + "\r\n");
  CHECK(adding->encode("aba", nullptr) == Labels{3, 2, 0, 4});
  CHECK(adding->text_of(Labels{3, 2, 0, 4}) == "ab a");
  CHECK(adding->bos_id() == 3);
  CHECK(adding->eos_id() == 4);
  CHECK(adding->decode(Labels{1, 5}) == "b <5>");

  const VocabularyPtr bare = tokenizer_from(json, "add_special_tokens: false, bos_label: </s>, eos_label: 1");
  CHECK(bare->encode("aba", nullptr) == Labels{2, 0});
  CHECK(bare->bos_id() == 4);
  CHECK(bare->eos_id() == 1);
  CHECK_THROWS_WITH(tokenizer_from(json, "eos_label: end"), Catch::Matchers::ContainsSubstring("has no token 'end'"));
  CHECK(tokenizer_from(json, "num_labels: 8")->size() == 8);
  CHECK_THROWS_WITH(tokenizer_from(json, "num_labels: 4")->encode("a", nullptr),
                    Catch::Matchers::ContainsSubstring("'</s>' has the id 4"));
  CHECK_THROWS_WITH(bare->encode("a\xff", nullptr), Catch::Matchers::ContainsSubstring("is not UTF-8"));
}

TEST_CASE("a tokenizer merges a word of a million characters") {
  std::string word;
  for (int i = 0; i < 500'000; ++i) {
    word += "ab";
  }
  CHECK(tokenizer_from(tokenizer_of_letters())->encode(word, nullptr) == std::vector<int32_t>(500'000, 2));
}

TEST_CASE("what is wrong or not supported in a tokenizer.json is named") {
  const auto [json, message] = GENERATE(table<std::string, std::string>({
      {R"({"a": 0})", "there is no `model` in it"},
      {R"({"model": {"voc)", "not JSON at byte"},
      {R"({"model": {"vocab": {"a": 0, "b": 2}}})", "model.vocab: 'b' has the id 2"},
      {R"({"model": {"vocab": {}, "merges": [], "dropout": 0.1}})", "model.dropout: is not supported"},
      {tokenizer_of_letters("", R"(["b a"])"), "model.merges: entry 0 needs the token 'ba'"},
      {tokenizer_of_letters(R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "Rot13"}]},)"),
       "normalizer.normalizers[0].type: 'Rot13' is not supported"},
      {tokenizer_of_letters(R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "/////w=="},)"),
       "normalizer.precompiled_charsmap: the tokenizer's table of characters is damaged"},
      {tokenizer_of_letters(R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}},)"),
       "pre_tokenizer.pattern: the pattern '(' is not supported"},
      {tokenizer_of_letters(R"("added_tokens": [{"id": 9, "content": "c"}],)"),
       "added_tokens[0].id: 'c' is given the id 9"},
      {tokenizer_of_letters(R"("post_processor": {"type": "BertProcessing", "cls": ["<s>", 5], "sep": ["</s>", 4]},)"),
       "post_processor.cls[1]: no token has the id 5"},
  }));
  CHECK_THROWS_WITH(tokenizer_from(json), Catch::Matchers::ContainsSubstring("tokenizer.json: " + message));
}

}  // namespace
}  // namespace rtrain
