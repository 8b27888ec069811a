#include "data/vocabulary.h"

#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <map>
#include <set>

#include "config/config.h"
#include "formats/support.h"

namespace rtrain {
namespace {

using Ids = std::vector<int32_t>;

VocabularyPtr vocabulary(const std::string& yaml, const Path& folder = test::made("")) {
  const Config config = Config::parse("vocab: " + yaml, folder / "config.yaml");
  VocabularyPtr result = make_vocabulary(config.root().child("vocab"));
  config.root().reject_unread();
  return result;
}

VocabularyPtr from_file(std::string_view content) {
  const test::ScratchFolder folder;
  folder.write("vocab", content);
  return vocabulary("{vocab_file: vocab}", folder.path());
}

VocabularyPtr byte_pairs(std::string_view codes, const std::string& options) {
  const test::ScratchFolder folder;
  folder.write("codes", codes);
  return vocabulary("{bpe_file: codes, " + options + "}", folder.path());
}

VocabularyPtr pieces(const std::string& model, const std::string& options = "") {
  return vocabulary(fmt::format("{{class: SentencePieces, model_file: {}, {}}}", model, options));
}

std::string labels_of(const Vocabulary& vocab, std::string_view text, Rng* rng = nullptr) {
  std::string labels;
  for (const int32_t id : vocab.encode(text, rng)) {
    labels += (labels.empty() ? "" : " ") + vocab.label(id);
  }
  return labels;
}

std::map<std::string, double> frequencies(const Vocabulary& vocab, std::string_view text) {
  constexpr int kDraws = 4000;
  std::map<std::string, double> shares;
  Rng rng(1);
  for (int i = 0; i < kDraws; ++i) {
    shares[labels_of(vocab, text, &rng)] += 1.0 / kDraws;
  }
  return shares;
}

TEST_CASE("words are split at any white space and get the postfix") {
  const auto vocab = vocabulary("{labels: ['</s>', UNK, a, Bär], seq_postfix: [0], eos_label: '</s>', bos_label: 0}");
  const Ids ids = vocab->encode(" a\u00a0Bär\tzebra ", nullptr);
  CHECK(ids == Ids{2, 3, 1, 0});
  CHECK(vocab->decode(vocab->without_affixes(ids)) == "a Bär UNK");
  CHECK(vocab->decode(Ids{2, 4, -1}) == "a <4> <-1>");
  CHECK(vocab->eos_id() == 0);
  CHECK(vocab->bos_id() == 0);
}

TEST_CASE("an unknown word is an error where there is no label for it") {
  const auto vocab = vocabulary(GENERATE("{labels: [a]}", "{labels: [a, UNK], unknown_label: null}"));
  CHECK_FALSE(vocab->unknown_id());
  CHECK_REFUSED(vocab->encode("a zebra", nullptr), "'zebra' is not in the vocabulary");
}

TEST_CASE("options that do not fit the labels are refused") {
  CHECK_REFUSED(vocabulary("{labels: [a, <unk>], unknown_label: <unc>}"), "did you mean '<unk>'");
  CHECK_REFUSED(vocabulary("{labels: [a], pad_label: 1}"), "vocab.pad_label: the id 1 is not");
  CHECK_REFUSED(vocabulary("{labels: [a], seq_postfix: [1]}"), "the id 1 is not");
  CHECK_REFUSED(vocabulary("{labels: [a], num_labels: 2}"), "has 1 labels, not 2");
  CHECK_REFUSED(vocabulary("{labels: [a, a]}"), "'a' stands twice");
  CHECK_REFUSED(vocabulary("{labels: [a], vocab_file: x}"), "not both");
  CHECK_REFUSED(vocabulary("{labels: [a], dropout: 0.1}"), "dropout");
}

TEST_CASE("a vocabulary file gives the same ids however it was saved") {
  const auto vocab =
      from_file(GENERATE("a\nb", "\ufeffa\r\nb\r\n\r\n", "{'b': 1, 'a': 0}", "\n# mine\n{'a': 0, 'b': 1}"));
  CHECK(vocab->size() == 2);
  CHECK(vocab->encode("b a", nullptr) == Ids{1, 0});
}

TEST_CASE("a list of characters is not taken for a dict") {
  const auto vocab = from_file(GENERATE(" \n#\n{\n}\n", " \n#\n{\na\n"));
  CHECK(vocab->size() == 4);
  CHECK(vocab->label(0) == " ");
}

TEST_CASE("labels that share an id are written as the last in code point order") {
  const auto vocab = from_file("{'z': 0, 'ä': 0, 'a': 0}");
  CHECK(vocab->size() == 1);
  CHECK(labels_of(*vocab, "a z") == "ä ä");
}

TEST_CASE("a vocabulary file without clear ids is refused") {
  CHECK_REFUSED(from_file("{'a': 0, 'b': 2}"), "no label has the id 1");
  CHECK_REFUSED(from_file("{'a': 0, 'b': 9000000000000}"), "no label has the id 1");
  CHECK_REFUSED(from_file("{0: 'a'}"), "found 0: 'a'");
  CHECK_REFUSED(from_file("a\nb\na\n"), "vocab:3: the label 'a' already stands in line 1");
  CHECK_REFUSED(from_file("\n"), "no labels");
}

TEST_CASE("a vocabulary file is read again once it has changed") {
  const test::ScratchFolder folder;
  folder.write("vocab", "a\n");
  const auto before = vocabulary("{vocab_file: vocab}", folder.path());
  folder.write("vocab", "a\nb\n");
  CHECK(vocabulary("{vocab_file: vocab}", folder.path())->size() == 2);
  CHECK(before->size() == 1);
}

TEST_CASE("characters and bytes are joined by nothing") {
  const auto characters = vocabulary("{class: CharacterTargets, labels: ['@', ' ', ä]}");
  CHECK(characters->encode("ä x", nullptr) == Ids{2, 1, 0});
  CHECK(characters->decode(Ids{2, 1, 0}) == "ä @");

  const auto bytes = vocabulary("{class: Utf8ByteTargets, seq_postfix: [0]}");
  CHECK(bytes->encode("aä", nullptr) == Ids{97, 0xc3, 0xa4, 0});
  CHECK(bytes->decode(Ids{0xc3, 0xa4, 256, 0xc3}) == "ä<256>\ufffd");
}

TEST_CASE("merges apply by rank and without overlap, and are undone for missing labels") {
  const std::string codes = "#version: 0.2\r\nb c</w>\r\na b\r\na a\r\n\r\nab ab\r\n";
  const auto vocab = byte_pairs(codes, "labels: [UNK, a, a@@, aa@@, ab@@, bc]");
  CHECK(labels_of(*vocab, "abc aaaa") == "a@@ bc aa@@ a@@ a");
  CHECK(labels_of(*vocab, "ababa xa") == "ab@@ ab@@ a UNK a");
  CHECK(vocab->decode(vocab->encode("abc aaaa", nullptr)) == "abc aaaa");
  CHECK(vocab->decode(std::vector{1, 4}) == "a ab");
  CHECK(labels_of(*byte_pairs("a b\nab </w>\n", "labels: [a, ab, ab@@]"), "abab aba") == "ab@@ ab ab@@ a");
  CHECK_REFUSED(byte_pairs("a b\na b 17\n", "labels: [a]"), "codes:2: expected a merge");
}

TEST_CASE("placeholders are looked up whole") {
  const auto vocab = byte_pairs("", "labels: [$n, '{', '}', ab, a@@, b]");
  CHECK(labels_of(*vocab, "$n { ab $n ab } ab $n ab { ab") == "$n { ab $n ab } a@@ b $n a@@ b { a@@ b");
}

TEST_CASE("BPE dropout skips merges at its rate, and only with a random stream") {
  const auto vocab = byte_pairs("#version: 0.2\na b\nab c</w>\n", "labels: [a@@, b@@, c, ab@@, abc], dropout: 0.25");
  CHECK(labels_of(*vocab, "abc") == "abc");
  auto shares = frequencies(*vocab, "abc");
  CHECK(std::abs(shares["a@@ b@@ c"] - 0.25) < 0.03);
  CHECK(std::abs(shares["ab@@ c"] - 0.75 * 0.25) < 0.03);
}

TEST_CASE("SentencePiece text survives the way there and back") {
  const auto vocab = pieces(GENERATE("unigram.model", "bpe.model"), "add_bos: true, add_eos: true");
  const Ids ids = vocab->encode("the Bär 😀", nullptr);
  CHECK(ids.front() == vocab->bos_id());
  CHECK(ids.back() == vocab->eos_id());
  CHECK(vocab->without_affixes(ids).size() == ids.size() - 2);
  CHECK(vocab->decode(ids) == "the Bär 😀");
  CHECK(vocab->decode(Ids{5000}) == "<5000>");
  CHECK_REFUSED(pieces("kinds.pt"), "kinds.pt: expected a SentencePiece model, but it is a PyTorch checkpoint");
}

TEST_CASE("SentencePiece sampling without randomness gives what the library's encoder gives") {
  const auto [model, alpha] = GENERATE(table<std::string, int>({
      {"unigram.model", 100'000},
      {"bpe.model", 0},
      {"../../reference/data/vocab-sentencepiece-unigram/spm.model", 100'000},
      {"../../reference/data/vocab-sentencepiece-bpe/spm.model", 0},
  }));
  const auto vocab = pieces(model, fmt::format("enable_sampling: true, alpha: {}", alpha));
  const char* text = GENERATE("", " ", "the  slower cat<sep>sat there", "Bären 😀😀 and ﬁsh <s>");
  Rng rng(1);
  CHECK(labels_of(*vocab, text, &rng) == labels_of(*vocab, text));
}

TEST_CASE("SentencePiece samples vary, keep the text and depend only on their stream") {
  const auto vocab = pieces(GENERATE("unigram.model", "bpe.model"), "enable_sampling: true, alpha: 0.2");
  const std::string text = "the slower cat<sep>sat there 😀";
  std::set<Ids> seen;
  for (uint64_t key = 0; key < 30; ++key) {
    Rng first(key);
    Rng second(key);
    const Ids ids = vocab->encode(text, &first);
    CHECK(vocab->encode(text, &second) == ids);
    CHECK(vocab->decode(ids) == text);
    seen.insert(ids);
  }
  CHECK(seen.size() > 2);
}

TEST_CASE("sampling from the lattice agrees with sampling from the library's complete n-best list") {
  auto lattice = frequencies(*pieces("unigram.model", "enable_sampling: true"), "slower");
  const auto listed = frequencies(*pieces("unigram.model", "enable_sampling: true, nbest_size: 100"), "slower");
  REQUIRE(listed.size() > 2);
  for (const auto& [labels, share] : listed) {
    CHECK(std::abs(lattice[labels] - share) < 0.04);
  }
  CHECK(frequencies(*pieces("unigram.model", "enable_sampling: true, nbest_size: 2"), "slower").size() == 2);
  CHECK_REFUSED(pieces("unigram.model", "enable_sampling: true, nbest_size: 1"), "nbest_size");
}

}  // namespace
}  // namespace rtrain
