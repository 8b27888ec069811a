#include <catch2/generators/catch_generators.hpp>

#include "base/input_limits.h"
#include "base/rng.h"
#include "formats/literal.h"
#include "formats/pickle.h"
#include "formats/text_file.h"
#include "support.h"

namespace rtrain {
namespace {

using namespace std::string_literals;
using Strings = std::vector<std::string>;
using test::gzipped;
using test::repeated;

Strings lines_of(const Path& file) {
  const LineFile lines(file);
  Strings result;
  result.reserve(lines.size());
  for (int64_t i = 0; i < lines.size(); ++i) {
    result.emplace_back(lines[i]);
  }
  return result;
}

Value parse(std::string_view text) { return parse_literal(text, "x.py"); }
std::string normal_form(std::string_view text) { return to_literal(parse(text)); }
Value unpickle(const std::string& body) { return parse_pickle("\x80\x02" + body + ".", "x.pkl"); }

TEST_CASE("a text file gives the same lines however it was saved") {
  const test::ScratchFolder folder;
  const std::string text = GENERATE("a\n\nb\u2028ä\n", "a\n\nb\u2028ä", "\ufeffa\r\n\r\nb\u2028ä\r\n");
  const Strings expected{"a", "", "b\u2028ä"};
  CHECK(lines_of(folder.write("plain", text)) == expected);
  CHECK(read_tag_list(folder.write("tags", text)) == Strings{"a", "b\u2028ä"});
  // Members may end inside a character or a line end, or be empty.
  for (size_t cut = 0; cut <= text.size(); ++cut) {
    CHECK(lines_of(folder.write("x.gz", gzipped(text.substr(0, cut)) + gzipped(text.substr(cut)) + "\0\0"s)) ==
          expected);
  }
}

TEST_CASE("an empty file has no lines") {
  const test::ScratchFolder folder;
  CHECK(lines_of(folder.write("plain", "")).empty());
  CHECK(lines_of(folder.write("x.gz", gzipped(""))).empty());
}

TEST_CASE("a gzip file that is cut off anywhere, or damaged, is refused") {
  const test::ScratchFolder folder;
  const std::string member = gzipped("some text\n");
  for (size_t cut = 0; cut < member.size(); ++cut) {
    CHECK_REFUSED(LineFile(folder.write("x.gz", member.substr(0, cut))), "x.gz: the gzip stream ends early");
    CHECK_REFUSED(LineFile(folder.write("x.gz", member + member.substr(0, std::max<size_t>(cut, 1)))), "ends early");
  }
  CHECK_REFUSED(LineFile(folder.write("x.gz", member + "junk")), "damaged");
  CHECK_REFUSED(LineFile(folder.write("x.gz", "plain text")), "not gzip");
}

TEST_CASE("what is not a UTF-8 file is refused with its cause") {
  const test::ScratchFolder folder;
  CHECK_REFUSED(LineFile(folder.write("x", "a\nb\nB\xe4r\n")), "x:3: the byte 0xe4 is not UTF-8");
  CHECK_REFUSED(read_text(folder.write("x", "\xff\xfex\0"s)), "UTF-16");
  CHECK_REFUSED(LineFile(folder.write("x", gzipped("a"))), "must end in .gz");
  CHECK_REFUSED(LineFile(folder.path() / "nowhere"), "nowhere: No such file");
  CHECK_REFUSED(LineFile(folder.path()), "Is a directory");
}

TEST_CASE("a corpus too large for the heap is read whole") {
  const test::ScratchFolder folder;
  const std::string block = repeated(std::string(1023, 'x') + "\n", 1024);
  const bool packed = GENERATE(false, true);
  const LineFile lines(packed ? folder.write("x.gz", repeated(gzipped(block), 33) + gzipped("end"))
                              : folder.write("x", repeated(block, 33) + "end"));
  REQUIRE(lines.size() == 33 * 1024 + 1);
  CHECK(lines[lines.size() - 2].size() == 1023);
  CHECK(lines[lines.size() - 1] == "end");
}

TEST_CASE("a gzip bomb is refused whatever it holds") {
  const test::ScratchFolder folder;
  const std::string filling = GENERATE("\n\n", "  ", "0,");
  const Path bomb = folder.write("x.gz", gzipped("[") + repeated(gzipped(repeated(filling, 1 << 19)), 4096));
  CHECK_REFUSED(LineFile(bomb), "x.gz: the file unpacks to more than");
  CHECK_REFUSED(read_literal_file(bomb), "x.gz: the file unpacks to more than");
}

TEST_CASE("an endless line or string is refused") {
  const std::string text = "\n'" + std::string(limits::kLineBytes + 1, 'x');
  const test::ScratchFolder folder;
  CHECK_REFUSED(LineFile(folder.write("x", text)), "x:2: the line is longer than the limit of 64 MiB");
  CHECK_REFUSED(parse(text), "x.py:2: a string or comment is longer");
}

TEST_CASE("literals are read as Python reads them") {
  CHECK(normal_form("\ufeff# hi\r\n{'a': [1, -2.5,], 3: (None, True, False), } # bye") ==
        "{'a': [1, -2.5], 3: [None, True, False]}");
  CHECK(normal_form("[(), (1), (1,), ((1, 2)), (('a,' ')')), ( # a, b\n [3]), ((1), 2)]") ==
        "[[], 1, [1], [1, 2], 'a,)', [3], [1, 2]]");
  CHECK(normal_form("[-1., +.5, 1E-3, - 2, 1e999, 1e-999, 10000000000000000000]") ==
        "[-1.0, 0.5, 0.001, -2, float('inf'), 0.0, 1e+19]");
  CHECK(normal_form("[-inf, nan, float(\"-inf\"), np.float32(-0.5), np.float64(inf)]") ==
        "[float('-inf'), float('nan'), float('-inf'), -0.5, float('inf')]");
  CHECK(parse(R"(u'\xe4\344\u00e4\U000000e4' "\ud83d\ude00\/\q\t\'\0" '')").as_string() == "ääää😀/\\q\t'\0"s);
  CHECK(parse("'a\\\nb\\\r\nc'").as_string() == "abc");
}

TEST_CASE("NumPy's reprs are read as their values") {
  CHECK(normal_form("{np.str_('a'): [(np.float16(0.1), np.int64(-2)), np.True_, numpy.uint8(3)]}") ==
        "{'a': [[0.0999755859375, -2], True, 3]}");
  CHECK(normal_form("(array([1., 2.], dtype=float32), np.array('a', dtype='<U1'))") == "[[1.0, 2.0], 'a']");
  CHECK_REFUSED(parse("np.load('x')"), "expected a value");
}

TEST_CASE("what is no literal is refused with its line") {
  CHECK_REFUSED(parse(""), "x.py:1: expected a value, but the text ends");
  CHECK_REFUSED(parse("{\n'a' 1}"), "x.py:2: expected ':', found `1}`");
  CHECK_REFUSED(parse("[1\n\n2]"), "x.py:3: expected ',' or ']'");
  CHECK_REFUSED(parse("{'a': 1,\n 'a': 2}"), "x.py:2: the key 'a' stands twice");
  CHECK_REFUSED(parse("{}\n{}"), "x.py:2: expected nothing more");
  CHECK_REFUSED(parse("[\nopen('f')]"), "x.py:2: expected a value, found `open('f')]`");
  CHECK_REFUSED(parse("['a\n']"), "x.py:1: the string 'a' is not closed");
  CHECK_REFUSED(parse("\n'\xe4'"), "x.py:2: the byte 0xe4 is not UTF-8");
  CHECK_REFUSED(parse("1 # \xe4"), "not UTF-8");
  const char* text =
      GENERATE("[,]", "[1,,]", "{1}", "(1]", "0x10", "1_0", ".", "1e", "--1", "Nonesuch", "true", "'\\x4'", "'\\ud800'",
               "'\\U00110000'", "float('1')", "b'a'", "'''a'''", "EpochData(a=1)", "'\\");
  CHECK_REFUSED(parse(text), "x.py:1: ");
}

TEST_CASE("nesting is allowed up to the limit") {
  CHECK(parse(repeated("[", limits::kNesting) + repeated("]", limits::kNesting)).is_list());
  const char* opener = GENERATE("[", "(", "{1:", "(1,");
  CHECK_REFUSED(parse(repeated(opener, 200'000)), "nested deeper than the limit");
}

TEST_CASE("a learning rate file reads as dicts") {
  const Value history =
      parse_literal("{1: EpochData(learningRate=0.5, error={\n'dev': nan,\n}),\n}", "x", {.epoch_data = true});
  CHECK(to_literal(history) == "{1: {'learningRate': 0.5, 'error': {'dev': float('nan')}}}");
}

TEST_CASE("the pull reader follows a text dict and knows its lines") {
  LiteralReader reader("{'a': [(-1, 'x')],\n 'b': {1: [2]},\n 'c': 3}", "x.py");
  reader.begin_dict();
  REQUIRE(reader.next_entry());
  CHECK(reader.read_string() == "a");
  reader.begin_list();
  REQUIRE(reader.next_item());
  reader.begin_list();
  REQUIRE(reader.next_item());
  CHECK(reader.read_number() == -1);
  REQUIRE(reader.next_item());
  CHECK(reader.read_string() == "x");
  CHECK_FALSE(reader.next_item());
  CHECK_FALSE(reader.next_item());
  REQUIRE(reader.next_entry());
  CHECK(reader.read_string() == "b");
  CHECK(reader.line() == 2);
  CHECK(to_literal(reader.read_value()) == "{1: [2]}");
  REQUIRE(reader.next_entry());
  CHECK(reader.read_string() == "c");
  CHECK_REFUSED(reader.read_string(), "x.py:3: expected a string, found a number");
}

TEST_CASE("tokens may straddle the blocks in which a file is read") {
  const std::string item = R"((-1.25e-3, u'ä\u00e4\'' "b"), np.float64(2), None, # ä)"s + "\n";
  Rng rng(1);
  std::string text = "[";
  while (text.size() < 4'000'000) {
    text += item + std::string(rng.between(0, 9), ' ');
  }
  text += "]";
  const test::ScratchFolder folder;
  CHECK((read_literal_file(folder.write("x.py", text)) == parse(text)));
}

TEST_CASE("what is written as a literal reads back") {
  const std::string awkward = "it's \"a\" \\n\n\r\t\0\x7f\u0085\u2028\u2029ä😀\\"s;
  CHECK(parse(string_literal(awkward)).as_string() == awkward);
  CHECK(string_literal("\u2028\n") == R"('\u2028\n')");
  CHECK(parse(string_literal("cut \xe2\x80")).as_string() == "cut \ufffd");
  CHECK(float_literal(0.1F) == "0.1");
  CHECK(parse(float_literal(0.1 + 0.2)).as_number() == 0.1 + 0.2);
  CHECK(to_literal(Array::of<int32_t>({1, 2, 3, 4}, {2, 2})) == "[[1, 2], [3, 4]]");
}

TEST_CASE("pickles of every protocol give the same value") {
  const std::string bytes = test::bytes_of(test::made(fmt::format("protocol{}.pkl", GENERATE(0, 1, 2, 3, 4, 5))));
  CHECK(to_literal(parse_pickle(bytes, "x")) ==
        "{'numbers': [0, 255, 256, -1, 2147483648, -1099511627776, 0.5], 'others': [None, True, [], [1], [1, 2]], "
        "'a': ['Bär', -1], 'b': ['Bär', -1]}");
  for (size_t cut = 0; cut < bytes.size(); ++cut) {
    CHECK_REFUSED(parse_pickle(bytes.substr(0, cut), "x.pkl"), "x.pkl: ");
  }
}

TEST_CASE("pickles of Python 2 are read") {
  CHECK(to_literal(unpickle("ccollections\nOrderedDict\n]U\x01xK\x07\x86\x61\x85R")) == "{'x': 7}");
  const Value words = parse_pickle("(lp0\nS'B\\xc3\\xa4r\\'\\n'\naV\xe4\\u20ac\\u005c\naL7L\na.", "x.pkl");
  CHECK(words == Value(Value::List{"Bär'\n", "ä€\\", 7}));
}

TEST_CASE("a pickle that is not plain data is refused") {
  CHECK_REFUSED(unpickle("cos\ngetcwd\n)R"), "x.pkl: the pickle names os.getcwd");
  CHECK_REFUSED(unpickle("C\x01x"), "holds bytes");
  CHECK_REFUSED(unpickle("U\x01\xe4"), "not UTF-8");
  CHECK_REFUSED(parse_pickle("a 1\n", "x.pkl"), "not a pickle");
  CHECK_REFUSED(unpickle("V\\ud800\n"), "cannot read 'd800'");
}

TEST_CASE("a pickle cannot loop or swell") {
  CHECK_REFUSED(unpickle("]q\x01h\x01\x61"), "holds itself");
  CHECK_REFUSED(unpickle(")" + repeated("\x85", 200'000)), "nested deeper");
  CHECK_REFUSED(unpickle("N" + repeated("q\x01h\x01\x86", 60)), "unpacks to more than");
  CHECK_REFUSED(unpickle("Nr\xff\xff\xff\xff"), "out of range");
  CHECK_REFUSED(unpickle("X\xff\xff\xff\xff"), "ends early");
}

}  // namespace
}  // namespace rtrain
