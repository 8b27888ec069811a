#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "base/array.h"
#include "base/edit_distance.h"
#include "base/error.h"
#include "base/finite_statistics.h"
#include "base/json.h"
#include "base/rng.h"
#include "base/take.h"
#include "base/text.h"

namespace rtrain {

TEST_CASE("slices of an array join to the array again") {
  const Array whole = Array::of(std::vector<int32_t>{1, 2, 3, 4, 5, 6}, {3, 2});
  const std::vector parts{whole.slice(0, 1), whole.slice(1, 1), whole.slice(1, 3)};
  CHECK(Array::concatenate(parts) == whole);
  CHECK(to_json(parts[2]) == "[[3,4],[5,6]]");
  CHECK_THROWS_AS(whole.slice(2, 4), Error);
}

TEST_CASE("16-bit floats widen exactly") {
  const Array bits = Array::of(std::vector<uint16_t>{0x3c00, 0xc100, 0x0001, 0x7c00});
  const auto as = [&](DType dtype) { return Array(dtype, {4}, {std::shared_ptr<void>(), bits.data()}); };
  CHECK(to_json(as(DType::float16)) == "[1.0,-2.5,5.9604645e-08,Infinity]");
  CHECK(as(DType::bfloat16).cast(DType::float32).values<float>()[1] == -8.0F);
}

TEST_CASE("statistics leave out what is not finite, and keep a small spread around a large mean") {
  const FiniteStatistics numbers(Array::of(std::vector<double>{1e12 - 1, NAN, 1e12 + 1, -HUGE_VAL}));
  CHECK(numbers.min == 1e12 - 1);
  CHECK(numbers.max == 1e12 + 1);
  CHECK(numbers.mean == 1e12);
  CHECK(numbers.stddev == 1);
  CHECK(numbers.non_finite == 2);
}

TEST_CASE("an empty array has no statistics") {
  const FiniteStatistics numbers(Array::of(std::vector<float>{}));
  CHECK(std::isnan(numbers.min));
  CHECK(std::isnan(numbers.mean));
  CHECK(numbers.non_finite == 0);
}

TEST_CASE("a number is taken only after its lead") {
  std::string_view text = ".003.step-12.pt";
  CHECK(take_number(text, ".") == 3);
  CHECK_FALSE(take_number(text, ".opt-"));
  CHECK(take_number(text, ".step-") == 12);
  CHECK_FALSE(take_number(text));
  CHECK(text == ".pt");
}

TEST_CASE("an integer is the whole text") {
  CHECK(parse_integer("-012") == -12);
  for (const char* text : {"", "12x", " 12", "+12", "1.0", "99999999999999999999"}) {
    CHECK_FALSE(parse_integer(text));
  }
}

TEST_CASE("JSON keeps numbers that are not finite") {
  const std::string text = R"({"a":[NaN,Infinity,-Infinity,0.1,2.0,3],"b":null})";
  CHECK(to_json(parse_json(text)) == text);
}

TEST_CASE("JSON strings are valid and stay on one line") {
  CHECK(to_json("a\"\\\n\xc3") == "\"a\\\"\\\\\\n\xef\xbf\xbd\"");
  CHECK(to_json("a\xe2\x80\xa8") == R"("a\u2028")");
}

TEST_CASE("deeply nested JSON is refused") {
  CHECK_THROWS_AS(parse_json(std::string(200'000, '[') + std::string(200'000, ']')), InputError);
}

TEST_CASE("words are split at Unicode white space") {
  const std::string text = "\u3000 a\u00a0\u00e4b\x1f c\u2028";
  CHECK(split_words(text) == std::vector<std::string_view>{"a", "\u00e4b", "c"});
  CHECK(trim(text) == "a\u00a0\u00e4b\x1f c");
  CHECK(trim(" \t").empty());
}

TEST_CASE("a misspelling gets the nearest word, and nonsense gets none") {
  CHECK(edit_distance(std::string("kitten"), std::string("sitting")) == 3);
  CHECK(nearest("bach_size", {"max_seqs", "batch_size"}) == "batch_size");
  CHECK(nearest("rleu", {"elu", "relu"}) == "relu");
  CHECK(nearest("zebra", {"max_seqs", "batch_size"}).empty());
}

TEST_CASE("derived random streams depend on the order of their parts") {
  const Rng root(1);
  CHECK(root.derive(1).derive(2).next() == root.derive(1).derive(2).next());
  CHECK(root.derive(1).derive(2).next() != root.derive(2).derive(1).next());
}

}  // namespace rtrain
