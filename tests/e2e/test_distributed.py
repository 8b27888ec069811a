"""Training with two and three real processes."""

import array
import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from conftest import sentences, tensor_bytes, wait_until

# Without batch norm and dropout, a sequence's gradient does not depend on its rank. SGD shows a gradient's size.
PLAIN = ("network.logits.from=lstm", "optimizer={class: sgd, momentum: 0.5}", "learning_rate=0.05")
SCORED = (
    "network.best={class: ctc_search, from: logits, vocab_of: data}",
    "metrics.wer={class: wer, from: best, target: data}",
)
ENDLESS = ("num_epochs=100000", "save_interval=100000")
LOOPBACK = "0100007F"  # As /proc/net/tcp spells it.

# Each sequence repeats a word of its own, and each frame of it shrinks that word's weight by 1/8.
SHRINKING = """
vars: {words: {vocab_file: vocab.txt}}
train: {class: LmDataset, corpus_file: [0.txt, 1.txt, 2.txt], orth_vocab: "${words}"}
network:
  weight: {class: embedding, from: data, out_dim: 1}
  zero:   {class: combine, from: [weight, 0], kind: mul}
losses:
  size: {class: mse, from: weight, target: zero}
optimizer: sgd
learning_rate: 1 / 16
batch_size: 6
model: run/epoch
"""

# The last of its six sequences goes to the last of two or three ranks.
STATIC = """
train:
  class: StaticDataset
  output_dim: {classes: [3, 1]}
  data: [&good {data: [[1.0, 2.0]], classes: [1]}, *good, *good, *good, *good, %s]
network:
  log:    {class: log, from: data}
  logits: {class: linear, from: log, out_dim: 3}
losses:
  ce: {class: cross_entropy, from: logits, target: classes}
optimizer: sgd
batch_size: 100
max_seqs: 1
model: run/epoch
"""

# Preloaded, it holds a process for some heartbeats after all static destructors have run, as a busy host may.
SLOW_EXIT = """
#include <stdlib.h>
#include <unistd.h>
static const int registered = on_exit([](int, void*) { sleep(2); }, nullptr);
"""


def train(project, ranks, *sets, **options):
    return project.run("train", "config.yaml", "--nproc", ranks, sets=sets, **options)


def weights(file):
    return [number for tensor in tensor_bytes(file) for number in array.array("f", tensor)]


def assert_alike(project, run, other):
    """Up to rounding: the steps, the scores and the last weights."""
    for kind, keys in [("step", ["step", "num_seqs", "losses"]), ("epoch", ["epoch", "scores"])]:
        for mine, theirs in zip(project.events(kind, run), project.events(kind, other), strict=True):
            for key in keys:
                assert mine[key] == pytest.approx(theirs[key], rel=1e-4)
    last = f"epoch.{project.events('epoch', run)[-1]['epoch']:03}.pt"
    assert weights(project / run / last) == pytest.approx(weights(project / other / last), abs=2e-5)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def ranks_of(launcher):
    """Process ids, by rank."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (folder / "stat").read_text().rpartition(")")[2].split()[1] == str(launcher.pid):
                variables = dict(line.partition("=")[::2] for line in (folder / "environ").read_text().split("\0"))
                found[int(variables["RANK"])] = int(folder.name)
    return found


def listening_addresses(pid):
    sockets = {os.readlink(descriptor) for descriptor in Path(f"/proc/{pid}/fd").iterdir() if descriptor.is_socket()}
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


@pytest.fixture
def start(project):
    """Starts `train`, and leaves nothing running after the test."""
    processes = []

    def start_train(*args, **options):
        processes.append(project.start("train", "config.yaml", *args, **options))
        return processes[-1]

    yield start_train
    for process in processes:
        process.kill()
        process.wait()


def await_steps(project, process, count=3):
    wait_until(lambda: len(project.events("step")) >= count, process)
    return process


def start_slurm_step(start, tasks, sets, **variables):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    step = {
        "SLURM_JOB_ID": "4711",
        "SLURM_STEP_NUM_TASKS": str(tasks),
        "SLURM_STEP_TASKS_PER_NODE": str(tasks),
        "SLURM_STEP_NODELIST": "localhost",
        "SLURM_NODEID": "0",
        "MASTER_PORT": str(port),
        **variables,
    }
    return [start(sets=sets, env=step | {"SLURM_PROCID": str(i), "SLURM_LOCALID": str(i)}) for i in range(tasks)]


@pytest.mark.parametrize(
    ("ranks", "sets"),
    [
        (2, []),
        (3, ["losses.ce.use_normalized_loss=false", "learning_rate=0.002", "torch_distributed.bucket_cap_mb=0.0002"]),
        (2, ["accum_grad_multiple_step=3", "gradient_clip_global_norm=0.1", "torch_distributed.bucket_cap_mb=0"]),
        (3, ["accum_grad_multiple_step=2", "log_grad_norm=true"]),
    ],
    ids=["normalised", "summed-in-buckets", "accumulated-and-clipped", "accumulated-without-a-batch"],
)
def test_ranks_train_and_score_like_one_process_on_the_joined_batch(project, ranks, sets):
    project.write("train.txt", sentences(31, seed=1))  # Only the first rank has a batch for the last step.
    train(project, ranks, *PLAIN, *SCORED, *sets, f"max_seqs={6 // ranks}")
    project.train(*PLAIN, *SCORED, *sets, "max_seqs=6", "model=alone/epoch")
    assert project.events("step")[-1]["num_seqs"] == 1
    assert {"dev_loss_ce", "dev_wer"} <= project.events("epoch")[-1]["scores"].keys()
    assert_alike(project, "run", "alone")


def test_two_sequences_and_a_dev_set_of_one_are_enough_for_three_ranks(project):
    project.write("train.txt", sentences(2, seed=1))
    project.write("dev.txt", "a b c\n")
    train(project, 3, *PLAIN, *SCORED)
    project.train(*PLAIN, *SCORED, "model=alone/epoch")
    assert_alike(project, "run", "alone")


@pytest.mark.parametrize(("ranks", "parts"), [(2, 1), (3, 1), (2, 2), (3, 3)])
def test_each_of_101_sequences_is_trained_on_once(project, ranks, parts):
    # In corpus order the first rank gets all the long ones, and so more batches than the others.
    lengths = [3 if i % ranks == 0 else 1 for i in range(101)]
    lines = [" ".join([f"w{i}"] * length) + "\n" for i, length in enumerate(lengths)]
    for name, part in enumerate([lines[:50], lines[50:51], lines[51:]]):
        project.write(f"{name}.txt", "".join(part))
    project.write("vocab.txt", "".join(f"w{i}\n" for i in range(101)))
    project.write("config.yaml", SHRINKING)
    files = (
        f"train={{class: DistributeFilesDataset, files: [0.txt, 1.txt, 2.txt], partition_epoch: {parts}, dataset: "
        '{class: LmDataset, corpus_file: "${files}", orth_vocab: "${words}", seq_ordering: random}}'
    )
    train(project, ranks, f"num_epochs={2 * parts}", *([files] if parts > 1 else []))

    before, after = (weights(project / f"run/epoch.{epoch:03}.pt") for epoch in (parts, 2 * parts))
    assert after == pytest.approx([weight * (1 - length / 8) for weight, length in zip(before, lengths, strict=True)])
    assert sum(step["num_seqs"] for step in project.events("step")) == 2 * 101


def test_averaging_parameters_in_every_step_of_sgd_is_averaging_gradients(project):
    project.write("train.txt", "".join(f"a {word} c\n" for word in "bcdefghijkab"))
    train(project, 3, *PLAIN, "max_seqs=2", "torch_distributed.reduce_type=param", "num_epochs=1")
    project.train(*PLAIN, "max_seqs=6", "model=alone/epoch", "num_epochs=1")
    assert_alike(project, "run", "alone")


def test_ranks_go_their_own_way_until_param_sync_step(project):
    for period in (2, 3):
        syncing = f"torch_distributed={{reduce_type: param, param_sync_step: {period}}}"
        train(project, 2, *PLAIN, syncing, "num_epochs=1", f"model=every-{period}/epoch")
    pairs = zip(project.events("step", "every-2"), project.events("step", "every-3"), strict=True)
    assert [a["losses"] == b["losses"] for a, b in pairs] == [True, True, False, False, False]


@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_rank_is_named_and_ends_the_run(project, start, victim):
    launcher = await_steps(project, start("--nproc", 3, sets=ENDLESS))
    ranks = ranks_of(launcher)
    os.kill(ranks[victim], signal.SIGKILL)
    stderr = launcher.communicate(timeout=60)[1]
    assert launcher.returncode == 1
    assert stderr.count("error:") == 1
    assert f"rank {victim} was killed by signal 9" in stderr.splitlines()[-1]
    assert not any(map(is_running, ranks.values()))


def test_local_ranks_listen_on_loopback_only_and_die_with_their_launcher(project, start):
    launcher = await_steps(project, start("--nproc", 2, sets=ENDLESS))
    ranks = ranks_of(launcher).values()
    assert [listening_addresses(pid) for pid in ranks] == [{LOOPBACK}] * 2
    launcher.kill()
    launcher.communicate(timeout=60)  # The ranks hold its pipes open.


@pytest.mark.parametrize(
    ("ranks", "sequence", "cause"),
    [
        (2, "{data: [[1.0, 2.0]], classes: [7]}", "label"),
        (3, "{data: [[1.0, -2.0]], classes: [1]}", "inf or nan"),
    ],
    ids=["bad-label", "nan"],
)
def test_the_rank_with_a_bad_sequence_reports_it_and_the_others_keep_quiet(project, ranks, sequence, cause):
    project.write("config.yaml", STATIC % sequence)
    stderr = train(project, ranks, status=1).stderr
    assert stderr.count("error:") == 1
    assert cause in stderr
    assert "seq-5" in stderr
    (report,) = project.crash_reports()
    assert report["culprit_seq_tags"] == ["seq-5"]
    assert report["folder"].name.endswith(f"rank-{ranks - 1}")


@pytest.mark.skipif("RTRAIN_SANITIZE" in os.environ, reason="a sanitizer must be the first library")
def test_a_failed_rank_ends_with_its_own_error_however_slowly_it_exits(project, start):
    project.write("slow_exit.cpp", SLOW_EXIT)
    library = project / "slow_exit.so"
    compiler = os.environ.get("CXX", "c++")
    subprocess.run([compiler, "-shared", "-fPIC", "-o", library, project / "slow_exit.cpp"], check=True)
    project.write("config.yaml", STATIC % "{data: [[1.0, 2.0]], classes: [7]}")
    tasks = start_slurm_step(start, 2, [], LD_PRELOAD=str(library))
    for task, cause in zip(tasks, ["lost another rank", "invalid label 7"], strict=True):
        stderr = task.communicate(timeout=60)[1]
        assert task.returncode == 1, stderr
        assert cause in stderr


def test_a_mistake_that_all_ranks_find_is_shown_once(project):
    stderr = train(project, 3, "max_seq=3", status=2).stderr
    assert stderr.count("did you mean 'max_seqs'") == 1


@pytest.mark.parametrize(
    ("ranks", "stop", "sets"),
    [
        (2, signal.SIGTERM, []),
        (3, signal.SIGINT, []),
        (3, signal.SIGKILL, ["save_interval_steps=4"]),
        (2, signal.SIGTERM, ["torch_distributed={reduce_type: param, param_sync_step: 50}"]),
    ],
    ids=["sigterm", "ctrl-c", "killed-rank", "param-sync"],
)
def test_a_resume_inside_an_epoch_is_exact(project, start, ranks, stop, sets):
    project.write("train.txt", sentences(200 * ranks + 1, seed=1))  # Ample time to stop it inside epoch 1.
    sets = [*sets, "max_seqs=1", "accum_grad_multiple_step=7"]
    train(project, ranks, *sets, "model=unbroken/epoch")

    launcher = await_steps(project, start("--nproc", ranks, sets=sets, process_group=0), count=6)
    if stop == signal.SIGKILL:
        os.kill(ranks_of(launcher)[1], stop)
    else:
        os.killpg(launcher.pid, stop)  # As a terminal does.
    stderr = launcher.communicate(timeout=60)[1]
    assert launcher.returncode == (1 if stop == signal.SIGKILL else 128 + stop), stderr
    steps_done = len(project.events("step"))

    stderr = train(project, ranks, *sets).stderr
    assert ".state, at step " + ("" if stop == signal.SIGKILL else f"{steps_done}\n") in stderr
    assert project.outcome() == project.outcome("unbroken")


def test_a_closed_terminal_saves_and_stops_all_ranks(project, start):
    # The tests themselves may run under nohup.
    launcher = start("--nproc", 2, sets=ENDLESS, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    await_steps(project, launcher).send_signal(signal.SIGHUP)
    stderr = launcher.communicate(timeout=60)[1]
    assert launcher.returncode == 128 + signal.SIGTERM, stderr
    assert list((project / "run").glob("*.rank-1.state"))


def test_a_run_goes_on_with_another_number_of_ranks_after_an_epoch(project):
    for epoch, ranks in enumerate([2, 3, 1], start=1):
        train(project, ranks, *PLAIN, f"max_seqs={6 // ranks}", f"num_epochs={epoch}")
    project.train(*PLAIN, "max_seqs=6", "num_epochs=3", "model=alone/epoch")
    assert_alike(project, "run", "alone")


def test_another_number_of_ranks_repeats_a_half_done_epoch_once_its_saves_are_deleted(project, start):
    project.write("train.txt", sentences(400, seed=1))
    launcher = await_steps(project, start("--nproc", 2, sets=["max_seqs=1"]))
    launcher.terminate()
    launcher.communicate(timeout=60)
    for file in (project / "run").glob("*.state"):
        file.unlink()
    train(project, 3, "max_seqs=50")
    assert [step["num_seqs"] for step in project.events("step")] == [150, 150, 100] * 2


def test_a_rank_says_that_it_waits_for_one_that_never_starts_and_can_be_stopped(start):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    alone = start(env={"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)})
    assert any("rank 0 of 2 is waiting for the other ranks" in line for line in alone.stderr)
    alone.terminate()
    assert alone.wait(timeout=60) == 143


def test_slurm_tasks_train_like_local_ranks(project, start):
    for task in start_slurm_step(start, 2, []):
        stderr = task.communicate(timeout=120)[1]
        assert task.returncode == 0, stderr
    train(project, 2, "model=local/epoch")
    assert project.outcome() == project.outcome("local")


def test_a_task_waits_for_a_slow_one_but_not_for_a_dead_one(project, start):
    first, slow, victim = start_slurm_step(start, 3, ENDLESS)
    await_steps(project, first)
    assert listening_addresses(first.pid) == {LOOPBACK}
    slow.send_signal(signal.SIGSTOP)
    time.sleep(3)  # Longer than a rank lingers after losing another.
    slow.send_signal(signal.SIGCONT)
    await_steps(project, first, count=len(project.events("step")) + 3)

    victim.kill()
    for task in (first, slow):
        assert "lost another rank" in task.communicate(timeout=60)[1]
        assert task.returncode == 1
