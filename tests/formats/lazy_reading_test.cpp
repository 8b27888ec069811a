#include <catch2/generators/catch_generators.hpp>
#include <chrono>
#include <cmath>
#include <fstream>
#include <numeric>

#include "base/json.h"
#include "formats/checkpoint_file.h"
#include "formats/literal.h"
#include "support.h"

namespace rtrain {
namespace {

void write_by_extension(const Path& file, const Value& dict) {
  is_safetensors(file) ? write_safetensors(file, dict) : write_torch_file(file, dict);
}

// Larger than the buffers of the readers.
Array counting_from(float first) {
  std::vector<float> numbers(100'000);
  std::iota(numbers.begin(), numbers.end(), first);
  return Array::of(std::move(numbers));
}

int64_t resident_bytes() {
  int64_t all_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> all_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

TEST_CASE("an open checkpoint keeps only the entries in memory that were asked for") {
  const test::ScratchFolder folder;
  const Path file = folder.path() / GENERATE("a.pt", "a.safetensors");
  constexpr int64_t kBytes = 48 << 20;
  write_by_extension(file,
                     Value::Dict{{"optimizer", Array::of(std::vector<uint8_t>(kBytes))}, {"model", counting_from(1)}});

  const int64_t before = resident_bytes();
  const LazyValue content = open_checkpoint_file(file);
  CHECK((content.at("model").as_array() == counting_from(1)));
  CHECK(resident_bytes() - before < kBytes / 2);
  CHECK(content.at("optimizer").as_array().size() == kBytes);
  CHECK(resident_bytes() - before > kBytes / 2);
}

TEST_CASE("a wrong byte in any tensor is found when the file is opened") {
  const test::ScratchFolder folder;
  write_torch_file(folder.path() / "a.pt", Value::Dict{{"optimizer", counting_from(1)}});
  std::string bytes = folder.read("a.pt");
  bytes[350'000] ^= 1;
  CHECK_REFUSED(open_checkpoint_file(folder.write("a.pt", bytes)), "CRC");
}

TEST_CASE("a checkpoint that changes after it was opened gives its old tensors or an error") {
  const test::ScratchFolder folder;
  const std::string name = GENERATE("a.pt", "a.safetensors");
  const Path file = folder.path() / name;
  const Path other = folder.path() / ("other-" + name);
  write_by_extension(file, Value::Dict{{"x", counting_from(1)}});
  write_by_extension(other, Value::Dict{{"x", counting_from(2)}});
  // The file system's clock may not tick during this test.
  std::filesystem::last_write_time(file, std::filesystem::last_write_time(file) - std::chrono::seconds(10));
  const LazyValue content = open_checkpoint_file(file);

  SECTION("another file is renamed over it") {
    std::filesystem::rename(other, file);
    CHECK((content.at("x").as_array() == counting_from(1)));
  }
  SECTION("it is overwritten in place") {
    folder.write(name, test::bytes_of(other));
    CHECK_REFUSED(content.at("x"), name + ": the file was changed while it was in use");
  }
  SECTION("it shrinks") {
    std::filesystem::resize_file(file, 1000);
    CHECK_REFUSED(content.at("x"), name + ": the file ends early");
  }
}

TEST_CASE("an index gathers the tensors of its shards") {
  const test::ScratchFolder folder;
  write_safetensors(folder.path() / "m/one.safetensors",
                    Value::Dict{{"a", Array::of<float>({1})}, {"c", Array::of<float>({3})}});
  write_torch_file(folder.path() / "m/two.bin", Value::Dict{{"b", Array::of<float>({2})}});
  const auto read = [&](const Value::Dict& weight_map) {
    return read_checkpoint_file(folder.write("m/model.index.json", to_json(Value::Dict{{"weight_map", weight_map}})));
  };
  CHECK(to_literal(read({{"a", "one.safetensors"}, {"b", "two.bin"}, {"c", "one.safetensors"}})) ==
        "{'a': [1.0], 'b': [2.0], 'c': [3.0]}");

  CHECK_REFUSED(read({{"a", "three.safetensors"}}), "three.safetensors: No such file");
  CHECK_REFUSED(read({{"b", "one.safetensors"}}), "one.safetensors lacks 'b'");
  CHECK_REFUSED(read({{"a", "../m/one.safetensors"}}), "is not in the folder of the index");
  CHECK_REFUSED(read({{"a", (folder.path() / "m/one.safetensors").native()}}), "is not in the folder of the index");
  CHECK_REFUSED(read({{"a", 1}}), "model.index.json: ");
  CHECK_REFUSED(read_checkpoint_file(folder.write("x.index.json", "{}")), "needs a weight_map");
  CHECK_REFUSED(read_checkpoint_file(folder.write("x.index.json", "{")), "x.index.json: ");

  // Hugging Face's cache links each shard to a file in another folder.
  std::filesystem::rename(folder.path() / "m/two.bin", folder.path() / "blob");
  std::filesystem::create_symlink("../blob", folder.path() / "m/two.bin");
  CHECK(to_literal(read({{"b", "two.bin"}})) == "{'b': [2.0]}");

  const std::string whole = folder.read("m/one.safetensors");
  folder.write("m/one.safetensors", whole.substr(0, whole.size() - 1));
  CHECK_REFUSED(read({{"a", "one.safetensors"}}), "cut off");
}

TEST_CASE("a safetensors file opens although it has a type that is not known") {
  const test::ScratchFolder folder;
  const std::string header = R"({"w": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}})";
  const uint64_t length = header.size();
  const std::string start(reinterpret_cast<const char*>(&length), sizeof length);
  const LazyValue content = open_safetensors(folder.write("x.safetensors", start + header + "8"));
  CHECK(content.tensors_in(content.outline()).at(0).tensor->type_name() == "bytes of F4");
}

}  // namespace
}  // namespace rtrain
