#include <algorithm>
#include <array>
#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <functional>
#include <thread>

#include "formats/audio.h"
#include "formats/hdf_file.h"
#include "formats/hdf_writer.h"
#include "formats/literal.h"
#include "formats/zip_archive.h"
#include "support.h"

namespace rtrain {
namespace {

using Strings = std::vector<std::string>;
using test::made;

bool holds_in_all_threads(const std::function<bool()>& check) {
  std::atomic<int> failures = 0;
  std::array<std::thread, 4> threads;
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 50; ++i) {
        failures += check() ? 0 : 1;
      }
    });
  }
  for (std::thread& thread : threads) {
    thread.join();
  }
  return failures == 0;
}

// Against the sine of make_fixtures.py at another pitch, away from the ends.
double greatest_error(const std::vector<float>& samples, double radians_per_sample) {
  double error = 0;
  for (size_t t = 200; t + 200 < samples.size(); ++t) {
    error = std::max(error, std::abs(samples[t] - std::sin(double(t) * radians_per_sample) / 2));
  }
  return error;
}

TEST_CASE("threads read the members of one zip archive") {
  const ZipArchive archive(made("audio.zip"));
  CHECK(archive.members() == Strings{"sine.wav", "sine.flac", "sine.ogg"});
  CHECK_FALSE(archive.has("sine.mp3"));
  CHECK_REFUSED(archive.read("sine.mp3"), "audio.zip: the archive has no member 'sine.mp3'");
  const std::string wav = archive.read("sine.wav");
  CHECK(wav.starts_with("RIFF"));
  CHECK(holds_in_all_threads([&] { return archive.read("sine.wav") == wav; }));
}

TEST_CASE("the size that a zip member claims is checked before it is allocated") {
  std::string bytes = test::bytes_of(made("audio.zip"));
  constexpr size_t kSizeInDirectoryEntry = 24;
  for (size_t entry = bytes.find("PK\1\2"); entry != std::string::npos; entry = bytes.find("PK\1\2", entry + 1)) {
    bytes[entry + kSizeInDirectoryEntry + 3] = 0x7f;
  }
  const test::ScratchFolder folder;
  const ZipArchive archive(folder.write("x.zip", bytes));
  CHECK_REFUSED(archive.read("sine.wav"), "unpacks to more than");
  CHECK_REFUSED(archive.read("sine.ogg"), "claims more bytes");
}

TEST_CASE("recordings decode to their samples") {
  const std::string name = GENERATE("sine.wav", "sine.flac", "sine.ogg");
  const std::string bytes = ZipArchive(made("audio.zip")).read(name);
  const Audio audio = decode_audio(bytes, name);
  CHECK(audio.sample_rate == 8000);
  CHECK(audio.channels == 1);
  CHECK(audio.samples.size() == 801);
  CHECK(greatest_error(audio.samples, 0.3) < (name == "sine.ogg" ? 0.05 : 1.0 / 32768));

  const test::ScratchFolder folder;
  CHECK(read_audio(folder.write(name, bytes)).samples == audio.samples);
  CHECK(read_audio_duration(folder.path() / name) == 801.0 / 8000);
  CHECK_REFUSED(decode_audio(bytes.substr(0, 20), name), name + ": cannot decode");
}

TEST_CASE("a FLAC recording that is cut off is refused") {
  const std::string name = "sine.flac";
  const std::string bytes = ZipArchive(made("audio.zip")).read(name);
  CHECK_REFUSED(decode_audio(bytes.substr(0, bytes.size() - 30), name), name + ": cannot decode");
}

TEST_CASE("resampling keeps a tone") {
  const Audio audio = decode_audio(ZipArchive(made("audio.zip")).read("sine.wav"), "sine");
  const double rate = GENERATE(8000.0, 16000.0, 7200.0);
  const std::vector<float> resampled = resample(audio.samples, 8000, rate);
  CHECK(std::ssize(resampled) == std::llround(801 * rate / 8000));
  CHECK(greatest_error(resampled, 0.3 * 8000 / rate) < 1e-3);
  CHECK(resample({}, 8000, rate).empty());
}

TEST_CASE("HDF rows are the same in every kind of storage") {
  const HdfFile file(made("kinds.hdf"));
  const HdfArray array = file.array(GENERATE("contiguous", "big_endian", "half", "unsigned", "chunked"));
  CHECK(array.shape() == Shape{5, 3});
  CHECK(to_literal(array.read(3, 5).cast(DType::int32)) == "[[9, 10, 11], [12, 13, 14]]");
  CHECK(array.read(5, 5).shape() == Shape{0, 3});
  CHECK_REFUSED(array.read(4, 6), "kinds.hdf: cannot read");
  const Array all = array.read_all();
  CHECK(holds_in_all_threads([&] { return array.read(1, 4) == all.slice(1, 4); }));
}

TEST_CASE("HDF strings, booleans, groups and attributes are read") {
  const HdfFile file(made("kinds.hdf"));
  CHECK(to_literal(file.array("strings/variable").read_all()) == "['Bär', '']");
  CHECK(to_literal(file.array("strings/fixed").read_all()) == "['Bär', '']");
  CHECK(to_literal(file.array("flags").read(1, 3)) == "[False, True]");
  CHECK(file.children("strings") == Strings{"fixed", "variable"});
  CHECK(to_literal(file.attribute("/", "dim").value()) == "3");
  CHECK(to_literal(file.attribute("strings", "size").value()) == "[7, 2]");
  CHECK_FALSE(file.attribute("strings", "dim"));
  CHECK_FALSE(file.attribute("no/such/group", "dim"));
  CHECK_REFUSED(file.array("no/such"), "no such dataset");
}

TEST_CASE("an HDF file cannot lead to other files or claim what it does not hold") {
  const test::ScratchFolder folder;
  HdfWriter other(folder.path() / "other.hdf");
  other.append("data", Array::of<float>({1}));
  other.commit();
  const std::string bytes = test::bytes_of(made("kinds.hdf"));
  const HdfFile file(folder.write("kinds.hdf", bytes));
  CHECK_REFUSED(file.array("link"), "a link to another file");
  CHECK_REFUSED(file.array("soft_link"), "cannot read 'soft_link'");
  CHECK_REFUSED(file.array("external"), "lies in other files");
  CHECK_REFUSED(file.array("claimed").read_all(), "unpacks to more than");
  CHECK_REFUSED(HdfFile(folder.write("cut.hdf", bytes.substr(0, 5000))), "cut.hdf: not an HDF5 file, or cut off");
}

TEST_CASE("what is appended to an HDF file reads back") {
  const test::ScratchFolder folder;
  const Path path = folder.path() / "x.hdf";
  const HdfFile kinds(made("kinds.hdf"));
  const Strings names{"half", "chunked", "flags", "strings/variable"};
  HdfWriter writer(path);
  for (const std::string& name : names) {
    writer.append(name, kinds.array(name).read(0, 1));
    writer.append(name, kinds.array(name).read(1, kinds.array(name).shape()[0]));
  }
  // Enough to fill the buffer twice, from an array that changes after each call.
  const Array row = Array::of(std::vector<int32_t>(1000), {1, 1000});
  for (int32_t i = 0; i < 600; ++i) {
    row.values<int32_t>()[0] = i;
    writer.append("targets/data/long", row);
  }
  writer.append("no_rows", Array(DType::string, {0}));
  writer.append("no_columns", Array(DType::float32, {2, 0}));
  writer.set_attribute("targets/size", "long", Array::of<int64_t>({7, 2}));
  writer.set_attribute("flags", "note", Array::of<std::string>({"Bär"}, {}));
  CHECK_THROWS_AS(writer.append("flags", row), Error);
  CHECK_FALSE(std::filesystem::exists(path));
  writer.commit();

  const HdfFile file(path);
  for (const std::string& name : names) {
    CHECK(file.array(name).read_all() == kinds.array(name).read_all());
  }
  const int32_t i = GENERATE(0, 300, 599);
  CHECK(file.array("targets/data/long").read(i, i + 1).values<int32_t>()[0] == i);
  CHECK(file.array("no_rows").read_all().shape() == Shape{0});
  CHECK(file.array("no_columns").read_all().shape() == Shape{2, 0});
  CHECK(file.children("targets") == Strings{"data", "size"});
  CHECK(to_literal(file.attribute("targets/size", "long").value()) == "[7, 2]");
  CHECK(to_literal(file.attribute("flags", "note").value()) == "'Bär'");
}

TEST_CASE("more files can be in use than there are descriptors") {
  const test::ScratchFolder folder;
  const std::string hdf = test::bytes_of(made("kinds.hdf"));
  const test::ResourceLimit limit(RLIMIT_NOFILE, 350);
  std::vector<HdfArray> arrays;
  std::vector<ZipArchive> archives;
  for (int i = 0; i < 360; ++i) {
    const HdfFile file(folder.write(fmt::format("{}.hdf", i), hdf));
    arrays.insert(arrays.end(), {file.array("contiguous"), file.array("chunked")});
    archives.emplace_back(made("audio.zip"));
  }
  CHECK(std::ranges::all_of(arrays, [](const HdfArray& array) { return array.read(1, 2).size() == 3; }));
  CHECK(std::ranges::all_of(archives, [](const ZipArchive& zip) { return zip.read("sine.ogg").starts_with("Ogg"); }));

  folder.write("0.hdf", hdf + "more");
  CHECK_REFUSED(arrays[0].read(0, 1), "0.hdf: the file was changed while it was in use");
  CHECK_REFUSED(arrays[1].read(0, 1), "0.hdf: the file was changed while it was in use");
}

}  // namespace
}  // namespace rtrain
