"""Plug-ins in C++, built against an rtrain that is installed outside the checkout."""

import json
import os
import subprocess
from pathlib import Path

import conftest
import pytest
from conftest import Project

# One class of each other kind.
EVERY_KIND = r"""
#include <ATen/TensorOperators.h>
#include <rtrain/data.h>
#include <rtrain/network.h>

using namespace rtrain;

struct Digits : Vocabulary {
  int64_t size() const override { return 10; }
  std::string label(int64_t id) const override { return std::to_string(id); }
  std::vector<int32_t> encode(std::string_view text, Rng*) const override {
    std::vector<int32_t> ids;
    for (const char c : text) ids.push_back(c - '0');
    return ids;
  }
  std::string decode(std::span<const int32_t> ids) const override { return fmt::format("{} digits", ids.size()); }
  std::span<const int32_t> without_affixes(std::span<const int32_t> ids) const override { return ids; }
  std::optional<int32_t> unknown_id() const override { return {}; }
  std::optional<int32_t> bos_id() const override { return {}; }
  std::optional<int32_t> eos_id() const override { return {}; }
};

struct Squares : Corpus {
  explicit Squares(const Options& options)
      : count(options.at_least("count", 1)), vocab(make_vocabulary(options.at("vocab"))) {}
  Schema schema() const override { return {{"data", Field::labels(vocab)}}; }
  int64_t size() const override { return count; }
  std::string tag(int64_t i) const override { return fmt::format("square-{}", i); }
  double sort_key(int64_t i) const override { return double(i); }
  Example get(int64_t i, Rng& rng) const override {
    return {tag(i), {{"data", Array::of(vocab->encode(std::to_string(i * i), &rng))}}};
  }
  int64_t count;
  VocabularyPtr vocab;
};

struct Size : Loss {
  Size(const Options& options, NodeBuilder& build) : longest(options.get("longest", 9)) { build.dense_input("from"); }
  LossValue forward(const Inputs& inputs, Context&) const override {
    if (inputs[0].layout->max_length() > longest) throw Error("too many digits");
    return {inputs[0].values.square().sum(), inputs[0].layout->rows()};
  }
  int64_t longest;
};

struct Sevens : Scorer {
  struct Run : Scoring {
    LabelScores scores(const std::vector<int64_t>& hypotheses) override {
      std::vector<float> row(11, -99);
      row[7] = 99;
      row[10] = 0;
      return {to_tensor(Array::of(row)).expand({std::ssize(hypotheses), -1})};
    }
    void extend(const Extensions&) override {}
  };
  std::unique_ptr<Scoring> start(const Sources&, Context&) const override { return std::make_unique<Run>(); }
};

struct Halve : UpdateRule {
  void apply(const Update& update) const override {
    for (const at::Tensor& parameter : update.parameters) parameter.detach().mul_(0.5 + 0.5 * update.skip);
  }
  bool continues(const ParameterState&) const override { return true; }
  Value::Dict options() const override { return {}; }
};

struct Count : TextMetric {
  Counts count(std::string_view text, std::string_view) const override { return {text.empty() ? 0.0 : 1.0}; }
  double value(const Counts& total) const override { return total[0]; }
  bool higher_is_better() const override { return true; }
};

RTRAIN_PLUGIN(registry) {
  registry.add<VocabularyClass>("Digits", [](const Options&) { return std::make_shared<Digits>(); });
  registry.add<DatasetClass>("Squares", {[](const Options& options, const OrderingOptions& ordering) {
    return make_ordered(std::make_shared<Squares>(options), ordering);
  }});
  registry.add<LossClass>("size", maker_of<Size>());
  registry.add<ScorerClass>("sevens", [](const Options&, NodeBuilder&, const Alphabet&) {
    return std::make_unique<Sevens>();
  });
  registry.add<OptimizerClass>("halve", [](const Options&) { return std::make_shared<Halve>(); });
  registry.add<MetricClass>("count", [](const Options&) { return std::make_unique<Count>(); });
}
"""

USES_EVERY_KIND = """
plugins: [my-node/build/libmy_node.so, my-node/build/libevery_kind.so]
train: {class: Squares, count: 5, vocab: Digits}
network:
  logits: {class: embedding, from: data, out_dim: 11}
  snaked: {class: snake, from: logits}
  best:   {class: ctc_search, from: logits, vocab_of: data, scorers: {sevens: sevens}}
losses: {size: {class: size, from: logits}}
metrics: {count: {class: count, from: best, target: data}}
outputs: {best: best}
optimizer: halve
batch_size: 100
num_epochs: 2
model: run/epoch
"""


def call(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with an installed rtrain, and with the built project of `new-plugin`."""
    folder = tmp_path_factory.mktemp("plugins")
    call(folder, "cmake", "--install", Path(conftest.RTRAIN).parent, "--prefix", folder / "prefix")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conftest, "RTRAIN", str(folder / "prefix/bin/rtrain"))
        project = Project(folder)
        assert f"-DCMAKE_PREFIX_PATH={folder}/prefix" in project.run("new-plugin", "my-node/").stderr
        project.write("my-node/every_kind.cpp", EVERY_KIND)
        with (folder / "my-node/CMakeLists.txt").open("a") as file:
            file.write(
                "add_library(every_kind MODULE every_kind.cpp)\ntarget_link_libraries(every_kind rtrain::plugin)\n"
            )
        call(folder / "my-node", "cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={folder}/prefix")
        call(folder / "my-node", "cmake", "--build", "build")
        project.write("config.yaml", USES_EVERY_KIND)
        yield project


def test_a_new_project_passes_its_test_and_trains(installed):
    assert "100% tests passed" in call(installed / "my-node", "ctest", "--test-dir", "build", "--output-on-failure")
    installed.run("train", "my-node/config.yaml")
    assert installed.events("epoch", "my-node/run")[-1]["scores"]["train_loss_error"] < 1e-6
    assert "already" in installed.run("new-plugin", "my-node", status=2).stderr


def test_a_plug_in_adds_every_kind_of_class(installed):
    installed.train()
    first, second = (epoch["scores"]["train_loss_size"] for epoch in installed.events("epoch"))
    assert second == pytest.approx(first / 4)
    assert installed.run("eval", "config.yaml", "--dataset", "train").stdout.endswith("train_count 5\n")
    lines = installed.run("forward", "config.yaml", "--dataset", "train", "--format", "jsonl").stdout.splitlines()
    assert [json.loads(line)["best"][0]["labels"] for line in lines] == [[7]] * 5


def test_its_classes_are_checked_suggested_and_listed(installed):
    for change, message in ("network.snaked.class=snak", "'snake'"), ("network.snaked.alfa=2", "'alpha'"):
        assert f"did you mean {message}" in installed.run("check", "config.yaml", sets=[change], status=2).stderr
    schema = installed.run("schema", "config.yaml").stdout
    assert all(f'"{name}"' in schema for name in ["snake", "size", "Squares", "Digits", "sevens", "halve", "count"])


def test_a_crash_report_names_its_class_and_replays_only_with_permission(installed):
    failed = installed.train("losses.size.longest=1", "model=crashed/epoch", status=1)
    (report,) = installed.crash_reports("crashed")
    assert (report["node"], report["culprit_seq_tags"]) == ("losses.size", ["square-4"])
    assert f"rtrain replay {report['folder']} --allow-code" in failed.stderr
    assert "--allow-code" in installed.run("replay", report["folder"], status=2).stderr
    assert "too many digits" in installed.run("replay", report["folder"], "--allow-code", status=1).stderr


def test_a_library_that_does_not_suit_is_refused_with_the_reason(installed):
    installed.write("old.c", 'const char* rtrain_plugin_interface(void) { return "0.0.1"; }')
    installed.write("other.c", "int nothing;")
    for name in "old", "other":
        call(installed.folder, os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", f"{name}.so", f"{name}.c")
    (installed / "twice.so").write_bytes((installed / "my-node/build/libmy_node.so").read_bytes())
    for name, message in [
        ("old.so", "built for another version of rtrain, 0.0.1"),
        ("other.so", "is no plug-in"),
        ("old.c", "does not load"),
        ("gone.so", "there is no such file"),
        ("my-node/build/libmy_node.so, twice.so", "there is already a node class 'snake'"),
    ]:
        assert message in installed.run("check", "config.yaml", sets=[f"plugins=[{name}]"], status=2).stderr


def test_without_the_python_part_one_line_says_how_to_get_it(installed):
    (installed / "prefix/lib/rtrain/librtrain_python.so").unlink(missing_ok=True)
    sets = ["network.mine={class: python, from: logits, module: 'mine.py:Mine'}"]
    (line,) = installed.run("check", "config.yaml", sets=sets, status=2).stderr.splitlines()
    assert "network.mine.class: this needs the python part of rtrain, which is not installed" in line
    assert "scripts/setup --python" in line
