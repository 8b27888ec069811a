"""Helpers for tests that run the real executable on small, generated data."""

import json
import os
import random
import subprocess
import time
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
RTRAIN = str(Path(os.environ.get("RTRAIN", ROOT / "build/rtrain")).resolve())
ON_STAND_IN = RTRAIN.endswith("-stand-in")
# The device of the tests that are marked `device`, which `device: auto` then finds. Without one they run on the CPU.
DEVICE = "cuda" if ON_STAND_IN else os.environ.get("RTRAIN_TEST_DEVICE")
ON_GPU = DEVICE not in (None, "cpu")
WORDS = ["</s>", *"abcdefghijk"]

# A language model with dropout and batch norm, so that random streams and running statistics matter.
LANGUAGE_MODEL = """
train: {class: LmDataset, corpus_file: train.txt, orth_vocab: &words {vocab_file: vocab.txt}, seq_ordering: random}
dev: {class: LmDataset, corpus_file: dev.txt, orth_vocab: *words}
network:
  previous: {class: pad, from: data, padding: [1, 0]}
  next:     {class: pad, from: data, padding: [0, 1]}
  embed:    {class: embedding, from: previous, out_dim: 8}
  lstm:     {class: lstm, from: embed, out_dim: 8}
  norm:     {class: batch_norm, from: lstm}
  drop:     {class: dropout, from: norm, drop_prob: 0.2}
  logits:   {class: linear, from: drop, out_dim: dim(data)}
losses:
  ce: {class: cross_entropy, from: logits, target: next, use_normalized_loss: true}
outputs: {logits: logits}
optimizer: {class: adamw}
learning_rate: 0.01
batch_size: 1000
max_seqs: 4
num_epochs: 2
model: run/epoch
"""


def sentences(count, seed, longest=9):
    rng = random.Random(seed)
    return "".join(" ".join(rng.choices(WORDS[1:], k=rng.randint(1, longest))) + "\n" for _ in range(count))


def tensor_bytes(file):
    """The stored tensors of a .pt file, in order."""
    with zipfile.ZipFile(file) as archive:
        return [archive.read(name) for name in archive.namelist() if "/data/" in name]


class Project:
    """A folder with a config.yaml, in which rtrain runs."""

    def __init__(self, folder):
        self.folder = folder

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")

    def start(self, *args, sets=(), limits=(), env=None, **popen):
        """`sets` are values of --set; `limits` are options of prlimit."""
        command = ["prlimit", *limits, RTRAIN] if limits else [RTRAIN]
        command += [*map(str, args), *(word for value in sets for word in ("--set", value))]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **popen}
        # Only the CPU repeats a run bit for bit.
        hidden = {} if ON_GPU else {"CUDA_VISIBLE_DEVICES": ""}
        environment = {**os.environ, "OMP_NUM_THREADS": "1", **hidden, **(env or {})}
        return subprocess.Popen(command, cwd=self.folder, env=environment, encoding="utf-8", **options)

    def run(self, *args, status=0, stdin="", **options):
        process = self.start(*args, **options)
        stdout, stderr = process.communicate(stdin, timeout=600)
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(args, status, stdout, stderr)

    def train(self, *sets, **options):
        return self.run("train", "config.yaml", sets=sets, **options)

    def events(self, kind, run="run"):
        file = self.folder / run / "metrics.jsonl"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def outcome(self, run="run"):
        """All that a resume must not change: every step's numbers, every epoch's scores and the last weights."""
        steps = [(s["step"], s["learning_rate"], s["losses"], s["grad_norm"]) for s in self.events("step", run)]
        epochs = [(e["epoch"], e["learning_rate"], e["scores"]) for e in self.events("epoch", run)]
        return steps, epochs, tensor_bytes(self.folder / run / f"epoch.{epochs[-1][0]:03}.pt")

    def crash_reports(self, run="run"):
        files = sorted((self.folder / run / "crash").glob("*/report.json"))
        return [{**json.loads(file.read_text()), "folder": file.parent} for file in files]


def gpu_memory_cap(megabytes):
    """Options of Project.run that leave the GPU so much memory."""
    if ON_STAND_IN:
        return {"env": {"RTRAIN_STAND_IN_MEMORY": str(megabytes << 20)}}
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    total = int(subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()[0])
    return {"env": {"PYTORCH_CUDA_ALLOC_CONF": f"per_process_memory_fraction:{megabytes / total:.6f}"}}


def wait_until(condition, process):
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            process.kill()
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name.startswith("test_cuda") and not DEVICE:
            item.add_marker(pytest.mark.skip(reason="this needs rtrain-stand-in or RTRAIN_TEST_DEVICE"))


@pytest.fixture
def project(tmp_path):
    """The language model above, on 40 sentences: 10 steps an epoch."""
    result = Project(tmp_path)
    result.write("vocab.txt", "\n".join(WORDS) + "\n")
    result.write("train.txt", sentences(40, seed=1))
    result.write("dev.txt", sentences(7, seed=2))
    result.write("config.yaml", LANGUAGE_MODEL)
    return result
