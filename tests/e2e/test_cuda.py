"""A GPU against the CPU, in each of its modes. scripts/gpu-check runs these; RTRAIN_TEST_DEVICE names the device."""

import json
import math
import os
import random
import struct
import wave

import pytest
from conftest import WORDS, sentences

DEVICE = os.environ.get("RTRAIN_TEST_DEVICE")
pytestmark = pytest.mark.skipif(not DEVICE, reason="RTRAIN_TEST_DEVICE is not set")

# Every kind of layer, without dropout, so that all devices and modes should give the same numbers.
JOINT_MODEL = """
vars: {drop: 0}
train: &clips {class: ManifestDataset, path: clips.jsonl, targets: {vocab_file: vocab.txt}}
dev: *clips
network:
  features: {class: log_mel, from: data, out_dim: 16, sampling_rate: 8000}
  masked:   {class: specaugment, from: features}
  encoder:  {class: conformer_encoder, from: masked, out_dim: 32, num_layers: 2, num_heads: 2, conv_kernel_size: 6,
             input_layer: {out_dims: [4], filter_sizes: [3], strides: [[2, 1]], pool_sizes: [[1, 2]]},
             dropout: drop, att_dropout: drop, input_dropout: drop}
  lstm:     {class: lstm, from: encoder.layers.0, out_dim: 16, direction: -1}
  logits:   {class: linear, from: lstm, out_dim: dim(classes) + 1}
  memory:   {class: transformer_encoder, from: encoder, input_embedding: null, model_dim: 32, num_layers: 1,
             num_heads: 2, dropout: drop, att_dropout: drop}
  previous: {class: pad, from: classes, padding: [1, 0]}
  next:     {class: pad, from: classes, padding: [0, 1]}
  decoder:  {class: transformer_decoder, from: previous, encoder: memory, model_dim: 32, num_layers: 2, num_heads: 2,
             dropout: drop, att_dropout: drop}
  search:   {class: beam_search, from: decoder, bos_label: 0, eos_label: 0, beam_size: 3, max_seq_len: 6,
             vocab_of: classes}
losses:
  ce:  {class: cross_entropy, from: decoder, target: next, label_smoothing: 0.1, use_normalized_loss: true}
  ctc: {class: ctc, from: logits, target: classes, use_normalized_loss: true}
metrics:
  wer: {class: wer, from: search, target: classes}
optimizer: {class: sgd, momentum: 0.5}
learning_rate: 0.02
gradient_clip_global_norm: 5
accum_grad_multiple_step: 2
moving_average_decay: 0.5
batch_size: 100_000
max_seqs: 4
num_epochs: 3
model: run/epoch
"""

PACKED = ["cuda.variable_length_attention=true", "cuda.copy_stream=true"]
GRAPHS = "cuda.graphs=true"


@pytest.fixture
def joint(project):
    rng = random.Random(1)
    with (project / "clips.jsonl").open("w") as manifest:
        for index, text in enumerate(sentences(24, seed=3, longest=5).splitlines()):
            samples = [rng.randint(-9000, 9000) for _ in range(rng.randint(2400, 4000))]
            with wave.open(str(project / f"{index}.wav"), "wb") as file:
                file.setparams((1, 2, 8000, 0, "NONE", ""))
                file.writeframes(struct.pack(f"<{len(samples)}h", *samples))
            print(json.dumps({"audio": f"{index}.wav", "text": text}), file=manifest)
    project.write("config.yaml", JOINT_MODEL)
    return project


def train_on_device(project, *sets, **options):
    visible = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}
    result = project.train(f"device={DEVICE}", *sets, env=visible, **options)
    assert f"parameters on {DEVICE}" in result.stderr
    return result


def losses(project, run):
    """Of every step and every evaluation."""
    in_steps = [loss for step in project.events("step", run) for loss in step["losses"].values()]
    scores = [epoch["scores"] for epoch in project.events("epoch", run)]
    return in_steps + [value for epoch in scores for name, value in epoch.items() if name.startswith("dev_loss")]


@pytest.mark.parametrize(
    ("sets", "tolerance"),
    [
        pytest.param([], 1e-3, id="plain"),
        pytest.param(["cuda.tf32=true"], 2e-2, id="tf32"),
        pytest.param(PACKED, 1e-3, id="packed"),
        pytest.param([GRAPHS], 1e-3, id="graphs"),
        pytest.param([GRAPHS, "cuda.max_graphs=1"], 1e-3, id="one-graph"),
        pytest.param([GRAPHS, *PACKED], 1e-3, id="packed-graphs"),
        pytest.param(["torch_amp=bfloat16"], 5e-2, id="bfloat16"),
        pytest.param(["torch_amp=bfloat16", GRAPHS, *PACKED], 5e-2, id="bfloat16-packed-graphs"),
    ],
)
def test_a_mode_trains_as_the_cpu_does(joint, sets, tolerance):
    joint.train("model=cpu/epoch")
    train_on_device(joint, *sets)
    assert losses(joint, "run") == pytest.approx(losses(joint, "cpu"), rel=tolerance)


@pytest.mark.parametrize("optimizer", ["adamw", "radam", "muon"])
def test_an_optimizer_updates_as_on_the_cpu(joint, optimizer):
    sets = ["optimizer=!delete", f"optimizer={{class: {optimizer}, eps: 1e-4}}", "learning_rate=1e-3"]
    joint.train(*sets, "model=cpu/epoch")
    train_on_device(joint, *sets)
    assert losses(joint, "run") == pytest.approx(losses(joint, "cpu"), rel=5e-3)


@pytest.mark.parametrize("sets", [[], [GRAPHS, *PACKED]], ids=["plain", "packed-graphs"])
def test_float16_finds_a_loss_scale_and_learns(joint, sets):
    train_on_device(joint, "torch_amp=float16", "num_epochs=6", *sets)
    scores = [epoch["scores"]["dev_loss_ctc"] for epoch in joint.events("epoch")]
    assert math.isfinite(scores[0])
    assert scores[-1] < scores[0]


@pytest.mark.parametrize("sets", [[], PACKED], ids=["padded", "packed"])
def test_a_resumed_run_draws_the_same_dropout_though_its_graphs_are_made_later(joint, sets):
    sets = [GRAPHS, "vars.drop=0.2", *sets]
    train_on_device(joint, *sets, "model=unbroken/epoch")
    train_on_device(joint, *sets, "num_epochs=2")
    train_on_device(joint, *sets)
    assert losses(joint, "run") == pytest.approx(losses(joint, "unbroken"), rel=1e-3)


def test_a_device_side_assertion_names_its_sequence(joint):
    # This word's label is made the blank, which only the device notices.
    joint.write("vocab.txt", "\n".join([*WORDS, "blank"]) + "\n")
    with (joint / "clips.jsonl").open("a") as manifest:
        print(json.dumps({"id": "guilty", "audio": "0.wav", "text": "a blank"}), file=manifest)
    train_on_device(joint, f"losses.ctc.blank_index={len(WORDS)}", "max_seqs=5", status=1)
    (report,) = joint.crash_reports()
    assert report["culprit_seq_tags"] == ["guilty"]
