"""Batches that do not fit, input that is too large, and long runs."""

import gzip
import json
import os
import re
import resource
import statistics
import subprocess
import time
from pathlib import Path

import pytest
from conftest import ON_GPU, RTRAIN, gpu_memory_cap, sentences

pytestmark = pytest.mark.skipif("RTRAIN_SANITIZE" in os.environ, reason="sanitizers cannot run under a memory cap")


def size_of_libraries():
    executable = RTRAIN.removesuffix("-stand-in")
    listing = subprocess.run(["ldd", executable], capture_output=True, text=True, check=True).stdout
    return sum(map(os.path.getsize, re.findall(r"=> (/.*) \(0x", listing)))


# A CUDA LibTorch alone maps several gigabytes.
CAP = [f"--as={size_of_libraries() + (1500 << 20)}"]
# What keeps a batch from fitting.
TIGHT = gpu_memory_cap(1200) if ON_GPU else {"limits": CAP}

# Each frame takes 1 MB in `wide`, and the model is tiny.
HUNGRY = """
train: &set {class: LmDataset, corpus_file: train.txt, orth_vocab: {vocab_file: vocab.txt}}
dev: *set
network:
  embed:  {class: embedding, from: data, out_dim: 1}
  wide:   {class: linear, from: embed, out_dim: 250_000}
  mean:   {class: reduce, from: wide, mode: mean, axis: feature}
  mixed:  {class: combine, from: [embed, mean], kind: add}
  logits: {class: linear, from: mixed, out_dim: dim(data)}
losses:
  ce:  {class: cross_entropy, from: logits, target: data, use_normalized_loss: true}
  sum: {class: cross_entropy, from: logits, target: data, scale: 0.001}
outputs: {logits: logits}
optimizer: {class: sgd}
learning_rate: 0.1
batch_size: 100_000
num_epochs: 1
model: run/epoch
"""


@pytest.fixture
def hungry(project):
    project.write("config.yaml", HUNGRY)
    project.write("train.txt", sentences(24, seed=1, longest=140))
    return project


def logits(result):
    lines = map(json.loads, result.stdout.splitlines())
    return {line["seq_tag"]: [x for frame in line["logits"] for x in frame] for line in lines}


@pytest.mark.device
def test_a_batch_that_does_not_fit_is_split_with_the_same_results(hungry):
    assert "splitting" not in hungry.train("model=whole/epoch").stderr
    assert "splitting" in hungry.train(**TIGHT).stderr
    (whole,), (split,) = hungry.events("step", "whole"), hungry.events("step")
    assert split["losses"] == pytest.approx(whole["losses"], rel=1e-5)
    assert split["grad_norm"] == pytest.approx(whole["grad_norm"], rel=1e-4)
    assert hungry.events("epoch")[0]["scores"] == pytest.approx(hungry.events("epoch", "whole")[0]["scores"], rel=1e-5)

    capped = hungry.run("forward", "config.yaml", **TIGHT)
    assert "splitting" in capped.stderr
    expected = logits(hungry.run("forward", "config.yaml", sets=["model=whole/epoch", "max_seqs=1"]))
    assert list(logits(capped)) == list(expected)
    for tag, values in logits(capped).items():
        assert values == pytest.approx(expected[tag], abs=1e-5)
    assert "splitting" in hungry.run("eval", "config.yaml", **TIGHT).stderr
    refused = hungry.run("forward", "config.yaml", sets=["forward_auto_split_batch_on_oom=false"], status=1, **TIGHT)
    assert "out of memory" in refused.stderr


@pytest.mark.device
def test_splitting_can_be_turned_off(hungry):
    assert "out of memory" in hungry.train("train_auto_split_batch_on_oom=false", status=1, **TIGHT).stderr


@pytest.mark.device
def test_a_sequence_that_cannot_fit_is_named(hungry):
    hungry.write("train.txt", "a b\n" + "c " * 3000 + "\nd\n")
    assert "'line-1' (lengths: data 3000) does not fit" in hungry.train(status=1, **TIGHT).stderr
    (report,) = hungry.crash_reports()
    assert (report["culprit_seq_tags"], report["node"]) == (["line-1"], "wide")


def refusal(project, *sets):
    stderr = project.run("dump-dataset", "config.yaml", sets=sets, limits=CAP, status=2).stderr
    assert len(stderr) < 500
    return stderr


@pytest.mark.parametrize("filler", [b"a", b"\n", b"\0"])
def test_a_gzip_bomb_is_refused_under_a_memory_cap(project, filler):
    (project / "bomb.gz").write_bytes(gzip.compress(filler * (16 << 20)) * 256)
    assert "bomb.gz" in refusal(project, "train.corpus_file=bomb.gz")
    assert "bomb.gz" in refusal(project, "train.orth_vocab.vocab_file=bomb.gz")
    assert "bomb.gz" in refusal(project, "train={class: TextDictDataset, filename: bomb.gz, vocab: {labels: [a]}}")


def test_deep_nesting_is_refused_under_a_memory_cap(project):
    deep = "[" * 200_000 + "]" * 200_000
    project.write("deep.py", f"{{'a': {deep}}}")
    assert "deep.py" in refusal(project, "train.orth_vocab.vocab_file=deep.py")
    project.write("config.yaml", f"train: {deep}")
    assert "config.yaml" in refusal(project)


def test_an_alias_bomb_is_refused(project):
    lines = ["a0: &a0 [x, x]", *(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]" for i in range(1, 40))]
    project.write("config.yaml", "\n".join(lines))
    assert "alias" in refusal(project)


def test_memory_and_open_files_level_off_over_5000_steps(project):
    project.write("train.txt", sentences(1000, seed=1, longest=60))
    model = "{class: conformer_encoder, from: embed, out_dim: 8, num_layers: 1, num_heads: 2, conv_kernel_size: 3}"
    sets = [f"network.norm={model}", "network.norm.from=lstm", "num_epochs=20", "save_interval_steps=100"]
    process = project.start("train", "config.yaml", sets=sets)
    samples = []
    while process.poll() is None:
        try:
            epochs = len(list((project / "run").glob("epoch.???.pt")))
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            samples.append((epochs, pages * resource.getpagesize(), len(os.listdir(f"/proc/{process.pid}/fd"))))
        except OSError:
            break
        time.sleep(0.02)
    assert process.wait() == 0, process.stderr.read()
    assert len(project.events("step")) == 5000

    early, late = ([sample for sample in samples if low <= sample[0] < low + 7] for low in (2, 13))
    print(f"resident bytes {max(s[1] for s in early)} then {max(s[1] for s in late)}")
    assert max(sample[1] for sample in late) <= max(sample[1] for sample in early) + (4 << 20)
    # Medians, since a sample may or may not catch the files that a save holds for a moment.
    assert statistics.median(s[2] for s in late) <= statistics.median(s[2] for s in early) + 2
