#include "search/arpa.h"

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numbers>

#include "formats/output_file.h"
#include "ops/ngram_table.h"
#include "support/scratch_folder.h"

namespace rtrain {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

const std::string kModel = R"(A comment.

\data\
ngram 1=5
ngram  2 = 3
ngram 3=1

\1-grams:
-1.0	</s>
-99	<s>	-0.5
-0.6	a	-0.25
-0.7	b	-0.125
-2.0	<unk>

\2-grams:
-0.3	a b	-0.04
-0.2	<s> a	-0.08
-0.4	b </s>

\3-grams:
-0.1	<s> a b

\end\
)";

// To base 10, as in the file.
double score(const ArpaModel& model, const std::vector<std::string>& history, const std::string& word) {
  std::vector<int32_t> ids;
  ids.reserve(history.size());
  for (const std::string& text : history) {
    ids.push_back(model.find(text).value());
  }
  std::vector<kernels::NgramContext> contexts;
  model.append_contexts(ids, contexts);
  ops::NgramTable table(model.levels(), {model.find(word).value()});
  return table.scores(contexts, 1, at::kCPU).item<double>() / std::numbers::ln10;
}

std::string replaced(std::string text, const std::string& old, const std::string& with) {
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size()) {
    text.replace(at, old.size(), with);
  }
  return text;
}

TEST_CASE("an n-gram model backs off through every shorter context") {
  const test::ScratchFolder folder;
  const Path file = folder.path() / GENERATE("lm.arpa", "lm.arpa.gz");
  OutputFile output(file);
  output.write(GENERATE(kModel, "\xEF\xBB\xBF" + replaced(kModel.substr(kModel.find('\\')), "\n", "\r\n")));
  output.commit();
  const ArpaModel model(file);

  CHECK(model.order() == 3);
  CHECK(score(model, {"<s>", "a"}, "b") == Approx(-0.1));
  CHECK(score(model, {"<s>", "a"}, "a") == Approx(-0.08 - 0.25 - 0.6));
  CHECK(score(model, {"a", "b"}, "</s>") == Approx(-0.04 - 0.4));
  CHECK(score(model, {"b", "a"}, "b") == Approx(-0.3));
  CHECK(score(model, {"<s>", "<s>", "a", "b"}, "<unk>") == Approx(-0.04 - 0.125 - 2));
  CHECK(score(model, {"<s>"}, "b") == Approx(-0.5 - 0.7));
  CHECK(score(model, {"a", "<unk>"}, "a") == Approx(-0.6));
}

TEST_CASE("a faulty ARPA file is refused with its line") {
  const auto [old, with, message] = GENERATE(table<std::string, std::string, std::string>({
      {"\\data\\", "data", "lm.arpa: there is no line"},
      {"ngram 3=1", "ngram 4=1", "lm.arpa:6: expected 'ngram 3=COUNT'"},
      {"ngram 1=5", "ngram 1=999999999", "lm.arpa:15: the header announces 999999999 1-grams, but there are 5"},
      {"ngram 1=5", "ngram 1=99999999999", "lm.arpa:4: that is more than"},
      {"-0.6\t", "-0,6\t", "lm.arpa:11: expected a logarithm, found '-0,6'"},
      {"-0.6\t", "0.6\t", "lm.arpa:11: 0.6 is above 0"},
      {"-0.4\tb </s>", "-0.4\tb", "lm.arpa:18: expected a log-probability, 2 word(s)"},
      {"-0.4\tb </s>", "-0.4\tb c", "lm.arpa:18: the word 'c' is not among"},
      {"-0.4\tb </s>", "-0.4\ta b", "hold 'a b' twice"},
      {"<s> a b", "b a b", "lm.arpa:21: the first 2 words"},
      {"\\end\\", "", "expected '\\end\\', found the end of the file"},
  }));
  const test::ScratchFolder folder;
  CHECK_THROWS_WITH(ArpaModel(folder.write("lm.arpa", replaced(kModel, old, with))), ContainsSubstring(message));
}

}  // namespace
}  // namespace rtrain
