"""Crash reports name the cause, and can be replayed."""

import json
import shutil
import signal

import pytest
from conftest import sentences, wait_until

pytestmark = pytest.mark.device

FRAMES = """
network:
  hidden: {class: linear, from: data, out_dim: 4}
  act:    {class: relu, from: hidden}
  logits: {class: linear, from: act, out_dim: dim(classes)}
losses:
  ce: {class: cross_entropy, from: logits, target: classes}
outputs: {logits: logits}
optimizer: {class: sgd}
learning_rate: 0.01
batch_size: 1000
max_seqs: 4
num_epochs: 1
model: run/epoch
"""


def write_frames(project, count=12, **changes):
    """Sequences of three frames; `changes` maps seq_N to what replaces parts of it."""
    data = [{"data": [[1.0, 0.5 * i], [-1.0, 2.0], [0.5, 1.5]], "classes": [0, 1, i % 3]} for i in range(count)]
    for name, change in changes.items():
        data[int(name.removeprefix("seq_"))].update(change)
    dataset = json.dumps({"class": "StaticDataset", "data": data, "output_dim": {"classes": [3, 1]}})
    project.write("config.yaml", f"train: &set {dataset.replace('NaN', '.nan')}\ndev: *set\n{FRAMES}")


def test_an_invalid_label_gets_a_whole_report_and_a_short_message(project):
    write_frames(project, count=200, seq_105={"classes": [0, 7, 1]})
    lines = project.train("max_seqs=100", status=1).stderr.splitlines()
    assert len(lines) <= 25
    assert next(line for line in lines if line.startswith("error:")).startswith("error: invalid label 7 in 'classes'")

    (report,) = project.crash_reports()
    assert (report["epoch"], report["step"], report["culprit_seq_tags"]) == (1, 1, ["seq-105"])
    assert report["seq_tags"] == [f"seq-{i}" for i in range(100, 200)]
    assert report["data"]["classes"]["max"] == 7
    assert "invalid label" in report["data"]["classes"]["warnings"][0]
    assert report["data"]["data"]["shape"] == [300, 2]
    assert report["config"]["max_seqs"] == 100
    assert {"rtrain", "libtorch"} <= report["versions"].keys()
    assert report["memory"]["host_peak_bytes"] > 0
    assert any("rtrain::Model::run" in frame for frame in report["stack_trace"])
    assert "seq-105" in (report["folder"] / "report.txt").read_text()
    assert len(project.events("step")) == 1


def test_nan_names_the_sequences_and_the_first_node(project):
    broken = {"data": [[float("nan"), 1.0]], "classes": [0]}
    write_frames(project, seq_4=broken, seq_5=broken, seq_7=broken)
    assert "inf or nan in the loss 'ce'" in project.train(status=1).stderr
    (report,) = project.crash_reports()
    assert (report["culprit_seq_tags"], report["node"]) == (["seq-4", "seq-5", "seq-7"], "hidden")
    data = report["data"]["data"]
    assert data["warnings"] == [f"'data' of sequence 'seq-{i}' has inf or nan in 1 places" for i in (4, 5, 7)]
    assert (data["min"], data["max"], data["mean"]) == (-1, 3, pytest.approx(10 / 9))


def test_nan_in_the_backward_pass_names_its_node(project):
    # The square root of 0 is finite, and its derivative is not.
    write_frames(project, seq_2={"data": [[0.0, 0.0]], "classes": [0]})
    network = ["network.hidden.with_bias=false", "network.act.class=abs", "network.act.from=hidden"]
    network += ["network.root={class: sqrt, from: act}", "network.logits.from=root"]
    assert "inf or nan in the gradients" in project.train(*network, status=1).stderr
    (report,) = project.crash_reports()
    assert (report["step"], report["culprit_seq_tags"], report["node"]) == (0, ["seq-2"], "root")


def test_the_node_is_named_down_to_the_sub_module(project):
    write_frames(project, seq_1={"data": [[float("nan"), 1.0]], "classes": [0]})
    encoder = "{class: conformer_encoder, from: data, out_dim: 2, num_layers: 1, num_heads: 1}"
    project.train(f"network.hidden={encoder}", status=1)
    assert project.crash_reports()[0]["node"].startswith("hidden.layers.0.ffn1")


def test_a_rate_that_is_far_too_high_blames_no_sequence(project):
    write_frames(project, count=80)
    stderr = project.train("learning_rate=1e12", status=1).stderr
    assert "no sequence is to blame" in stderr
    assert "gradient norm" in stderr
    assert len(stderr.splitlines()) <= 25
    (report,) = project.crash_reports()
    assert report["culprit_seq_tags"] == []
    assert report["recent_steps"][0]["grad_norm"] > 0


def test_replay_needs_only_the_crash_folder(project, tmp_path_factory):
    assert "inf or nan" in project.train("optimizer={class: sgd}", "learning_rate=1e30", status=1).stderr
    (report,) = project.crash_reports()
    moved = shutil.move(report["folder"], tmp_path_factory.mktemp("elsewhere"))
    for name in ("config.yaml", "train.txt", "dev.txt", "vocab.txt"):
        (project / name).unlink()
    shutil.rmtree(project / "run")
    stderr = project.run("replay", moved, status=1).stderr
    assert report["error"] in stderr
    assert f"node: {report['node']}" in stderr


@pytest.mark.parametrize("command", ["forward", "eval"])
def test_a_failure_outside_training_gets_a_report(project, command):
    write_frames(project)
    project.train()
    write_frames(project, seq_6={"data": [[1.0, 2.0]], "classes": [0]})
    sets = ["network.third={class: gather, from: logits, indices: 2}", "outputs={third: third}"]
    sets += ["losses.error={class: mse, from: third, target: third}"]
    assert "seq-6" in project.run(command, "config.yaml", sets=sets, status=1).stderr
    (report,) = project.crash_reports()
    assert (report["culprit_seq_tags"], report["node"]) == (["seq-6"], "third")
    assert "seq-6" in project.run("replay", report["folder"], status=1).stderr


def test_a_sequence_that_a_loader_thread_cannot_read_is_named(project):
    project.write("train.txt", sentences(30, seed=1) + "a zebra\n")
    assert "zebra" in project.train("train.seq_ordering=default", status=2).stderr
    (report,) = project.crash_reports()
    assert report["culprit_seq_tags"] == ["line-30"]
    assert len(project.events("step")) == 7


def test_a_fatal_signal_leaves_a_report(project):
    process = project.start("train", "config.yaml", sets=["num_epochs=100000", "save_interval=100000"])
    wait_until(lambda: project.events("step"), process)
    process.send_signal(signal.SIGSEGV)
    assert "fatal signal SIGSEGV" in process.communicate()[1]
    assert process.returncode == -signal.SIGSEGV
    (report,) = project.crash_reports()
    assert report["error"] == "fatal signal SIGSEGV"
    assert report["seq_tags"][0].startswith("line-")
    assert "Native stack\n" in (report["folder"] / "report.txt").read_text()


def test_float16_does_not_skip_updates_for_ever(project):
    write_frames(project, count=40, **{f"seq_{i}": {"data": [[0.0, 0.0]], "classes": [0]} for i in range(40)})
    network = ["network.hidden.with_bias=false", "network.act={class: sqrt, from: hidden}"]
    stderr = project.train(*network, "torch_amp=float16", "max_seqs=1", status=1).stderr
    assert "inf or nan in the gradients" in stderr
