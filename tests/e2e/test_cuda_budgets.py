"""How often a training step launches a kernel and waits for the GPU. With `pytest -s` the launches are listed."""

from collections import Counter

import pytest
from conftest import ON_STAND_IN, WORDS, Project, sentences

pytestmark = [pytest.mark.device, pytest.mark.skipif(not ON_STAND_IN, reason="only the stand-in logs its launches")]

# Default options, which include dropout.
MODEL = """
vars: {encoder_layers: 2, decoder_layers: 2, conformer_layers: 2}
train: {class: LmDataset, corpus_file: train.txt, orth_vocab: {vocab_file: vocab.txt}}
network:
  encoder:   {class: transformer_encoder, from: data, model_dim: 32, num_heads: 2, num_layers: encoder_layers}
  previous:  {class: pad, from: data, padding: [1, 0]}
  next:      {class: pad, from: data, padding: [0, 1]}
  decoder:   {class: transformer_decoder, from: previous, encoder: encoder, model_dim: 32, num_heads: 2,
              num_layers: decoder_layers}
  longer:    {class: pad, from: data, padding: [4, 4]}
  frames:    {class: embedding, from: longer, out_dim: 32}
  conformer: {class: conformer_encoder, from: frames, out_dim: 32, num_heads: 2, num_layers: conformer_layers}
  logits:    {class: linear, from: conformer, out_dim: dim(data) + 1}
losses:
  ce:  {class: cross_entropy, from: decoder, target: next, label_smoothing: 0.1, use_normalized_loss: true}
  ctc: {class: ctc, from: logits, target: data, use_normalized_loss: true}
optimizer: {class: adamw}
learning_rate: 0.001
gradient_clip_global_norm: 1
torch_amp: bfloat16
batch_size: 1000
max_seqs: 4
num_epochs: 1
"""


def events_of_run(project, steps, sets):
    name = "-".join([str(steps), *sets])
    project.write("train.txt", sentences(4 * steps, seed=1))
    project.train(f"model={name}/epoch", *sets, env={"RTRAIN_DEVICE_LOG": f"{name}.log"})
    assert len(project.events("step", name)) == steps
    return Counter(tuple(line.split()[:2]) for line in (project / f"{name}.log").read_text().splitlines())


def events_of_step(project, *sets):
    """Of the third step, without what a run does only once."""
    return events_of_run(project, 3, sets) - events_of_run(project, 2, sets)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("budgets"))
    project.write("vocab.txt", "\n".join(WORDS) + "\n")
    project.write("config.yaml", MODEL)
    return project


@pytest.fixture(scope="module")
def step(model):
    return events_of_step(model)


def of_kind(wanted, events):
    return {name: count for (kind, name), count in events.most_common() if kind == wanted}


@pytest.mark.parametrize(("layer", "budget"), [("encoder", 32), ("decoder", 54), ("conformer", 95)])
def test_one_more_layer_keeps_to_its_launches(model, step, layer, budget):
    launches = of_kind("launch", events_of_step(model, f"vars.{layer}_layers=3") - step)
    print(f"\n{layer}: {sum(launches.values())} launches", *(f"{n:4} {name}" for name, n in launches.items()), sep="\n")
    assert any(name.startswith("rtrain::") for name in launches)
    assert sum(launches.values()) <= budget


def test_a_step_with_ctc_and_cross_entropy_never_waits(step):
    assert of_kind("launch", step)
    assert of_kind("wait", step) == {}
