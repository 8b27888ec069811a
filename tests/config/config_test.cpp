#include "config/config.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstdlib>

#include "base/json.h"
#include "support/scratch_folder.h"

namespace rtrain {
namespace {

using Catch::Matchers::ContainsSubstring;
using Strings = std::vector<std::string>;

std::string json(std::string_view text, const Strings& assignments = {}) {
  return to_json(Config::parse(text, "config.yaml", assignments).resolved());
}

std::string refusal(std::string_view text, const Strings& assignments = {}) {
  try {
    return "accepted as " + json(text, assignments);
  } catch (const InputError& error) {
    return error.what();
  }
}

std::string repeated(std::string_view text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) {
    result += text;
  }
  return result;
}

TEST_CASE("yes and on are no booleans, and numbers may have exponents and underscores") {
  CHECK(json("a: [true, false, True, no, on, 'true', ~, 1e-3, 400_000, -7, +.5, '3', 1__0, 007, 0x10, !!str 4]") ==
        R"({"a":[true,false,true,"no","on","true",null,0.001,400000,-7,0.5,"3","1__0","007","0x10","4"]})");
}

TEST_CASE("every escape of YAML gives its character, and only in double quotes") {
  const Config config = Config::parse(R"(a: ["\_\N\L\P\xe4\u00e4\e\/\ud83d\ude00", '\_\ud83d\ude00', True])");
  CHECK(config.root().strings("a") ==
        std::vector<std::string>{"\u00a0\xc2\x85\u2028\u2029ää\x1b/😀", R"(\_\ud83d\ude00)", "True"});
}

TEST_CASE("a file as editors save it gives the clean file's result") {
  const std::string_view text = GENERATE("a: x\nb: |\n  y\n  z\nc: 1\n",
                                         "\xef\xbb\xbf"
                                         "a: x\r\n\r\nb: |\r\n  y\r\n  z\r\nc: 1",
                                         "---\ra: x\rb: |\r  y\r  z\rc: 1\r...\r");
  CHECK(json(text) == R"({"a":"x","b":"y\nz\n","c":1})");
}

TEST_CASE("an empty config is an empty mapping") { CHECK(json("# nothing\n") == "{}"); }

TEST_CASE("text that is not a config is refused with its line") {
  CHECK_THAT(refusal("a: 1\r\nb: caf\xe9\r\n"), ContainsSubstring("config.yaml:2: byte 0xe9 is not UTF-8"));
  CHECK_THAT(refusal("a:\n  b:\u00a01\n  c: 2"), ContainsSubstring("no-break space"));
  CHECK_THAT(refusal("- a"), ContainsSubstring("config.yaml:1: a config is a mapping"));
  CHECK_THAT(refusal("a: 1\n---\nb: 2"), ContainsSubstring("config.yaml:3: a second YAML document"));
  CHECK_THAT(refusal("a:\n  b: 1\n  b: 2"),
             ContainsSubstring("config.yaml:3: a.b: repeated key; it is already set on line 2"));
  CHECK_THAT(refusal("a: !!python/object x"), ContainsSubstring("config.yaml:1: a: unknown YAML tag"));
  CHECK_THAT(refusal("a: [!delete ]"), ContainsSubstring("a list is replaced whole"));
  CHECK_THAT(refusal("a:\n\tb: 1"), ContainsSubstring("config.yaml:2") && ContainsSubstring("tabs"));
  CHECK_THAT(refusal("a: 'x\nb: 1\n"), ContainsSubstring("a quote is never closed"));
  CHECK_THAT(refusal(","), ContainsSubstring("not YAML"));
  CHECK_THAT(refusal("vars: 3"), ContainsSubstring("vars: expected a mapping"));
}

TEST_CASE("missing quotes get a hint") {
  const std::string_view text = GENERATE("a: {b: ${c}}", "a: [${c}/d]", "a: x > 1 ? 2 : 3", "a: {b: x ? 2 : 3}");
  CHECK_THAT(refusal(text), ContainsSubstring("config.yaml:1") && ContainsSubstring("needs quotes"));
}

TEST_CASE("merge keys give way to written keys and to earlier mappings") {
  CHECK(json("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}\nd: {'<<': 1}") ==
        R"({"a":{"x":1,"y":1},"b":{"y":2,"z":2},"c":{"x":3,"y":1,"z":2},"d":{"<<":1}})");
}

TEST_CASE("configs that expand without bound are refused") {
  std::string aliases = "a0: &a0 [1, 1]\n";
  std::string strings = "vars:\n  a0: xx\n";
  std::string lists = strings;
  for (int i = 1; i < 60; ++i) {
    aliases += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
    strings += fmt::format("  a{0}: ${{a{1}}}${{a{1}}}\n", i, i - 1);
    lists += fmt::format("  a{0}: ['${{a{1}}}', '${{a{1}}}']\n", i, i - 1);
  }
  CHECK_THAT(refusal(aliases), ContainsSubstring("more than 1000000 values"));
  CHECK_THAT(refusal(strings), ContainsSubstring("variables are filled in"));
  CHECK_THAT(refusal(lists), ContainsSubstring("variables are filled in"));
  CHECK_THAT(refusal("a: &a [*a]"), ContainsSubstring("alias stands inside"));
  CHECK_THAT(refusal("a: " + repeated("[", 200'000)), ContainsSubstring("nested more than 100 deep"));
  const std::string open = repeated("[", 60);
  const std::string close = repeated("]", 60);
  CHECK_THAT(refusal("a: &a " + open + close + "\nb: " + open + "*a" + close), ContainsSubstring("nested more than"));
}

TEST_CASE("variables that contain themselves are refused") {
  const std::string_view text =
      GENERATE("vars: {a: '${b}', b: '${a}'}", "vars: {a: ['x${a}']}", "vars: {a: '${a.b.c}'}");
  CHECK_THAT(refusal(text), ContainsSubstring("cycle"));
}

TEST_CASE("includes merge mappings and replace everything else") {
  const test::ScratchFolder folder;
  folder.write("base.yaml",
               "a: {x: 1, y: [1, 2], z: 1}\nsame: {class: p, x: 1}\nother: {class: p, x: 1}\ngone: 1\nlate: 1");
  folder.write("second.yaml", "late: !delete\na: {x: 2}");
  const Path top = folder.write("top.yaml",
                                "include: [base.yaml, second.yaml]\na: {y: [3], z: !delete }\nsame: {class: p, y: 2}\n"
                                "other: {class: q, y: !delete }\ngone: !delete\nnever: !delete\n");
  CHECK(to_json(Config::load(top).resolved()) ==
        R"({"a":{"x":2,"y":[3]},"same":{"class":"p","x":1,"y":2},"other":{"class":"q"}})");
}

TEST_CASE("a bad include names the line that asks for it") {
  const test::ScratchFolder folder;
  folder.write("b.yaml", "\ninclude: ./a.yaml");
  CHECK_THROWS_WITH(Config::load(folder.write("a.yaml", "include: b.yaml")),
                    ContainsSubstring("b.yaml:2: include: files include each other in a cycle"));
  CHECK_THROWS_WITH(Config::load(folder.write("c.yaml", "include: [none.yaml]")),
                    ContainsSubstring("c.yaml:1: include.0") && ContainsSubstring("No such file"));
  CHECK_THROWS_WITH(Config::load(folder.path()), ContainsSubstring("Is a directory"));
  for (int i = 0; i < 40; ++i) {
    folder.write(fmt::format("{}.yaml", i), fmt::format("include: {}.yaml", i + 1));
  }
  CHECK_THROWS_WITH(Config::load(folder.path() / "0.yaml"), ContainsSubstring("nested 32 deep"));
}

TEST_CASE("a relative path starts at the file that holds it") {
  const test::ScratchFolder folder;
  std::filesystem::create_directory(folder.path() / "sub");
  folder.write("sub/base.yaml", "a: a.txt\nb: ${data}/b.txt\nc: ${language}.txt\nd: ${given}/d.txt\nvars: {given: x}");
  const Path top = folder.write("top.yaml", "include: sub/base.yaml\nvars: {data: corpus, language: de}\nf: /f.txt");
  const Options root = Config::load(top, {"vars.given=here", "e=[e.txt]"}).root();
  CHECK(root.path("a") == folder.path() / "sub/a.txt");
  CHECK(root.path("b") == folder.path() / "corpus/b.txt");
  CHECK(root.path("c") == folder.path() / "sub/de.txt");
  CHECK(root.path("d") == std::filesystem::current_path() / "here/d.txt");
  CHECK(root.paths("e") == std::vector{std::filesystem::current_path() / "e.txt"});
  CHECK(root.paths("f") == std::vector<Path>{"/f.txt"});
}

TEST_CASE("assignments apply last and by the rules of includes") {
  CHECK(json("a: {x: 1, y: 2}", {"a.x=[1, 2]", "a={z: a=b}", "a.y=!delete", "b.c.d=", "no.where=!delete"}) ==
        R"({"a":{"x":[1,2],"z":"a=b"},"b":{"c":{"d":null}}})");
  CHECK(json("o: {class: adam, eps: 1}", {"o.class=sgd"}) == R"({"o":{"class":"sgd"}})");
  CHECK(json("o: adam", {"o.eps=1"}) == R"({"o":{"class":"adam","eps":1}})");
  CHECK(json("a: [1, {x: 2}, 3]", {"a.0=!delete", "a.0.x=4", "a.1=5"}) == R"({"a":[{"x":4},5]})");
  CHECK(json("vars: {m: {x: 1}}\na: ${m}", {"a.y=2"}) == R"({"vars":{"m":{"x":1}},"a":{"x":1,"y":2}})");
}

TEST_CASE("the longest existing name wins where names hold dots") {
  CHECK(json("n: {lm: {out: {x: 1}}, lm.out: {x: 1}}", {"n.lm.out.x=2", "n.lm.y=3"}) ==
        R"({"n":{"lm":{"out":{"x":1},"y":3},"lm.out":{"x":2}}})");
}

TEST_CASE("a malformed assignment is refused") {
  CHECK_THAT(refusal("", {GENERATE("a", "=1", "a..b=1", "a.=1")}), ContainsSubstring("expected dotted.key=VALUE"));
  CHECK_THAT(refusal("a: [1]", {"a.1=2"}), ContainsSubstring("--set: a.1: this is a list of 1 items"));
  CHECK_THAT(refusal("", {"a=[1"}), ContainsSubstring("--set a: not YAML"));
  CHECK_THAT(refusal("", {"include=x.yaml"}), ContainsSubstring("name them in the file"));
}

TEST_CASE("the resolved config reads back to the same effect without the environment") {
  setenv("RTRAIN_TEST_TEXT", "a${b}", 1);
  setenv("RTRAIN_TEST_FLAG", "true", 1);
  const std::string text = json(R"(
vars: {w: 4, epoch: 9}
text: "${env:RTRAIN_TEST_TEXT}/${w}/$${w}/\"\\ \t\u00e9\u2028"
flag: ${env:RTRAIN_TEST_FLAG}
numbers: [.inf, -.inf, .nan, 1e-7, 2 * w]
template: part${epoch}
3: 'true')");
  unsetenv("RTRAIN_TEST_TEXT");
  unsetenv("RTRAIN_TEST_FLAG");
  CHECK(json(text) == text);

  const Options root = Config::parse(text).root();
  CHECK(root.get<std::string>("text") == "a${b}/4/${w}/\"\\ \t\u00e9\u2028");
  CHECK(root.get<bool>("flag"));
  const auto numbers = root.get<std::vector<double>>("numbers");
  CHECK((std::isinf(numbers[0]) && numbers[1] == -numbers[0] && std::isnan(numbers[2])));
  CHECK((numbers[3] == 1e-7 && numbers[4] == 8));
  CHECK(root.at("template").filled_in({{"epoch", 2}}).as<std::string>() == "part2");
  CHECK_FALSE(root.at("3").is_bool());
}

TEST_CASE("changes between two configs are listed by dotted key") {
  const Value before = Config::parse("rate: 1e-3\no: {a: 1, b: [1]}\nsame: .nan\nn: 1000").resolved();
  const Value after = Config::parse("n: 1e3\nsame: .nan\nrate: 2e-3\no: {b: [1, 2], c: x}").resolved();
  CHECK(describe_changes(before, after) ==
        Strings{"rate: 0.001 -> 0.002", "o.a: 1 -> (not set)", "o.b: [1] -> [1,2]", R"(o.c: (not set) -> "x")"});
}

}  // namespace
}  // namespace rtrain
