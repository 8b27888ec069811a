"""A run that is killed or stopped goes on to the same bits as an unbroken one."""

import json
import math
import random
import re
import signal
import struct
import time
import wave

import pytest
from conftest import sentences, wait_until

# Saves fall between updates, so gradients are waiting in them.
EVERYTHING = (
    "accum_grad_multiple_step=3",
    "moving_average_decay=0.9",
    "log_grad_norm=true",
    "learning_rate_control=newbob",
    "dynamic_learning_rate=learning_rate * (1 - epoch_continuous / (num_epochs + 1))",
    "num_epochs=4",
)

SPEECH = """
train:
  class: ManifestDataset
  path: train.jsonl
  audio: {features: raw, sample_rate: 8000, speed_perturbation: [0.9, 1.0, 1.1]}
  targets: {vocab_file: vocab.txt}
  seq_ordering: random
network:
  features:  {class: log_mel, from: data, out_dim: 10, sampling_rate: 8000}
  augmented: {class: specaugment, from: features, steps: [0, 0, 0], max_consecutive_spatial_dims: 3}
  encoder:   {class: conformer_encoder, from: augmented, out_dim: 8, num_layers: 1, num_heads: 2, conv_kernel_size: 3}
  logits:    {class: linear, from: encoder, out_dim: dim(classes) + 1}
losses:
  ctc: {class: ctc, from: logits, target: classes}
optimizer: {class: adam}
learning_rate: 0.01
batch_size: 100_000
max_seqs: 2
num_epochs: 3
model: run/epoch
"""

TOO_SHORT = """
train:
  class: StaticDataset
  output_dim: {classes: [2, 1]}
  data: [{data: [[1.0]], classes: [0, 1, 0]}, {data: [[1.0], [2.0]], classes: [1]}]
network:
  logits: {class: linear, from: data, out_dim: 3}
losses:
  ctc: {class: ctc, from: logits, target: classes}
optimizer: sgd
batch_size: 100
max_seqs: 1
save_interval_steps: 1
num_epochs: 1
model: run/epoch
"""


def unbroken(project, *sets):
    project.train(*sets, "model=unbroken/epoch")
    return project.outcome("unbroken")


def kill_repeatedly(project, *sets, env=None):
    """Kills the run a few steps after each start, until it gets through. Gives the number of kills."""
    rng = random.Random(0)
    for kills in range(200):
        target = len(project.events("step")) + rng.randint(4, 25)
        process = project.start("train", "config.yaml", sets=sets, env=env)
        while process.poll() is None and len(project.events("step")) < target:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.005))
        process.kill()
        stderr = process.communicate()[1]
        if process.returncode != -signal.SIGKILL:
            assert process.returncode == 0, stderr
            return kills
    raise AssertionError("the run makes no progress")


@pytest.mark.parametrize("interval", [1, 4])
def test_sigkill_at_any_moment_changes_no_bit(project, interval):
    project.write("train.txt", sentences(100, seed=1))
    expected = unbroken(project, *EVERYTHING)
    assert kill_repeatedly(project, *EVERYTHING, f"save_interval_steps={interval}") > 0
    assert project.outcome() == expected
    assert not list((project / "run").glob("*.state*"))


def test_sigkill_changes_no_bit_with_augmentation_and_two_threads(project):
    rng = random.Random(3)
    entries = []
    for index, text in enumerate(sentences(24, seed=4, longest=3).splitlines()):
        with wave.open(str(project / f"{index}.wav"), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            samples = [int(9000 * math.sin(t * index / 9) + rng.gauss(0, 900)) for t in range(rng.randint(1500, 3000))]
            file.writeframes(struct.pack(f"<{len(samples)}h", *samples))
        entries.append(json.dumps({"audio": f"{index}.wav", "text": text}) + "\n")
    project.write("train.jsonl", "".join(entries))
    project.write("config.yaml", SPEECH)
    threads = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    project.train("model=unbroken/epoch", "loader_threads=0", env=threads)
    assert kill_repeatedly(project, "save_interval_steps=1", env=threads) > 0
    assert project.outcome() == project.outcome("unbroken")
    seconds = sum(step["audio_seconds"] for step in project.events("step") if step["epoch"] == 1)
    assert project.events("epoch")[0]["audio_seconds"] == pytest.approx(seconds)
    assert 24 * 1500 / 8000 < seconds < 24 * 3000 / 8000
    assert " h of audio/h, rate" in (project / "run/train.log").read_text()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_saves_and_loses_no_step(project, number):
    project.write("train.txt", sentences(1500, seed=1))
    expected = unbroken(project)
    process = project.start("train", "config.yaml")
    wait_until(lambda: len(project.events("step")) >= 3, process)
    process.send_signal(number)
    assert "run the same command" in process.communicate()[1]
    assert process.returncode == 128 + number
    done = len(project.events("step"))
    assert f"at step {done}\n" in project.train().stderr
    assert project.outcome() == expected


def test_a_time_limit_stops_like_sigterm(project):
    assert "time limit" in project.train("time_limit_minutes=0", status=128 + signal.SIGTERM).stderr
    project.train()
    assert project.outcome() == unbroken(project)


def test_saves_by_the_clock_are_resumed(project):
    project.write("train.txt", sentences(1500, seed=1))
    process = project.start("train", "config.yaml", sets=["save_interval_minutes=0.0002"])
    wait_until(lambda: list((project / "run").glob("*.state")), process)
    process.kill()
    process.communicate()
    assert ".state, at step" in project.train().stderr
    assert project.outcome() == unbroken(project)


def test_a_run_killed_after_saving_gets_its_epoch_line(project):
    expected = unbroken(project)
    project.train()
    lines = (project / "run/metrics.jsonl").read_text().splitlines(keepends=True)
    project.write("run/metrics.jsonl", "".join(lines[:-1]) + lines[-1][:30])
    project.train()
    assert project.outcome() == expected


def test_a_resume_says_what_changed_in_the_config(project):
    project.train("num_epochs=1")
    stderr = project.train("max_seqs=5").stderr
    assert "max_seqs: 4 -> 5" in stderr
    assert "num_epochs: 1 -> 2" in stderr
    assert "learning_rate" not in stderr


def test_a_lowered_num_epochs_keeps_the_record(project):
    project.train("num_epochs=3")
    before = project.outcome()
    project.train("num_epochs=2")
    assert project.outcome() == before


@pytest.mark.parametrize("optimizer", ["radam", "nadam", "lion", "muon", "sgd, momentum: 0.9"])
def test_every_optimizer_resumes_exactly(project, optimizer):
    setting = f"optimizer={{class: {optimizer}}}"
    project.train(setting, "num_epochs=1")
    project.train(setting)
    assert project.outcome() == unbroken(project, setting)


def test_a_lowered_num_epochs_keeps_the_steps_of_a_begun_epoch(project):
    project.write("train.txt", sentences(1500, seed=1))
    process = project.start("train", "config.yaml", sets=["num_epochs=1000"])
    wait_until(lambda: len(project.events("step")) > 380, process)
    process.terminate()
    process.communicate()
    steps = project.events("step")
    project.train(f"num_epochs={len(project.events('epoch'))}")
    assert project.events("step") == steps


def test_preloaded_statistics_that_are_not_saved_do_not_move(project):
    project.train("model=first/epoch", "num_epochs=1")
    entry = "{filename: first/epoch.001.pt, init_for_train: always, ignore_missing: true, ignore_params_prefixes: [l]}"
    sets = [f"preload_from_files.fixed={entry}"]
    project.train(*sets)
    scored = json.loads(project.run("eval", "config.yaml", "--format", "json", sets=sets).stdout)
    assert scored["losses"]["ce"] == project.events("epoch")[-1]["scores"]["dev_loss_ce"]


def test_a_resume_deletes_saves_that_a_kill_left_beside_the_last_checkpoint(project):
    project.train()
    project.write("run/epoch.002.step-15.state", "")
    project.train()
    assert not list((project / "run").glob("*.state"))


def test_tensorboard_has_an_epochs_scores_before_the_step_that_a_resume_hides(project):
    project.train("use_tensorboard=true")
    (file,) = (project / "run/tensorboard").iterdir()
    # An event's step, then its summary, that one's value and the tag, each after its length.
    steps = re.findall(rb"\x10(.)\x2a.\x0a.\x0a.epoch/dev_loss_ce", file.read_bytes(), re.DOTALL)
    assert [step[0] for step in steps] == [9, 19]


def test_a_resume_reads_nothing_that_was_already_trained_on(project):
    lines = sentences(1500, seed=1).splitlines(keepends=True)
    project.write("train.txt", "".join(lines))
    sets = ["train.seq_ordering=default", "num_epochs=1", "save_interval_steps=350"]
    expected = unbroken(project, *sets)
    project.write("train.txt", "".join(lines[:-1]) + "unreadable\n")
    project.train(*sets, status=2)
    project.write("train.txt", "unreadable\n" * 1400 + "".join(lines[1400:]))
    assert "at step 350" in project.train(*sets).stderr
    assert project.outcome() == expected


def test_a_resume_says_how_to_change_the_learning_rate(project):
    project.train("num_epochs=1")
    assert "set dynamic_learning_rate" in project.train("learning_rate=0.001").stderr
    project.train("dynamic_learning_rate=0.002", "num_epochs=3")
    assert {step["epoch"]: step["learning_rate"] for step in project.events("step")} == {1: 0.01, 2: 0.01, 3: 0.002}


def test_lion_does_not_go_on_from_adams_state(project):
    project.train("num_epochs=1")
    assert "another optimizer" in project.train("optimizer=lion").stderr


def test_the_share_of_sequences_too_short_for_ctc_is_summed_over_a_resumed_epoch(project):
    project.write("config.yaml", TOO_SHORT.replace("classes: [1]}]", "classes: [7]}]"))
    project.train(status=1)
    project.write("config.yaml", TOO_SHORT)
    assert "at step 1" in project.train().stderr
    scores = project.events("epoch")[0]["scores"]
    assert scores["train_loss_ctc:too_short"] == pytest.approx(3 / 4)
    assert scores["train_loss_ctc:long_enough"] == pytest.approx(4 * scores["train_loss_ctc"])
