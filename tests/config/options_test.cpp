#include "config/options.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/json.h"
#include "config/config.h"

namespace rtrain {
namespace {

using Catch::Matchers::ContainsSubstring;
using Strings = std::vector<std::string>;

Options read(std::string_view text) { return Config::parse(text).root(); }

double compute(const std::string& expression) {
  const Config config = Config::parse(fmt::format(
      "vars: {{width: 12, ff: 4 * width, exp: -2, half: 1/2, out: dim(classes) + 1}}\nx: '{}'", expression));
  config.set_dims([](const std::string& key) { return key == "classes" ? std::optional<int64_t>(9) : std::nullopt; });
  return config.root().get<double>("x");
}

TEST_CASE("expressions have the documented operators and functions") {
  CHECK(compute("1 + 2 * 3 - 7 / 2") == 3.5);
  CHECK(compute("-2^2 + 2^3^2 + 2^-1") == 508.5);
  CHECK(compute("(1 < 2) + (2 <= 1) + (3 == 3) + (3 != 3) + (2 >= 2) + (1 > 2)") == 3);
  CHECK(compute("width > 20 ? 1 : width > 10 ? 2 : 3") == 2);
  CHECK(compute("min(3, 1, 2) + max (1_000, 1e-3)") == 1001);
  CHECK(compute("floor(-1.5) + ceil(1.2) + round(2.5) + round(2.6)") == 5);
  CHECK(compute("sqrt(16) + log(exp(2)) + cos(0)") == 7);
  CHECK(compute("ff + out + exp + dim(classes)") == 65);
  CHECK(compute("${exp}^2 + 1 / ${half} + ${ff}") == 54);
}

TEST_CASE("piecewise_linear is constant outside its points") {
  const Formula f = read("f: piecewise_linear(x, 1, 10, 3, 20, 3, 0, 5, 4)").at("f").formula({"x"});
  CHECK(f({{"x", 0}}) == 10);
  CHECK(f({{"x", 2}}) == 15);
  CHECK(f({{"x", 3}}) == 0);
  CHECK(f({{"x", 4.5}}) == 3);
  CHECK(f({{"x", 9}}) == 4);
}

TEST_CASE("a wrong expression says what is wrong") {
  CHECK_THROWS_WITH(compute("width = 3"),
                    ContainsSubstring("config.yaml:2: x: cannot compute") && ContainsSubstring("'='"));
  CHECK_THROWS_WITH(compute("1 && 1"), ContainsSubstring("not an operator"));
  CHECK_THROWS_WITH(compute("2 ** 3"), ContainsSubstring("'^'"));
  CHECK_THROWS_WITH(compute("sin(1)"), ContainsSubstring("unknown function 'sin'"));
  CHECK_THROWS_WITH(compute("_pi"), ContainsSubstring("'_pi' is not defined"));
  CHECK_THROWS_WITH(compute("2 * widht"), ContainsSubstring("did you mean 'width'?"));
  CHECK_THROWS_WITH(compute("0,5"), ContainsSubstring("comma"));
  CHECK_THROWS_WITH(compute("1 2"), ContainsSubstring("well-formed"));
  CHECK_THROWS_WITH(compute(""), ContainsSubstring("ends too early"));
  CHECK_THROWS_WITH(compute("1 / 0"), ContainsSubstring("the result is inf"));
  CHECK_THROWS_WITH(compute("sqrt(1, 2)"), ContainsSubstring("sqrt has the wrong number"));
  CHECK_THROWS_WITH(compute("piecewise_linear(1, 2, 3, 4)"), ContainsSubstring("pairs"));
  CHECK_THROWS_WITH(compute("piecewise_linear(1, 2, 3, 1, 4)"), ContainsSubstring("in order"));
  CHECK_THROWS_WITH(compute("dim(other)"), ContainsSubstring("no data key 'other'"));
  CHECK_THROWS_WITH(compute(std::string(100'000, '(')), ContainsSubstring("too long"));
  CHECK_THROWS_WITH(read("x: dim(a)").get<double>("x"), ContainsSubstring("before the datasets are open"));
  CHECK_THROWS_WITH(read("a: {x: min(1, 2)}").child("a").get<double>("x"), ContainsSubstring("needs quotes"));
  CHECK_THROWS_WITH(read("vars: {a: b + 1, b: a}\nx: a").get<double>("x"), ContainsSubstring("cycle: a -> b -> a"));
}

TEST_CASE("a formula sees its variables before vars, and is checked at once") {
  const Options root = read("vars: {epoch: 7, n: 4, warm: 'min(1, step / n)'}\nf: epoch * ${warm}\ng: 3\nh: stpe");
  CHECK(root.at("f").formula({"epoch", "step"})({{"epoch", 3}, {"step", 2}}) == 1.5);
  CHECK(root.at("g").formula({"epoch"})({}) == 3);
  CHECK_THROWS_WITH(root.at("h").formula({"step"}), ContainsSubstring("did you mean 'step'?"));
}

TEST_CASE("an option that needs a whole number refuses any other") {
  const Options root = read("a: 49 / 49 * 6\nb: 1e3\nc: 7 / 2\nd: 1e30\ne: 9007199254740993\nf: true\ng: .nan");
  CHECK(root.get<int64_t>("a") == 6);
  CHECK(root.get<int64_t>("b") == 1000);
  CHECK_THROWS_WITH(root.get<int64_t>("c"),
                    ContainsSubstring("config.yaml:3: c: expected a whole number, but '7 / 2' is 3.5"));
  CHECK_THROWS_WITH(root.get<int64_t>("d"), ContainsSubstring("too large"));
  CHECK(root.get<int64_t>("e") == 9007199254740993);
  CHECK_THROWS_WITH(root.get<int64_t>("f"), ContainsSubstring("expected a number, found true"));
  CHECK_THROWS_AS(root.get<int64_t>("g"), InputError);
}

TEST_CASE("variables fill in strings, and stand for whole values of any kind") {
  const Options root = read(R"(
vars: {w: 3, ff: 4 * w, day: 2024-01-05, rate: 1e-3, list: [1, "${w}"], map: {root: r, file: "${map.root}/f"}, on: true}
name: ${w}-${ff}-${day}-${rate}-$${w}-${map.file}
list: ${list}
map: ${map}
flag: ${on}
typo: ${dya}/x
unset: ${env:RTRAIN_TEST_NEVER_SET}
long: x${list})");
  CHECK(root.get<std::string>("name") == "3-12-2024-01-05-1e-3-${w}-r/f");
  CHECK(root.get<std::vector<int64_t>>("list") == std::vector<int64_t>{1, 3});
  CHECK(root.child("map").get<std::string>("file") == "r/f");
  CHECK(root.get("flag", false));
  CHECK_THROWS_WITH(root.path("typo"), "config.yaml:7: typo: ${dya} is not defined under vars; did you mean 'day'?");
  CHECK_THROWS_WITH(root.path("unset"), ContainsSubstring("RTRAIN_TEST_NEVER_SET is not set"));
  CHECK_THROWS_WITH(root.path("long"), ContainsSubstring("${list} is a list"));
}

TEST_CASE("a name made of a variable's name and value is not computed") {
  const Options root = read(R"(
vars: {w: 8, dashed: "w-${w}", typed: w-8, nested: "w/${w}", less: w - 1, half: w/2}
name: ${dashed} ${typed} ${nested} ${less} ${half}
number: 2 * ${typed} + ${nested})");
  CHECK(root.get<std::string>("name") == "w-8 w-8 w/8 7 4");
  CHECK(root.get<int64_t>("number") == 1);
}

TEST_CASE("defaults stand in for missing and null keys, and ranges are checked") {
  const Options root = read("none:\nn: 0\np: 1.5\nword: adma\nflag: yes");
  CHECK(root.has("none"));
  CHECK(root.get("none", 4) == 4);
  CHECK(root.at_least("absent", 1, 2) == 2);
  CHECK(root.child_or_empty("none").keys().empty());
  CHECK_THROWS_WITH(root.at_least("n", 1), "config.yaml:2: n: must be at least 1, but is 0");
  CHECK_THROWS_WITH(root.between("p", 0, 1, 0.1), "config.yaml:3: p: must be between 0 and 1, but is 1.5");
  CHECK_THROWS_WITH(root.choice("word", {"adam", "sgd"}), ContainsSubstring("did you mean 'adam'?"));
  CHECK_THROWS_WITH(root.get("flag", false), "config.yaml:5: flag: expected true or false, found 'yes'");
  CHECK_THROWS_WITH(root.path("none"), ContainsSubstring("expected a path, found no value"));
}

TEST_CASE("an unread key is refused with the nearest known one") {
  const Options root = read("a:\n  list:\n  - {size: 1}\n  - size: 2\n    dropuot: 1\nb: {any: 1}");
  for (const Setting& item : root.child("a").at("list").items()) {
    item.options().get("size", 0);
    item.options().get("dropout", 0.0);
  }
  root.skip("b");
  CHECK_THROWS_WITH(root.reject_unread(), "config.yaml:5: a.list.1.dropuot: unknown key; did you mean 'dropout'?");
  root.child("a").at("list").items()[1].options().skip("dropuot");
  CHECK_NOTHROW(root.reject_unread());
}

TEST_CASE("a skipped mapping can still be checked by itself") {
  const Options root = read("a: {x: 1}");
  root.skip("a");
  CHECK_NOTHROW(root.reject_unread());
  CHECK_THROWS_WITH(root.child("a").reject_unread(), ContainsSubstring("a.x: unknown key"));
}

TEST_CASE("asking whether a key is there does not read it") {
  const Options root = read("a: 1");
  CHECK(root.has("a"));
  CHECK_THROWS_WITH(root.reject_unread(), ContainsSubstring("no effect"));
}

TEST_CASE("a missing key points at its misspelling") {
  const Options node = read("node:\n  from: x\n  out_dmi: 3").child("node");
  CHECK_THROWS_WITH(node.at("out_dim"),
                    ContainsSubstring("config.yaml:3: node.out_dmi") && ContainsSubstring("'out_dim'"));
  CHECK_THROWS_WITH(node.at("target"), "config.yaml:1: node.target: this required key is missing");
}

TEST_CASE("a mapping that stands in two places is read separately in each") {
  const Options root = read("vars: {m: {x: 1}}\na: &a {x: 1}\nb: *a\nc: ${m}\nd: ${m}");
  root.child("a").get("x", 0);
  root.child("c").get("x", 0);
  CHECK_NOTHROW(root.child("a").reject_unread());
  CHECK_THROWS_WITH(root.child("b").reject_unread(), ContainsSubstring("b.x: unknown key"));
  CHECK_THROWS_WITH(root.child("d").reject_unread(), ContainsSubstring("d.x: unknown key"));
}

TEST_CASE("a bare name stands for a class, through the same handle each time") {
  const Options root = read("norm: rms_norm");
  CHECK(root.child("norm").get<std::string>("class") == "rms_norm");
  CHECK_NOTHROW(root.child("norm").reject_unread());
  CHECK_NOTHROW(root.reject_unread());
}

TEST_CASE("whole numbers as keys are strings") { CHECK(read("4: a\n1: b").keys() == Strings{"4", "1"}); }

TEST_CASE("a template keeps its placeholders until they are filled in") {
  const Options root = read(R"(
vars: {epoch: 99, name: "p${part}", w: 2}
t: {a: "${files}", b: "${files.audio}", c: "${name}-${epoch}", d: epoch * w, e: "${later}"})");
  const Value files = Value::Dict{{"audio", Value::List{"${x}.zip"}}};
  const Setting copy = root.at("t").filled_in({{"files", files}, {"epoch", 3}, {"part", 1}});
  CHECK_NOTHROW(root.reject_unread());

  const Options options = copy.options();
  CHECK(options.at("a").to_value() == files);
  CHECK(options.get<Strings>("b") == Strings{"${x}.zip"});
  CHECK(options.get<std::string>("c") == "p1-3");
  CHECK(options.get<int64_t>("d") == 6);
  CHECK_THROWS_WITH(options.reject_unread(), ContainsSubstring("config.yaml:3: t.e: unknown key"));
  CHECK(to_json(options.at("e").to_value()) == R"("${later}")");
  CHECK(options.at("e").filled_in({{"later", true}}).as<bool>());
}

TEST_CASE("arguments are worked out among the names of their caller") {
  const Options root = read(R"(
vars: {w: 2, ff: 10 * w}
outer: {w: w + 1}
inner: {own: w, global: ff}
call: {w: 2 * w})");
  const Options outer = root.at("outer").with_arguments({{"w", root.child("call").at("w")}}).options();
  const Options inner = root.at("inner").with_arguments({{"w", outer.at("w")}}).options();
  CHECK(inner.get<int64_t>("own") == 5);
  CHECK(inner.get<int64_t>("global") == 20);
  CHECK_NOTHROW(root.reject_unread());
}

}  // namespace
}  // namespace rtrain
