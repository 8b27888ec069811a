#include "formats/indexed_lines.h"

#include <catch2/generators/catch_generators.hpp>
#include <chrono>

#include "base/rng.h"
#include "base/text.h"
#include "formats/text_file.h"
#include "support.h"

namespace rtrain {
namespace {

TEST_CASE("indexed lines are the same in memory, in a temporary file and in place") {
  Rng rng(3);
  std::string text = "\ufeff";
  while (text.size() < 200'000) {
    text += std::string(rng.between(0, 40), ' ') + test::repeated("ä", rng.between(0, 50)) +
            (rng.uniform() < 0.5 ? "\n" : "\r\n");
  }
  text += "end";
  const test::ScratchFolder folder;
  const LineFile expected(folder.write("x", text));
  folder.write("x.gz", test::gzipped(text));
  const std::string name = GENERATE("x", "x.gz");
  const IndexedLines lines(folder.path() / name, GENERATE(size_t{100}, kHeapBytes));
  REQUIRE(lines.size() == expected.size());
  int64_t wrong = 0;
  for (int64_t i = 0; i < lines.size(); ++i) {
    wrong += lines[i] == expected[i] && lines.trimmed_size(i) == std::ssize(trim(expected[i])) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("lines that are read in place may be touched or renamed, but not written to") {
  const test::ScratchFolder folder;
  const Path file = folder.write("x", "one\ntwo\n");
  const IndexedLines lines(file, 0);
  last_write_time(file, last_write_time(file) - std::chrono::hours(1));
  rename(file, folder.path() / "y");
  CHECK(lines[1] == "two");
  folder.write("y", GENERATE("one\ntoo\n", "", "one\ntwo\nthree\n"));
  CHECK_REFUSED(lines[1], "x: the file was changed");
}

}  // namespace
}  // namespace rtrain
