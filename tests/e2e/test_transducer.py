"""Transducers and streaming as users see them."""

import json
import os
import random

import numpy as np
import pytest
from conftest import ROOT
from small_corpora import as_wav, write

NETWORK = {
    "acoustic": {"class": "linear", "from": "data", "out_dim": 16},
    "previous": {"class": "pad", "from": "classes", "padding": [1, 0]},
    "embedded": {"class": "embedding", "from": "previous", "out_dim": 8},
    "history": {"class": "lstm", "from": "embedded", "out_dim": 16},
    "joint": {"class": "joint", "from": ["acoustic", "history"], "out_dim": "dim(classes)"},
    "best": {"class": "transducer_search", "from": "joint", "blank_index": 0},
}


def write_transducer(project, sequences, classes=4, **loss):
    dataset = {"class": "StaticDataset", "data": sequences, "output_dim": {"classes": [classes, 1]}}
    loss = {"class": "transducer", "from": "joint", "target": "classes", "blank_index": 0, **loss}
    project.write(
        "config.yaml",
        json.dumps(
            {
                "train": dataset,
                "dev": dataset,
                "network": NETWORK,
                "losses": {"rnnt": loss},
                "outputs": {"best": "best"},
                "optimizer": "adam",
                "learning_rate": 0.05,
                "batch_size": 10**6,
                "max_seqs": 6,
                "num_epochs": 1,
                "model": "run/epoch",
            }
        ),
    )


@pytest.mark.device
@pytest.mark.parametrize("loss", [{}, {"topology": "monotonic"}, {"prune_range": 2, "simple_loss_scale": 0.3}])
def test_a_transducer_learns_to_copy_its_input(project, loss):
    rng = random.Random(0)
    targets = [rng.sample([1, 2, 3], k=rng.randint(0, 3)) for _ in range(12)]
    frames = [[0, *(frame for label in target for frame in (label, 0))] for target in targets]
    data = [
        {"data": (3 * np.eye(4)[own]).tolist(), "classes": target} for own, target in zip(frames, targets, strict=True)
    ]
    write_transducer(project, data, **loss)
    assert "warning" not in project.train("num_epochs=25", "score_datasets=[]", "save_interval=25").stderr
    for sets in [], ["network.best.beam_size=3"]:
        lines = project.run("forward", "config.yaml", sets=sets).stdout.splitlines()
        assert [json.loads(line)["best"][0]["labels"] for line in lines] == targets


def test_a_monotonic_transducer_names_the_sequences_with_more_labels_than_frames(project):
    write_transducer(
        project, [{"data": [[0.0]], "classes": [1, 2, 3]}, {"data": [[0.0]], "classes": [1]}], topology="monotonic"
    )
    assert "'seq-0': too short for its transducer target (1 frames, 3 needed)" in project.train().stderr
    scores = project.events("epoch")[0]["scores"]
    assert scores["dev_loss_rnnt:too_short"] == 0.75
    assert scores["dev_loss_rnnt:long_enough"] == pytest.approx(4 * scores["dev_loss_rnnt"])
    assert (
        "only the loss `transducer`"
        in project.run("forward", "config.yaml", sets=["outputs.best=joint"], status=2).stderr
    )


def test_the_logits_of_all_pairs_are_never_held(project):
    def peak_megabytes(frames):
        write_transducer(project, [{"data": [[0.5]] * frames, "classes": list(range(1, 91))}], classes=3000)
        with project.start("train", "config.yaml", sets=[f"model=run{frames}/epoch"]) as process:
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0, process.stderr.read()
        return usage.ru_maxrss >> 10

    # They would be 437 MB.
    assert peak_megabytes(400) < peak_megabytes(20) + 30


def test_later_audio_does_not_change_what_the_streaming_recipe_has_given(project):
    rng = np.random.default_rng(0)
    # Three chunks of 320 ms, and the rest of the last window of the features.
    shared = 3 * 2560 + 120
    start = rng.uniform(-0.3, 0.3, shared)
    for name, rest in ("short", []), ("long", rng.uniform(-0.9, 0.9, 9000)), ("quiet", np.zeros(4000)):
        write(project / f"{name}.wav", as_wav(np.concatenate([start, rest]), 8000))
    project.write(
        "all.jsonl",
        "".join(json.dumps({"audio": f"{n}.wav", "text": "a b"}) + "\n" for n in ("short", "long", "quiet")),
    )
    project.write(
        "config.yaml",
        f"""
include: [{ROOT}/configs/digits-streaming.yaml]
vars: {{width: 16}}
train: &data
  class: ManifestDataset
  path: all.jsonl
  audio: {{sample_rate: 8000, peak_normalization: false}}
  targets: {{labels: [a, b]}}
dev: *data
eval: !delete
network: {{search: {{beam_size: null}}, encoder: {{num_layers: 2}}}}
outputs: {{words: search, frames: search.frames, encoded: encoder}}
model: run/epoch
""",
    )
    project.train("num_epochs=1")
    short, *others = map(json.loads, project.run("forward", "config.yaml").stdout.splitlines())
    assert len(short["encoded"]) == 24 + 4
    for other in others:
        np.testing.assert_allclose(other["encoded"][:24], short["encoded"][:24], atol=1e-4)
        early = sum(end <= 24 for _, end in other["frames"][0])
        assert early == sum(end <= 24 for _, end in short["frames"][0])
        assert other["words"][0]["labels"][:early] == short["words"][0]["labels"][:early]
    # Without the limit of the attention it would.
    short, long, _ = map(
        json.loads,
        project.run("forward", "config.yaml", sets=["network.encoder.encoder_layer=null"]).stdout.splitlines(),
    )
    assert np.abs(np.array(long["encoded"][:24]) - short["encoded"][:24]).max() > 0.01
