#include "data/ordering.h"

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>

#include "data/datasets/file_groups.h"
#include "data/shuffle.h"
#include "data/workspace.h"
#include "formats/support.h"

namespace rtrain::test {
namespace {

using Texts = std::vector<std::string>;

void write_parts(const Workspace& workspace) {
  for (int part = 1; part <= 5; ++part) {
    std::string text;
    for (int line = 0; line < 3 * part + 1; ++line) {
      text += fmt::format("{}.{}\n", part, line);
    }
    workspace.write(fmt::format("part{}.txt", part), text);
  }
}

std::string distributed(const std::string& options) {
  return fmt::format(
      "{{class: DistributeFilesDataset, files: [part1.txt, part2.txt, part3.txt, part4.txt, part5.txt], "
      "dataset: {}, {}}}",
      lines("seq_ordering: random", "'${files}'"), options);
}

// Each way in which an epoch comes about.
std::vector<std::string> all_kinds() {
  const std::string shuffled = lines("seq_ordering: 'sort_bin_shuffle_x2:.9', partition_epoch: 3");
  const std::string files = distributed("seq_ordering: random, partition_epoch: 2");
  const auto meta = [](const std::string& member, const std::string& options) {
    return fmt::format("{{class: MetaDataset, datasets: {{a: {}}}, data_map: {{data: [a, data]}}, {}}}", member,
                       options);
  };
  return {
      shuffled,
      files,
      lines("seq_ordering: random, repeat_epoch: 2, epoch_wise_filter: {1-2: {max_mean_len: 6}}"),
      meta(shuffled, "seq_ordering: 'laplace:3', partition_epoch: 2"),
      meta(files, "seq_order_control_dataset: a"),
      fmt::format("{{class: ConcatDataset, datasets: [{}, {}]}}", shuffled, files),
      fmt::format("{{class: CombinedDataset, datasets: {{a: {}, b: {}}}, seq_ordering: random_dataset, "
                  "data_map: {{a: {{data: data}}, b: {{data: data}}}}}}",
                  shuffled, files),
      fmt::format("{{class: MultiProcDataset, dataset: {}, num_workers: 3, sharding_method: dedicated}}", files),
      fmt::format("{{class: VariableDataset, period: 3, from_epoch: {{1: {}, 2: {}}}}}", files,
                  lines("seq_ordering: random", "'part${epoch}.txt'")),
      "{class: TextWindowsDataset, corpus_file: lines.txt, orth_vocab: Utf8ByteTargets, window: 5, num_windows: 13}"};
}

TEST_CASE("the shuffles draw as NumPy's and Python's do") {
  Indices items = all_indices(10);
  std::mt19937 generator(1);
  numpy_shuffle(items, generator);
  CHECK(items == Indices{2, 9, 6, 4, 0, 3, 1, 7, 8, 5});
  items = all_indices(10);
  python_shuffle(items, 1);
  CHECK(items == Indices{6, 8, 9, 7, 5, 3, 0, 4, 1, 2});
}

TEST_CASE("shards take the sequences of the whole epoch in turn, whatever the datasets") {
  Workspace workspace;
  write_parts(workspace);
  for (const std::string& kind : all_kinds()) {
    Dataset& dataset = workspace.train(kind);
    for (const auto& [epoch, count] : {std::pair{1, 2}, {2, 3}, {5, 40}}) {
      CAPTURE(kind, epoch, count);
      const Texts whole = texts_of(dataset, epoch);
      REQUIRE_FALSE(whole.empty());
      Texts dealt(whole.size());
      for (int64_t shard = 0; shard < count; ++shard) {
        int64_t position = shard;
        for (const std::string& text : texts_of(dataset, epoch, {shard, count})) {
          dealt.at(position) = text;
          position += count;
        }
      }
      CHECK(dealt == whole);
    }
  }
}

TEST_CASE("an epoch does not depend on the epochs that ran before it") {
  Workspace workspace;
  write_parts(workspace);
  for (const std::string& kind : all_kinds()) {
    CAPTURE(kind);
    const Texts fresh = texts_of(workspace.train(kind), 4);
    Dataset& used = workspace.train(kind);
    for (const int64_t epoch : {1, 2, 9, 3}) {
      CHECK(texts_of(used, epoch) != fresh);
    }
    CHECK(texts_of(used, 4) == fresh);
  }
}

TEST_CASE("the epochs of a partition hold each sequence once, under every ordering") {
  const std::string ordering = GENERATE("reverse", "sorted_reverse", "random:2", "laplace:500", "laplace:.7:3",
                                        "sort_bin_shuffle:1", "sort_bin_shuffle_x2:.1000");
  const int64_t partitions = GENERATE(4, 103);
  Workspace workspace;
  const Texts corpus = texts_of(workspace.train(lines()));
  Dataset& dataset =
      workspace.train(lines(fmt::format("seq_ordering: '{}', partition_epoch: {}", ordering, partitions)));
  Texts seen;
  for (int64_t epoch = partitions + 1; epoch <= 2 * partitions; ++epoch) {
    std::ranges::copy(texts_of(dataset, epoch), std::back_inserter(seen));
  }
  CHECK(std::ranges::is_permutation(seen, corpus));
}

TEST_CASE("files are dealt in order into bins, none of them empty") {
  Rng rng(3);
  for (int round = 0; round < 300; ++round) {
    std::vector<int64_t> sizes(rng.between(1, 9));
    std::ranges::generate(sizes, [&] { return rng.between(0, 3) * (rng.uniform() < 0.2 ? 100 : 1); });
    Indices dealt;
    for (const Indices& bin : datasets::deal_into_bins(sizes, rng.between(1, std::ssize(sizes)))) {
      REQUIRE_FALSE(bin.empty());
      dealt.insert(dealt.end(), bin.begin(), bin.end());
    }
    REQUIRE(dealt == all_indices(std::ssize(sizes)));
  }
}

TEST_CASE("a broken file that is loaded ahead fails only its own epoch") {
  Workspace workspace;
  write_parts(workspace);
  workspace.write("part2.txt", "\xff\n");
  Dataset& dataset = workspace.train(distributed("partition_epoch: 5, preload_next_n_sub_epochs: 2"));
  CHECK(texts_of(dataset, 1).size() == 4);
  CHECK_REFUSED(texts_of(dataset, 2), "part2.txt");
  CHECK(texts_of(dataset, 3).size() == 10);
}

TEST_CASE("a variable dataset keeps its latest datasets open") {
  Workspace workspace;
  write_parts(workspace);
  Dataset& dataset =
      workspace.train(fmt::format("{{class: VariableDataset, period: 3, dataset_lru_cache_size: 2, dataset: {}}}",
                                  lines("", "'part${epoch}.txt'")));
  const CorpusPtr first = dataset.open(1, {}).corpus;
  const CorpusPtr second = dataset.open(2, {}).corpus;
  CHECK(dataset.open(4, {}).corpus == first);
  dataset.open(3, {});
  CHECK(dataset.open(1, {}).corpus == first);
  CHECK(dataset.open(2, {}).corpus != second);
}

TEST_CASE("a template that computes with the epoch is built anew when the result changes") {
  Workspace workspace;
  Dataset& dataset = workspace.train("{class: VariableDataset, dataset: {class: Task12AXDataset, num_seqs: count}}",
                                     "vars: {count: 2 * epoch}");
  CHECK(tags_of(dataset, 1).size() == 2);
  CHECK(tags_of(dataset, 3).size() == 6);
}

// The expected values are what RETURNN gives for recordings of these lengths.
TEST_CASE("epoch_wise_filter keeps the fewest shortest sequences that reach the mean length") {
  Workspace workspace;
  workspace.write("short.txt", "00000\n1\n2222222\n333\n444\n555555555\n66\n77777777\n");
  const auto kept = [&](const std::string& filter, int64_t epoch = 1, const std::string& options = "") {
    std::string digits;
    const std::string dataset = lines(options + "epoch_wise_filter: " + filter, "short.txt");
    for (const std::string& text : texts_of(workspace.train(dataset), epoch)) {
      digits += text[0];
    }
    return digits;
  };
  CHECK(kept("{1: {max_mean_len: 0.5}}") == "1");
  CHECK(kept("{1-2: {max_mean_len: 1.5}}") == "16");
  CHECK(kept("{1-2: {max_mean_len: 1.6}, use_new_filter: true}", 2) == "136");
  CHECK(kept("{1-2: {max_mean_len: 1.6}}", 3) == "01234567");
  CHECK(kept("{2-: {max_mean_len: 3}}", 9) == "012346");
  CHECK(kept("{1-2: {max_mean_len: 4}, 1-3: {max_mean_len: 2}}") == "136");
  CHECK(kept("{1: {max_mean_len: 2}}", 1, "seq_ordering: reverse, ") == "631");
  CHECK(kept("{1: {max_mean_len: 3}}", 1, "partition_epoch: 2, ") == "013");
  CHECK_REFUSED(kept("{5-1: {max_mean_len: 3}}"), "range of epochs");
  CHECK_REFUSED(kept("{1: {max_mean_len: 3, subdirs: [a]}}"), "subdirs");
}

TEST_CASE("a filter file keeps its sequences however its lines end") {
  Workspace workspace;
  workspace.write("keep.txt", "line-7 \r\nline-2\r\n\r\nline-9");
  CHECK(tags_of(workspace.train(lines("seq_list_filter_file: keep.txt"))) == Tags{"line-2", "line-7", "line-9"});
  workspace.write("keep.txt", "line-7\rline-2\r");
  CHECK_REFUSED(workspace.train(lines("seq_list_filter_file: keep.txt")), "keep.txt: its lines end in CR alone");
}

TEST_CASE("wrong ordering options are refused") {
  Workspace workspace;
  workspace.write("other.txt", "nobody\n");
  workspace.write("lens.py", "{'line-0': 3}");
  for (const char* ordering : {"laplace:0", "laplace:.x", "laplace:2:3:4", "sorted:2", "random:", "interleave"}) {
    CHECK_REFUSED(workspace.train(lines(fmt::format("seq_ordering: '{}'", ordering))), "is not an ordering");
  }
  CHECK_REFUSED(workspace.train(lines("partition_epoch: 2, repeat_epoch: 2")), "does not go with");
  CHECK_REFUSED(tags_of(workspace.train(lines("seq_list_filter_file: other.txt"))), "none of its tags");
  CHECK_REFUSED(tags_of(workspace.train(lines("seq_ordering: sorted, seq_order_seq_lens_file: lens.py"))), "'line-1'");
}

}  // namespace
}  // namespace rtrain::test
