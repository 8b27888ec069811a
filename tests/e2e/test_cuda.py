"""Training on a GPU, or on the stand-in, against the CPU."""

import json
import math
import random
import struct
import wave

import pytest
from conftest import DEVICE, ON_STAND_IN, WORDS, sentences

pytestmark = pytest.mark.device
needs_graphs = pytest.mark.skipif(ON_STAND_IN, reason="the stand-in has no CUDA graphs")

# Every kind of layer.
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

PADDED = "cuda.variable_length_attention=false"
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
    result = project.train(f"device={DEVICE}", *sets, **options)
    assert f"parameters on {DEVICE}" in result.stderr
    assert "plain twin" not in result.stderr
    return result


def losses(project, run):
    """Of every step and every evaluation."""
    in_steps = [loss for step in project.events("step", run) for loss in step["losses"].values()]
    scores = [epoch["scores"] for epoch in project.events("epoch", run)]
    return in_steps + [value for epoch in scores for name, value in epoch.items() if name.startswith("dev_loss")]


@pytest.mark.parametrize(
    ("sets", "tolerance"),
    [
        pytest.param([], 1e-3, id="default"),
        pytest.param(["vars.drop=0.2"], 1e-3, id="dropout"),
        pytest.param(["cuda.tf32=true"], 2e-2, id="tf32"),
        pytest.param([PADDED, "cuda.copy_stream=true"], 1e-3, id="padded-copy-stream"),
        pytest.param(["torch_amp=bfloat16"], 5e-2, id="bfloat16"),
        pytest.param([GRAPHS], 1e-3, id="graphs", marks=needs_graphs),
        pytest.param([GRAPHS, "cuda.max_graphs=1"], 1e-3, id="one-graph", marks=needs_graphs),
        pytest.param([GRAPHS, PADDED], 1e-3, id="padded-graphs", marks=needs_graphs),
        pytest.param([GRAPHS, "torch_amp=bfloat16"], 5e-2, id="bfloat16-graphs", marks=needs_graphs),
    ],
)
def test_a_mode_trains_as_the_cpu_does(joint, sets, tolerance):
    # A graph is recorded only when its sizes come up again.
    sets = [*sets, f"num_epochs={3 if GRAPHS in sets else 1}"]
    joint.train("device=cpu", "model=cpu/epoch", *(value for value in sets if value.startswith(("vars.", "num_"))))
    train_on_device(joint, *sets)
    assert losses(joint, "run") == pytest.approx(losses(joint, "cpu"), rel=tolerance)


@pytest.mark.skipif(not ON_STAND_IN, reason="only the stand-in logs its launches")
def test_the_kernels_run_unless_plain_paths_are_asked_for(joint):
    for run, plain in (("fast", "0"), ("plain", "1")):
        variables = {"RTRAIN_PLAIN": plain, "RTRAIN_DEVICE_LOG": f"{run}.log"}
        train_on_device(joint, "vars.drop=0.2", "num_epochs=1", f"model={run}/epoch", env=variables)
    assert losses(joint, "fast") == pytest.approx(losses(joint, "plain"), rel=1e-3)

    fast, plain = ({line.split()[1] for line in (joint / f"{run}.log").open()} for run in ("fast", "plain"))
    assert not [name for name in plain if name.startswith("rtrain::")]
    replaced = {"aten::_ctc_loss", "aten::native_layer_norm_backward", "aten::_log_softmax_backward_data"}
    assert replaced <= plain
    assert not replaced & fast


@pytest.mark.parametrize("optimizer", ["adamw", "radam", "muon"])
def test_an_optimizer_updates_as_on_the_cpu(joint, optimizer):
    sets = ["optimizer=!delete", f"optimizer={{class: {optimizer}, eps: 1e-4}}", "learning_rate=1e-3", "num_epochs=1"]
    joint.train(*sets, "device=cpu", "model=cpu/epoch")
    train_on_device(joint, *sets)
    assert losses(joint, "run") == pytest.approx(losses(joint, "cpu"), rel=5e-3)


@pytest.mark.parametrize(
    "sets", [pytest.param([], id="default"), pytest.param([GRAPHS], id="graphs", marks=needs_graphs)]
)
def test_float16_finds_a_loss_scale_and_learns(joint, sets):
    train_on_device(joint, "torch_amp=float16", "num_epochs=6", *sets)
    scores = [epoch["scores"]["dev_loss_ctc"] for epoch in joint.events("epoch")]
    assert math.isfinite(scores[0])
    assert scores[-1] < scores[0]


@needs_graphs
@pytest.mark.parametrize("sets", [[], [PADDED]], ids=["packed", "padded"])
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
