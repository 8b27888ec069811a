#include "data/provenance.h"

#include <catch2/generators/catch_generators.hpp>
#include <chrono>

#include "base/log.h"
#include "data/fingerprint.h"
#include "data/hdf_example_writer.h"
#include "data/workspace.h"
#include "formats/support.h"

namespace rtrain::test {
namespace {

using Written = std::vector<std::string>;

// Its vocabulary knows no word of the texts.
std::string unknown_words(const std::string& file) {
  return fmt::format("{{class: LmDataset, corpus_file: {}, orth_vocab: {{labels: [UNK]}}}}", file);
}

Written written(Dataset& dataset, int64_t index, const std::string& key = "data") {
  return dataset.open(1, {}).corpus->written_texts(index, key);
}

void write_ids(const Path& file, const Ids& ids, int64_t classes) {
  HdfExampleWriter writer(file, {{"data", {.dtype = DType::int32, .classes = classes}}});
  writer.add({"tag", {{"data", Array::of(ids)}}});
  writer.commit();
}

TEST_CASE("a text comes through every dataset as it was written") {
  Workspace workspace;
  workspace.write("a.txt", "one\n\n Two,  three \r\n");
  const std::string inner = unknown_words("a.txt");
  const std::string outer =
      GENERATE("{}", "{{class: ConcatDataset, datasets: [{}]}}", "{{class: VariableDataset, dataset: {}}}",
               "{{class: MultiProcDataset, sharding_method: dedicated, dataset: {}}}",
               "{{class: DistributeFilesDataset, files: [a.txt], dataset: {}}}",
               "{{class: CombinedDataset, datasets: {{m: {}}}, data_map: {{m: {{data: data}}}}}}",
               "{{class: MetaDataset, datasets: {{m: {}}}, data_map: {{data: [m, data]}}}}");
  CHECK(written(workspace.train(fmt::format(fmt::runtime(outer), inner)), 1) == Written{"Two,  three"});
}

TEST_CASE("joined sequences have their texts joined as their labels are") {
  Workspace workspace;
  workspace.write("a.txt", "one\ntwo\n");
  workspace.write("list.txt", "line-1;line-0\n");
  const auto joined = [&](const std::string& member) {
    return written(workspace.train("{class: ConcatSeqsDataset, seq_list_file: list.txt, dataset: " + member + "}"), 0);
  };
  CHECK(joined(unknown_words("a.txt")) == Written{"two one"});
  CHECK(joined(lines("", "a.txt")) == Written{"twoone"});
}

TEST_CASE("n-best lists and recordings keep their texts, and ids have none") {
  Workspace workspace;
  workspace.write("hyps.py", "{'a': [(-2, 'x y'), (-1, 'z')]}");
  Dataset& lists = workspace.train("{class: TextDictDataset, filename: hyps.py, vocab: {labels: [UNK]}}");
  CHECK(written(lists, 0) == Written{"z"});
  CHECK(written(lists, 0, "data_flat") == Written{"x y", "z"});

  workspace.write_wav("a.wav", std::vector<int16_t>(4000), 8000);
  workspace.write("all.jsonl", R"({"audio": "a.wav", "text": "Hi there"})");
  Dataset& spoken =
      workspace.train("{class: ManifestDataset, path: all.jsonl, targets: {labels: [UNK]}}", "batch_size: 9");
  CHECK(written(spoken, 0, "classes") == Written{"Hi there"});
  CHECK(Loader(spoken, workspace.rules(), {}).next()->audio_seconds == 0.5);
  CHECK(written(workspace.train("{class: StaticDataset, data: [{data: [1]}]}"), 0).empty());
}

TEST_CASE("a corpus's fingerprint is of its content, however that is saved") {
  Workspace workspace;
  const auto fingerprint = [&](const std::string& file, const std::string& bytes) {
    workspace.write(file, bytes);
    return fingerprint_of(
        *workspace.train("{class: ConcatDataset, datasets: [" + lines("", file) + "]}").open(1, {}).corpus);
  };
  const std::string first = fingerprint("a.txt", "one\ntwo\n");
  CHECK(fingerprint("b.gz", gzipped("one\r\ntwo")) == first);
  CHECK(fingerprint("a.txt", "one\ntwp\n") != first);
  CHECK(fingerprint("a.txt", "two\none\n") != first);
}

TEST_CASE("a change to a file that is held in memory is reported at the next epoch") {
  Workspace workspace;
  log::copy_to_file(workspace.path() / "log");
  const Path file = workspace.write("a.txt", "one\n");
  Dataset& dataset = workspace.train(lines("", "a.txt"));
  last_write_time(file, last_write_time(file) - std::chrono::hours(1));
  dataset.open(1, {});
  CHECK(workspace.read("log").empty());
  workspace.write("a.txt", "three\n");
  CHECK(texts_of(dataset, 2) == Written{"one"});
  CHECK_THAT(workspace.read("log"), Catch::Matchers::ContainsSubstring("a.txt: was changed"));
}

TEST_CASE("a change to a file that is read during the run is an error") {
  Workspace workspace;
  const Path file = workspace.path() / "a.hdf";
  write_ids(file, {1, 2}, 9);
  write_ids(workspace.path() / "b.hdf", {2, 1}, 9);
  Dataset& ids = workspace.train("{class: HDFDataset, files: a.hdf}");
  last_write_time(file, last_write_time(file) - std::chrono::hours(1));
  CHECK(ids_of(examples_of(ids)[0]) == Ids{1, 2});
  workspace.write("a.hdf", workspace.read("b.hdf"));
  CHECK_REFUSED(examples_of(ids), "a.hdf: the file was changed");

  workspace.write_wav("a.wav", std::vector<int16_t>(100), 8000);
  workspace.write("all.jsonl", R"({"audio": "a.wav"})");
  Dataset& spoken = workspace.train("{class: ManifestDataset, path: all.jsonl}");
  workspace.write_wav("a.wav", std::vector<int16_t>(101), 8000);
  CHECK_REFUSED(examples_of(spoken), "a.wav: the file was changed");
}

TEST_CASE("the dim 1 of an HDF file is only a placeholder") {
  Workspace workspace;
  write_ids(workspace.path() / "zeros.hdf", {0, 0}, 1);
  write_ids(workspace.path() / "ids.hdf", {0, 4}, 1);
  const auto classes = [&](const std::string& files, const std::string& rest = "") {
    return workspace.train("{class: HDFDataset, files: " + files + "}", rest).schema().at("data").classes;
  };
  CHECK(classes("zeros.hdf") == 1);
  CHECK_FALSE(classes("ids.hdf"));
  CHECK(classes(GENERATE("zeros.hdf", "ids.hdf", "[zeros.hdf, ids.hdf]"), "extern_data: {data: {dim: 5}}") == 5);
}

TEST_CASE("a misspelt key is refused in a dataset that is only described") {
  Workspace workspace;
  CHECK_REFUSED(workspace.load("dev: {class: ManifestDataset, path: gone, audoi: {}}").describe("dev"), "'audio'");
}

}  // namespace
}  // namespace rtrain::test
