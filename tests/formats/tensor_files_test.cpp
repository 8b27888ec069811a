#include <array>
#include <catch2/generators/catch_generators.hpp>
#include <functional>

#include "formats/hdf_writer.h"
#include "formats/literal.h"
#include "formats/safetensors.h"
#include "formats/torch_file.h"
#include "formats/zip_archive.h"
#include "formats/zip_writer.h"
#include "support.h"

namespace rtrain {
namespace {

using Catch::Matchers::ContainsSubstring;
using test::made;

void check_typed_tensors(const Value& tensors) {
  REQUIRE(tensors.as_dict().size() == 12);
  for (const auto& [name, tensor] : tensors.as_dict()) {
    CHECK(name_of(tensor.as_array().dtype()) == name.as_string());
    CHECK(to_literal(tensor.as_array().cast(DType::int32)) == "[[0, 1, 1], [1, 0, 1]]");
  }
}

std::string safetensors_file(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + std::string(data_bytes, 'x');
}

TEST_CASE("a file of torch.save gives its tensors of every type and layout") {
  const Value content = read_torch_file(made("kinds.pt"));
  check_typed_tensors(content.at("typed"));
  CHECK(to_literal(content.at("model")) ==
        "{'weight': [1.0, 1.0], 'bias': [0.0, 0.0], 'running_mean': [0.0, 0.0], 'running_var': [1.0, 1.0], "
        "'num_batches_tracked': 0}");

  const Value& views = content.at("views");
  const auto numbers = [&](const char* name) { return to_literal(views.at(name).as_array().cast(DType::int32)); };
  CHECK(numbers("transposed") == "[[0, 4, 8], [1, 5, 9], [2, 6, 10], [3, 7, 11]]");
  CHECK(numbers("row") == "[4, 5, 6, 7]");
  CHECK(numbers("column") == "[2, 6, 10]");
  CHECK(numbers("expanded") == "[[0, 1], [0, 1]]");
  CHECK(numbers("scalar") == "11");
  CHECK(numbers("parameter") == "[1, 1]");
  CHECK(views.at("empty").as_array().shape() == Shape{0, 3});
  CHECK(views.at("shared").as_array().data() == views.at("grid").as_array().data());
}

TEST_CASE("what lies beside the weights in a checkpoint does not block it") {
  const Value extras = read_torch_file(made("kinds.pt")).at("extras");
  CHECK(extras.at("rate").as_number() == 0.25);
  CHECK(extras.at("count").as_int() == -7);
  CHECK(extras.at("version").as_string() == "2.1.0");
  CHECK(to_literal(extras.at("size")) == "[2, 3]");
  CHECK(extras.at("arguments").as_string() == "<argparse.Namespace>");
}

TEST_CASE("rare types, and tensors that are marked as negated or conjugated, have PyTorch's values") {
  const Value content = read_torch_file(made("rare_types.pt"));
  REQUIRE(content.at("rare").as_dict().size() == 11);
  const Value exported = read_safetensors(made("rare_types.safetensors"));
  for (const Value& tensors : {content.at("rare"), exported}) {
    for (const auto& [name, tensor] : tensors.as_dict()) {
      CAPTURE(name.as_string());
      CHECK(to_literal(tensor.as_array().cast(DType::float32)) == to_literal(content.at("expected").at(name)));
    }
  }
  CHECK(content.at("bits") == "<tensor of bits8>");
}

TEST_CASE("foreign objects, the legacy format and missing checksums do not block a checkpoint") {
  const Value content = read_torch_file(made(GENERATE("foreign.pt", "legacy.pt", "no_checksums.pt")));
  CHECK(to_literal(content.at("state_dict")) ==
        "{'l.weight': [[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]], 'l.bias': [0.5, 1.0]}");
  CHECK(content.at("task").as_string().ends_with(".Settings>"));
}

TEST_CASE("a file of the legacy format that is cut off is refused") {
  const test::ScratchFolder folder;
  const std::string bytes = test::bytes_of(made("legacy.pt"));
  for (size_t cut = 1; cut < bytes.size(); cut += 7) {
    CHECK_REFUSED(read_torch_file(folder.write("cut.pt", bytes.substr(0, bytes.size() - cut))), "cut.pt: ");
  }
}

TEST_CASE("another kind of file is refused by its real name") {
  CHECK_REFUSED(read_torch_file(made("typed.safetensors")), "it is a safetensors file");
  const test::ScratchFolder folder;
  CHECK_REFUSED(read_torch_file(folder.write("a.pt", "version https://git-lfs.github.com/spec/v1")), "Git LFS");
}

TEST_CASE("a checkpoint that names code or swells is refused") {
  CHECK_REFUSED(read_torch_file(made("code.pt")), "code.pt: the pickle names __builtin__.eval");
  CHECK_REFUSED(read_torch_file(made("expanded.pt")), "expanded.pt: the file unpacks to more than");
  CHECK_REFUSED(read_torch_file(made("audio.zip")), "no data.pkl");
}

TEST_CASE("a written checkpoint reads back, shares what was shared and is the same each time") {
  Value content = read_torch_file(made("kinds.pt"));
  content.set(7, Value::List{Value(), true, -1, int64_t{1} << 40, 0.1, "Bär", Value::List{}, Value::Dict{}});
  const test::ScratchFolder folder;
  write_torch_file(folder.path() / "new/a.pt", content);
  const Value again = read_torch_file(folder.path() / "new/a.pt");
  CHECK(again == content);
  CHECK(again.at("views").at("shared").as_array().data() == again.at("views").at("grid").as_array().data());
  write_torch_file(folder.path() / "b.pt", content);
  CHECK((folder.read("new/a.pt") == folder.read("b.pt")));
}

TEST_CASE("a checkpoint that is cut off or has one wrong byte is refused") {
  const test::ScratchFolder folder;
  const Path file = folder.path() / "a.pt";
  write_torch_file(file, Array::of(std::vector<uint8_t>(100, 'x')));
  std::string bytes = folder.read("a.pt");
  for (size_t cut = 0; cut < bytes.size(); cut += 13) {
    CHECK_REFUSED(read_torch_file(folder.write("cut.pt", bytes.substr(0, cut))), "cut.pt: ");
  }
  bytes[bytes.find("xxxx") + 50] = 'y';
  CHECK_REFUSED(read_torch_file(folder.write("wrong.pt", bytes)), "CRC");
}

TEST_CASE("a tensor cannot reach beyond its storage") {
  const test::ScratchFolder folder;
  const Path file = folder.path() / "a.pt";
  write_torch_file(file, Array::of<float>({1, 2}));
  const std::string pickle = ZipArchive(file).read("archive/data.pkl");
  const std::array<std::byte, 7> storage{};
  write_zip_file(file, {{"a/data.pkl", std::as_bytes(std::span(pickle))}, {"a/data/0", storage}});
  CHECK_REFUSED(read_torch_file(file), "does not fit its storage");
}

TEST_CASE("safetensors of every type are read and written") {
  const Value tensors = read_safetensors(made("typed.safetensors"));
  check_typed_tensors(tensors);
  const test::ScratchFolder folder;
  write_safetensors(folder.path() / "x", tensors);
  check_typed_tensors(read_safetensors(folder.path() / "x"));
}

TEST_CASE("the claims of a safetensors header are checked against the file") {
  const test::ScratchFolder folder;
  const auto read = [&](const std::string& bytes) { return read_safetensors(folder.write("x.safetensors", bytes)); };
  const std::string two_floats = R"({"dtype": "F32", "shape": [2], "data_offsets": [0, 8]})";
  CHECK(read(safetensors_file("{\"a\": " + two_floats + "}", 8)).at("a").as_array().shape() == Shape{2});
  CHECK_REFUSED(read(safetensors_file("{\"a\": " + two_floats + "}", 7)), "claims more bytes");
  CHECK_REFUSED(read(safetensors_file("{\"a\": " + two_floats + ", \"b\": " + two_floats + "}", 8)), "claims more");
  CHECK_REFUSED(read(safetensors_file(R"({"a": {"dtype": "U8", "shape": [9], "data_offsets": [0, 8]}})", 8)),
                "offsets");
  const std::string many_axes = R"({"a": {"dtype": "U8", "shape": [)" + test::repeated("1,", 1000) + "1]}}";
  CHECK_REFUSED(read(safetensors_file(many_axes, 1)), "has 1001 axes");
  CHECK_REFUSED(read(safetensors_file("[]", 0)), "x.safetensors: bad safetensors header");
  CHECK_REFUSED(read("not a tensor file"), "its header claims");
  CHECK_REFUSED(read(""), "ends early");
}

TEST_CASE("a write that fails names the file and the reason, and keeps the old file") {
  using Writer = std::function<void(const Path&, const Array&)>;
  const Writer write =
      GENERATE(Writer([](const Path& file, const Array& array) { write_torch_file(file, array); }),
               Writer([](const Path& file, const Array& array) { write_safetensors(file, Value::Dict{{"a", array}}); }),
               Writer([](const Path& file, const Array& array) {
                 HdfWriter writer(file);
                 writer.append("a", array);
                 writer.commit();
               }));
  // Below and above the sizes of the buffers.
  const Array array = Array::of(std::vector<float>(GENERATE(3'000, 3'000'000)));
  const test::ScratchFolder folder;
  const Path file = folder.write("result", "old");
  std::string message;
  try {
    const test::ResourceLimit limit(RLIMIT_FSIZE, 10'000);
    write(file, array);
  } catch (const Error& error) {
    message = error.what();
  }
  CHECK(message == fmt::format("cannot write {}: File too large", file));
  CHECK(folder.read("result") == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
  write(file, array);
  CHECK(std::filesystem::file_size(file) > array.bytes().size());
}

TEST_CASE("an HDF file that runs out of room at any point leaves the library usable") {
  const test::ScratchFolder folder;
  const auto write = [&] {
    HdfWriter writer(folder.path() / "result");
    for (const char* name : {"a", "b", "c"}) {
      writer.append(name, Array::of(std::vector<float>(3'000)));
      writer.append(fmt::format("tags/{}", name), Array::of(std::vector<std::string>(100, "some tag")));
    }
    writer.commit();
  };
  write();
  const auto whole = std::filesystem::file_size(folder.path() / "result");
  for (uintmax_t room = 1'000; room < whole; room += 2'000) {
    std::string message;
    try {
      const test::ResourceLimit limit(RLIMIT_FSIZE, room);
      write();
    } catch (const Error& error) {
      message = error.what();
    }
    CHECK(message.ends_with("File too large"));
  }
  write();
  CHECK(std::filesystem::file_size(folder.path() / "result") == whole);
}

TEST_CASE("an output file appears only when it is committed") {
  const test::ScratchFolder folder;
  OutputFile(folder.path() / "dropped").write("text");
  CHECK(std::filesystem::is_empty(folder.path()));

  folder.write("kept.gz.rtrain-0123abcd.tmp", "what a killed process left");
  const std::string text = test::repeated("a line\n", 30'000);
  OutputFile output(folder.path() / "kept.gz");
  output.write(text);
  output.flush();
  CHECK_FALSE(std::filesystem::exists(folder.path() / "kept.gz"));
  output.commit();
  CHECK((test::bytes_of(folder.path() / "kept.gz") == text));
  CHECK_FALSE(std::filesystem::exists(folder.path() / "kept.gz.rtrain-0123abcd.tmp"));
}

TEST_CASE("links and pipes are written through, not replaced") {
  const test::ScratchFolder folder;
  std::filesystem::create_symlink(folder.write("target", "old"), folder.path() / "link");
  write_file(folder.path() / "link", "new");
  CHECK(folder.read("target") == "new");

  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const Descriptor reading(ends[0], "pipe");
  const Descriptor writing(ends[1], "pipe");
  const Path name = fmt::format("/dev/fd/{}", writing.number());
  write_file(name, "new");
  std::string received(3, ' ');
  reading.read(received);
  CHECK(received == "new");
  CHECK_THROWS_WITH(write_torch_file(name, 1), ContainsSubstring("not a regular file"));
}

}  // namespace
}  // namespace rtrain
