"""The CTC loss as users see it: sequences that are too short, long sequences, and memory."""

import json
import math
import os
import random

import pytest

LONG_ENOUGH = [{"data": [[0.0]] * 5, "classes": [0, 0, 0]}, {"data": [[0.0]] * 2, "classes": [1]}]
# The first has a frame for each label, but none for the blanks between them.
TOO_SHORT = [{"data": [[0.0]] * 3, "classes": [0, 0, 0]}, {"data": [[0.0]], "classes": [0, 1]}]
# All logits stay 0, so each path has the probability 3^-frames. The first target has one path, and the second three.
LOSS_SUM = 5 * math.log(3) + math.log(3)


def write_ctc_config(project, sequences, classes=2, **more):
    dataset = {"class": "StaticDataset", "data": sequences, "output_dim": {"classes": [classes, 1]}}
    project.write(
        "config.yaml",
        json.dumps(
            {
                "train": dataset,
                "dev": dataset,
                "optimizer": "sgd",
                "learning_rate": 0,
                "batch_size": 10**6,
                "num_epochs": 1,
                "model": "run/epoch",
                "network": {"logits": {"class": "linear", "from": "data", "out_dim": classes + 1}},
                "losses": {"ctc": {"class": "ctc", "from": "logits", "target": "classes"}},
                **more,
            }
        ),
    )


@pytest.mark.device
@pytest.mark.parametrize("plain", ["0", "1"])
def test_sequences_that_are_too_short_are_named_and_scored_apart(project, plain):
    write_ctc_config(project, TOO_SHORT[:1] + LONG_ENOUGH + TOO_SHORT[1:], max_seqs=1)
    expected = {"ctc": LOSS_SUM / 9, "ctc:too_short": 5 / 9, "ctc:long_enough": LOSS_SUM / 4}
    trained = project.train(env={"RTRAIN_PLAIN": plain})
    assert project.events("epoch")[0]["scores"] == pytest.approx(
        {f"{part}_loss_{name}": value for part in ("train", "dev") for name, value in expected.items()}
    )
    scored = project.run("eval", "config.yaml", "--format", "json", env={"RTRAIN_PLAIN": plain})
    assert json.loads(scored.stdout)["losses"] == pytest.approx(expected)
    for messages, times in (trained.stderr, 2), (scored.stderr, 1):
        assert messages.count("'seq-0': too short for its CTC target (3 frames, 5 needed)") == times
        assert messages.count("'seq-3': too short for its CTC target (1 frames, 2 needed)") == times
        assert messages.count("too short for its") == 2 * times


def test_there_is_one_score_if_all_sequences_are_long_enough(project):
    write_ctc_config(project, LONG_ENOUGH)
    project.train()
    assert project.events("epoch")[0]["scores"] == pytest.approx(
        {"train_loss_ctc": LOSS_SUM / 4, "dev_loss_ctc": LOSS_SUM / 4}
    )


@pytest.mark.parametrize("plain", ["0", "1"])
def test_scoring_keeps_only_a_few_frames_of_the_lattice(project, plain):
    rng = random.Random(0)

    def peak_megabytes(frames, labels):
        write_ctc_config(project, [{"data": [[0.5]] * frames, "classes": rng.choices(range(2), k=labels)}])
        with project.start("eval", "config.yaml", env={"RTRAIN_PLAIN": plain}) as process:
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0, process.stderr.read()
        return usage.ru_maxrss >> 10

    write_ctc_config(project, LONG_ENOUGH)
    project.train()
    # The whole lattice would take 96 MB.
    assert peak_megabytes(4000, 1500) < peak_megabytes(4000, 1) + 30
