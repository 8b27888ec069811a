#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <set>

#include "data/hdf_example_writer.h"
#include "data/input_dataset.h"
#include "data/input_recordings.h"
#include "data/source.h"
#include "data/statistics.h"
#include "data/workspace.h"
#include "formats/support.h"

namespace rtrain::test {
namespace {

using Texts = std::vector<std::string>;

std::vector<int16_t> tone(int count) {
  std::vector<int16_t> samples(count);
  for (int t = 0; t < count; ++t) {
    samples[t] = int16_t(8192 * std::sin(0.1 * t));
  }
  return samples;
}

Lengths lengths_of(Dataset& dataset, const LoadRequest& request = {}) {
  Lengths lengths;
  for (const Example& example : examples_of(dataset, request)) {
    lengths.push_back(example.data.at("data").length());
  }
  return lengths;
}

TEST_CASE("text windows run across lines and cover their range once") {
  Workspace workspace;
  workspace.write("text.txt", GENERATE("abcd\n\nefghijk\nlmnop\n",
                                       "\xef\xbb\xbf"
                                       "abcd\r\n\r\nefghijk\r\nlmnop"));
  const auto windows = [&](const std::string& options) -> Dataset& {
    return workspace.train("{class: TextWindowsDataset, corpus_file: text.txt, orth_vocab: Utf8ByteTargets, " +
                           options + "}");
  };
  CHECK(texts_of(windows("window: 8")) == Texts{"abcd\n\nef", "ghijk\nlm", "nop"});
  CHECK(texts_of(windows("window: 4, step: 3, range: [0.5, 1]")) == Texts{"ijk\n", "\nlmn", "nop"});
  CHECK(texts_of(windows("window: 2, step: 9, range: [0, 0.5]")) == Texts{"ab"});
  CHECK(ids_of(examples_of(windows("window: 8")).back(), "classes") == Ids{'o', 'p', '\n'});

  const Texts drawn = texts_of(windows("window: 7, num_windows: 60, range: [0, 0.5]"));
  CHECK(drawn.size() == 60);
  CHECK(std::set(drawn.begin(), drawn.end()) == std::set<std::string>{"abcd\n\ne", "bcd\n\nef", "cd\n\nefg"});
  CHECK_REFUSED(windows("window: 20, num_windows: 1"), "only 20 labels");
  CHECK_REFUSED(windows("window: 2, range: [0.9, 0.1]"), "rising");
}

TEST_CASE("the 1-2-AX task answers R for A-X after a 1 and for B-Y after a 2") {
  Workspace workspace;
  Dataset& dataset = workspace.train("{class: Task12AXDataset, num_seqs: 20}");
  CHECK(dataset.schema().at("data").dim() == 9);
  int64_t hits = 0;
  for (const Example& example : examples_of(dataset)) {
    const Ids one_hot = ids_of(example);
    std::string symbols;
    Ids expected;
    for (auto frame = one_hot.begin(); frame != one_hot.end(); frame += 9) {
      symbols += "123ABCXYZ"[std::find(frame, frame + 9, 1) - frame];
      expected.push_back(symbols.ends_with(symbols.at(symbols.find_last_of("12")) == '1' ? "AX" : "BY") ? 1 : 0);
    }
    CHECK(ids_of(example, "classes") == expected);
    hits += std::ranges::count(expected, 1);
  }
  CHECK(hits > 20);
  CHECK(lengths_of(dataset, {.epoch = 2}) != lengths_of(dataset));
  Dataset& fixed = workspace.train("{class: Task12AXDataset, num_seqs: 20, fixed_random_seed: 5}");
  CHECK(lengths_of(fixed, {.epoch = 2}) == lengths_of(fixed));
}

TEST_CASE("a manifest lists recordings relative to itself, and converts them only if asked") {
  Workspace workspace;
  create_directory(workspace.path() / "corpus");
  workspace.write_wav("corpus/a.wav", tone(1600), 16000);
  workspace.write_wav("corpus/b.wav", tone(800), 8000, 2);
  workspace.write("corpus/all.jsonl",
                  "{\"audio\": \"a.wav\", \"text\": \"hi\", \"id\": 7}\r\n\r\n{\"audio\": \"b.wav\", \"text\": \"\"}");
  const auto manifest = [&](const std::string& audio) -> Dataset& {
    return workspace.train(
        "{class: ManifestDataset, path: corpus/all.jsonl, targets: Utf8ByteTargets, seq_ordering: sorted, audio: " +
        audio + "}");
  };
  Dataset& converted = manifest("{sample_rate: 8000, resample: true, downmix: true}");
  CHECK(tags_of(converted) == Tags{"b.wav", "7"});
  CHECK(lengths_of(converted) == Lengths{400, 800});
  CHECK(ids_of(examples_of(converted)[1], "classes") == Ids{'h', 'i'});
  CHECK_REFUSED(tags_of(manifest("{}")), "b.wav: has 2 channels");
  CHECK_REFUSED(tags_of(manifest("{sample_rate: 8000, downmix: true}")), "a.wav: is sampled at 16000 Hz");

  for (const auto& [line, cause] : {std::pair{R"({"audio": "c.wav", "text": ""})", "all.jsonl:1: there is no file"},
                                    {R"({"audio": "a.wav"})", "no 'text'"},
                                    {R"({"audio": "a.wav", "text": "", "offset": -1})", "offset"},
                                    {R"(["a.wav"])", "one JSON object"}}) {
    workspace.write("corpus/all.jsonl", line);
    CHECK_REFUSED(manifest("{}"), cause);
  }
}

TEST_CASE("speed perturbation is drawn for each sequence, reproducibly, and never for --input") {
  Workspace workspace;
  workspace.write_wav("a.wav", tone(1000), 8000);
  workspace.write_wav("stereo.wav", tone(4000), 16000, 2);
  workspace.write("all.jsonl", R"({"audio": "a.wav"})");
  const auto perturbed = [&](const std::string& speeds) -> Dataset& {
    return workspace.train(
        "{class: ManifestDataset, path: all.jsonl, repeat_epoch: 30, audio: {sample_rate: 8000, speed_perturbation: " +
        speeds + "}}");
  };
  const Lengths chosen = lengths_of(perturbed("[0.8, 1, 1.25]"));
  CHECK(std::set(chosen.begin(), chosen.end()) == std::set<int64_t>{800, 1000, 1250});

  Dataset& ranged = perturbed("{min: 0.8, max: 1.25}");
  const Lengths drawn = lengths_of(ranged);
  CHECK(std::set(drawn.begin(), drawn.end()).size() > 20);
  CHECK(std::ranges::min(drawn) >= 800);
  CHECK(std::ranges::max(drawn) <= 1250);
  CHECK(lengths_of(ranged, {.threads = 3}) == drawn);
  CHECK(lengths_of(ranged, {.epoch = 2}) != drawn);

  const Tags files{workspace.path() / "a.wav", workspace.path() / "stereo.wav"};
  const auto input = make_ordered(std::make_shared<InputRecordings>(files, ranged.schema()), OrderingOptions());
  CHECK(tags_of(*input) == files);
  CHECK(lengths_of(*input) == Lengths{1000, 1000});
  CHECK_REFUSED(perturbed("[0]"), "needs factors");
}

TEST_CASE("subword sampling is reproducible, and off unless the dataset asks") {
  const Path pieces = fixture("reference/data/vocab-sentencepiece-unigram");
  const Path codes = fixture("reference/data/vocab-bpe");
  const auto [folder, vocab, sampling] = GENERATE_COPY(table<Path, std::string, std::string>(
      {{pieces, fmt::format("class: SentencePieces, model_file: '{}/spm.model'", pieces), "enable_sampling: true"},
       {codes, fmt::format("bpe_file: '{0}/bpe.codes', vocab_file: '{0}/bpe.vocab'", codes), "dropout: 0.5"}}));
  const std::string start =
      fmt::format("{{class: LmDataset, corpus_file: '{}/corpus.txt', orth_vocab: {{{}, ", folder, vocab);
  Workspace workspace;
  Dataset& plain = workspace.train(start + "}}");
  CHECK(lengths_of(plain, {.epoch = 2}) == lengths_of(plain));

  Dataset& sampled = workspace.train(start + sampling + "}}");
  CHECK(lengths_of(sampled, {.epoch = 2}) != lengths_of(sampled));
  CHECK(texts_of(sampled, 2) == texts_of(sampled, 2));
  CHECK(lengths_of(sampled, {.threads = 3}) == lengths_of(sampled));
}

TEST_CASE("each line of --input is a sequence, treated as the dataset treats its own") {
  Workspace workspace;
  const Tags files{workspace.write("a.txt", " hi \r\n\r\n"), workspace.write("b.txt", "you")};
  const auto input = make_input_lines(files, workspace.train(lines()).schema().at("data"));
  CHECK(tags_of(*input) == Tags{"line-0", "line-1", "line-2"});
  CHECK(texts_of(*input) == Texts{"hi", "", "you"});
  CHECK_REFUSED(make_input_lines(files, {}), "needs a vocabulary");

  const Path folder = fixture("reference/data/translation/corpus");
  Dataset& pairs = workspace.train(fmt::format(
      "{{class: TranslationDataset, path: '{}', file_postfix: train, unknown_label: <UNK>, source_postfix: ' </S>'}}",
      folder));
  CHECK(texts_of(*make_input_lines({folder / "source.train"}, pairs.schema().at("data"))) == texts_of(pairs));
}

TEST_CASE("an unknown word is reported with its file, line and seq tag") {
  Workspace workspace;
  workspace.write("a.txt", "a\n");
  workspace.write("b.txt", "\n\na b\n");
  const std::string start = "{class: LmDataset, corpus_file: [a.txt, b.txt], orth_vocab: {labels: [a]}, ";
  Dataset& dataset = workspace.train(start + "seq_end_symbol: null, unknown_symbol: null}");
  CHECK_REFUSED(tags_of(dataset), "sequence 'line-1'");
  CHECK_REFUSED(tags_of(dataset), "b.txt:3:");
  CHECK_REFUSED(workspace.train(start + "seq_end_symbol: END}"), "seq_postfix");
}

TEST_CASE("every item of an n-best list is checked") {
  Workspace workspace;
  const std::string item = GENERATE("[]", "'text'", "[(1,)]", "[('a', 1)]", "[(1, 'a', 2)]", "[1, 'a']");
  workspace.write("hyps.py", "{'good': [(0, 'a')],\n'odd': " + item + "}");
  CHECK_REFUSED(workspace.train("{class: TextDictDataset, filename: hyps.py, vocab: Utf8ByteTargets}"),
                "hyps.py:2: the item of 'odd'");
}

TEST_CASE("an HDF file gives back what was written, with its label names") {
  const Schema all{{"data", {.frame_shape = {2}}},
                   {"Words", Field::labels(make_word_vocabulary({"a", "ä", "c"}))},
                   {"counts", {.dtype = DType::int64}},
                   {"raw", {.dtype = DType::string, .has_time = false}}};
  Example full{"täg", {}};
  full.data = {{"data", Array::of(std::vector<float>{1, 2, 3, 4}, {2, 2})},
               {"Words", Array::of(Ids{2, 1, 1})},
               {"counts", Array::of(Lengths{-5})},
               {"raw", Array::of(Texts{"\"text\""})}};
  Schema schema;
  std::vector<Example> examples{{"empty", {}}, {full.tag, {}}};
  for (const std::string& key : GENERATE(Tags{"data"}, Tags{"Words"}, Tags{"data", "Words", "counts", "raw"})) {
    schema[key] = all.at(key);
    examples[0].data[key] = empty_value(all.at(key));
    examples[1].data[key] = full.data.at(key);
  }
  examples.resize(GENERATE(0, 2));
  Workspace workspace;
  HdfExampleWriter writer(workspace.path() / "out.hdf", schema);
  for (const Example& example : examples) {
    writer.add(example);
  }
  writer.commit();

  Dataset& dataset = workspace.train("{class: HDFDataset, files: out.hdf}");
  CHECK(std::ranges::equal(examples_of(dataset), examples,
                           [](const Example& a, const Example& b) { return a.tag == b.tag && a.data == b.data; }));
  for (const auto& [key, field] : dataset.schema()) {
    CHECK(field.dim() == schema.at(key).dim());
    CHECK((field.vocab ? field.vocab->label(1) : "") == (key == "Words" ? "ä" : ""));
  }
}

TEST_CASE("members must agree in keys and dims, but not in the width of their numbers") {
  Workspace workspace;
  const auto write = [&](const std::string& name, DType dtype, int64_t classes) {
    HdfExampleWriter writer(workspace.path() / name, {{"data", {.dtype = dtype, .classes = classes}}});
    writer.add({name, {{"data", Array::of(Ids{3}).cast(dtype)}}});
    writer.commit();
  };
  write("narrow.hdf", DType::int8, 5);
  write("wide.hdf", DType::int16, 5);
  write("other.hdf", DType::int8, 6);
  CHECK(texts_of(workspace.train("{class: HDFDataset, files: [narrow.hdf, wide.hdf]}")) == Texts{"\3", "\3"});
  CHECK_REFUSED(workspace.train("{class: HDFDataset, files: [narrow.hdf, other.hdf]}"), "other.hdf: the key 'data'");
  Dataset& variable = workspace.train(
      "{class: VariableDataset, from_epoch: {1: {class: HDFDataset, files: wide.hdf}, "
      "2: {class: HDFDataset, files: narrow.hdf}, 3: {class: HDFDataset, files: other.hdf}}}");
  CHECK(texts_of(variable, 2) == Texts{"\3"});
  CHECK_REFUSED(texts_of(variable, 3), "6 classes");
}

TEST_CASE("joined sequences lose the postfix and are filled up between their parts") {
  Workspace workspace;
  workspace.write("parts.txt", "ab.\n.\ncdef.\nno\n");
  workspace.write("joined.txt", "line-0;line-1;line-2;line-0\nline-3\n");
  const std::string config = fmt::format(
      "{{class: ConcatSeqsDataset, dataset: {}, seq_list_file: joined.txt, remove_in_between_postfix: {{data: 46}}, "
      "repeat_in_between_last_frame_up_to_multiple_of: {{data: 3}}}}",
      lines("", "parts.txt"));
  CHECK(texts_of(workspace.train(config)) == Texts{"abbcdefffab.", "no"});
  workspace.write("joined.txt", "line-3;line-0\n");
  CHECK_REFUSED(texts_of(workspace.train(config)), "part 'line-3': does not end in 46");
  workspace.write("joined.txt", "line-0;line-9\n");
  CHECK_REFUSED(workspace.train(config), "no sequence 'line-9'");
}

TEST_CASE("extern_data completes a schema and is checked against it") {
  Workspace workspace;
  const auto declared = [&](const std::string& entries) {
    return workspace.train("{class: StaticDataset, data: [{ids: [0, 1], x: [[0.5, 1]]}]}", "extern_data: " + entries)
        .schema();
  };
  CHECK_FALSE(declared("{}").at("ids").classes);
  CHECK(declared("{ids: {dim: 7, sparse: true}, x: {dim: 2, shape: [null, 2], dtype: float32}}").at("ids").classes ==
        7);
  CHECK(declared("{ids: {vocab: {labels: [a, b, c]}}}").at("ids").vocab->label(2) == "c");
  CHECK_REFUSED(declared("{x: {dim: 3}}"), "states dim 3");
  CHECK_REFUSED(declared("{x: {sparse: true}}"), "states labels");
  CHECK_REFUSED(declared("{x: {shape: [2]}}"), "another shape");
  CHECK_REFUSED(declared("{x: {dims: 2}}"), "did you mean 'dim'");
  CHECK_REFUSED(declared("{idz: {dim: 2}}"), "did you mean 'ids'");
}

TEST_CASE("a catalog builds only the datasets that are asked for") {
  Workspace workspace;
  Catalog& catalog = workspace.load(fmt::format("train: {}\ndev: {}\neval_datasets: {{more: {}}}",
                                                lines("", "missing.txt"), lines(), lines("seq_odering: random")));
  CHECK(catalog.names() == Tags{"train", "dev", "more"});
  CHECK(std::ranges::is_sorted(lengths_of(catalog.get("dev"))));
  CHECK_REFUSED(catalog.get("more"), "did you mean 'seq_ordering'");
  CHECK_REFUSED(catalog.get("eval"), "the config has train, dev, more");
  CHECK_REFUSED(workspace.train("{class: VariableDataset, dataset: " + lines("oops: 1") + "}"), "oops");
}

TEST_CASE("statistics give lengths, padding and the share of unknown words") {
  Workspace workspace;
  workspace.write("words.txt", "a\na b a\nb a a c\n");
  Dataset& dataset =
      workspace.train("{class: LmDataset, corpus_file: words.txt, orth_vocab: {labels: [UNK, a]}}", "batch_size: 99");
  EpochStatistics statistics(dataset.schema());
  for (const Example& example : examples_of(dataset)) {
    statistics.add(example);
  }
  statistics.add(*Loader(dataset, workspace.rules(), {}).next());
  statistics.set_dropped(0);

  const Value data = statistics.to_value().at("data").at("data");
  CHECK(Lengths{data.at("min").as_int(), data.at("median").as_int(), data.at("max").as_int()} == Lengths{1, 3, 4});
  CHECK(data.at("unknown_rate").as_number() == 3.0 / 8);
  CHECK(data.at("padding").as_number() == 4.0 / 12);
  CHECK_THAT(statistics.to_text(), Catch::Matchers::ContainsSubstring("33.33%   37.50%"));
}

}  // namespace
}  // namespace rtrain::test
