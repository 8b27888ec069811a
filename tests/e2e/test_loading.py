"""Weights from shards and from other layouts, and the memory that loading them takes."""

import json
import math
import os
import random
import re
import struct
import subprocess
import sys

import pytest
from conftest import ROOT, RTRAIN

HEADS, HEAD_DIM, LAYERS = 2, 3, 2
DIM = HEADS * HEAD_DIM

TRANSFORMER = f"""
train: {{class: LmDataset, corpus_file: train.txt, orth_vocab: &words {{vocab_file: vocab.txt}}}}
dev: {{class: LmDataset, corpus_file: dev.txt, orth_vocab: *words}}
network:
  lm: {{class: transformer_decoder, from: data, num_layers: {LAYERS}, model_dim: {DIM}, num_heads: {HEADS}}}
losses:
  ce: {{class: cross_entropy, from: lm, target: data}}
outputs: {{logits: lm}}
optimizer: {{class: sgd}}
learning_rate: 0.01
batch_size: 1000
num_epochs: 1
model: run/epoch
"""

SEPARATE_PROJECTIONS = f"""
include: config.yaml
model: elsewhere/epoch
preload_from_files:
  all:
    filename: model.index.json
    var_name_mapping:
      lm.layers.*.self_att.qkv.weight: {{from: [h.*.q, h.*.k, h.*.v], interleave: {HEADS}, transpose: true}}
"""

ONE_FUSED_PROJECTION = f"""
include: config.yaml
model: elsewhere/epoch
preload_from_files:
  all:
    filename: model.index.json
    var_name_mapping:
      lm.layers.*.self_att.qkv.weight:
        from:
          - {{from: h.*.qkv, split: 3, part: 0}}
          - {{from: h.*.qkv, split: 3, part: 1}}
          - {{from: h.*.qkv, split: [{2 * DIM}, {DIM}], part: 1}}
        axis: -2
        interleave: {HEADS}
        transpose: true
"""


def write_safetensors(file, tensors, dtype="F32"):
    """`tensors` gives each name a shape and a flat list of numbers."""
    letter = {"F16": "e", "F32": "f", "F64": "d"}[dtype]
    header, data = {}, b""
    for name, (shape, numbers) in tensors.items():
        packed = struct.pack(f"<{len(numbers)}{letter}", *numbers)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(packed)]}
        data += packed
    text = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_shards(project, tensors):
    """One shard in float16 and one in float64."""
    names = list(tensors)
    weight_map = {}
    for dtype, part in [("F16", names[::2]), ("F64", names[1::2])]:
        write_safetensors(project / f"{dtype}.safetensors", {name: tensors[name] for name in part}, dtype)
        weight_map |= dict.fromkeys(part, f"{dtype}.safetensors")
    project.write("model.index.json", json.dumps({"metadata": {}, "weight_map": weight_map}))


def inspected(project, file):
    report = json.loads(project.run("checkpoint", "inspect", file, "--format", "json").stdout)
    return {tensor["name"]: tensor for tensor in report["tensors"]}


@pytest.fixture
def weights(project):
    """Random weights that every float type holds exactly, also saved as whole.safetensors."""
    project.write("config.yaml", TRANSFORMER)
    project.train("model=shapes/epoch")
    rng = random.Random(1)
    tensors = {
        name: (tensor["shape"], [rng.randint(-64, 64) / 64 for _ in range(math.prod(tensor["shape"]))])
        for name, tensor in inspected(project, "shapes/epoch.001.pt").items()
        if tensor["same_as"] is None
    }
    write_safetensors(project / "whole.safetensors", tensors)
    return tensors


def test_shards_serve_wherever_a_checkpoint_does(project, weights):
    write_shards(project, weights)
    files = ["whole.safetensors", "model.index.json"]
    assert inspected(project, files[0]).keys() == inspected(project, files[1]).keys()
    project.run("checkpoint", "average", files[1], files[1], "--output", "mean.pt")
    outputs = {project.run("forward", "config.yaml", "--checkpoint", file).stdout for file in [*files, "mean.pt"]}
    assert len(outputs) == 1

    for run, file in zip("ab", files, strict=True):
        project.train(f"model={run}/epoch", f"import_model_train_epoch1={file}")
    assert project.outcome("a") == project.outcome("b")

    (project / "F64.safetensors").unlink()
    refusal = project.run("forward", "config.yaml", "--checkpoint", files[1], status=2).stderr
    assert "model.index.json: cannot read" in refusal and "F64.safetensors" in refusal


def test_attention_in_other_layouts_is_mapped_to_the_fused_projection(project, weights):
    expected = project.run("forward", "config.yaml", "--checkpoint", "whole.safetensors").stdout
    separate, fused = {}, {}
    for layer in range(LAYERS):
        _, numbers = weights.pop(f"lm.layers.{layer}.self_att.qkv.weight")
        for part, letter in enumerate("qkv"):
            columns = [(3 * head + part) * HEAD_DIM + i for head in range(HEADS) for i in range(HEAD_DIM)]
            separate[f"h.{layer}.{letter}"] = (
                [DIM, DIM],
                [x for column in columns for x in numbers[column :: 3 * DIM]],
            )
        fused[f"h.{layer}.qkv"] = ([3 * DIM, DIM], [x for letter in "qkv" for x in separate[f"h.{layer}.{letter}"][1]])

    for config, tensors in [(SEPARATE_PROJECTIONS, separate), (ONE_FUSED_PROJECTION, fused)]:
        project.write("mapped.yaml", config)
        write_shards(project, weights | tensors)
        assert project.run("forward", "mapped.yaml").stdout == expected


def test_a_bias_that_the_file_lacks_can_be_zeros(project, weights):
    name = "lm.layers.0.self_att.proj.bias"
    write_safetensors(project / "zeroed.safetensors", weights | {name: ([DIM], [0] * DIM)})
    entry = f"preload_from_files.all={{filename: whole.safetensors, var_name_mapping: {{{name}: {{zeros: {DIM}}}}}}}"
    mapped = project.run("forward", "config.yaml", sets=[entry])
    assert mapped.stdout == project.run("forward", "config.yaml", "--checkpoint", "zeroed.safetensors").stdout


def file_and_peak_megabytes(layers):
    script = [sys.executable, ROOT / "scripts/bench/large_model.py", RTRAIN]
    sizes = ["--layers", str(layers), "--dim", "512", "--words", "1000"]
    # The status is left alone: the libraries of a CUDA build take more than the script's fixed 300 MB.
    result = subprocess.run(script + sizes, capture_output=True, text=True, check=False)
    found = re.search(r"file: (\d+) MB\npeak resident memory: (\d+) MB", result.stdout)
    assert found, result.stderr
    return int(found[1]), int(found[2])


@pytest.mark.skipif("RTRAIN_SANITIZE" in os.environ, reason="sanitizers keep freed memory")
def test_a_bfloat16_model_takes_little_more_memory_than_its_file():
    small_file, small_peak = file_and_peak_megabytes(layers=1)
    large_file, large_peak = file_and_peak_megabytes(layers=25)
    assert large_file - small_file > 150
    assert large_peak - small_peak < 1.2 * (large_file - small_file)
