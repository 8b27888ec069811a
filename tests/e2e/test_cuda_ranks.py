"""Two ranks, each on a GPU of its own."""

import subprocess

import pytest
from conftest import DEVICE, ON_GPU, ON_STAND_IN, sentences


def gpu_count():
    return len(subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True).stdout.splitlines())


pytestmark = [
    pytest.mark.device,
    pytest.mark.skipif(ON_GPU and not ON_STAND_IN and gpu_count() < 2, reason="this needs two GPUs"),
]


def train_two_ranks(project, *sets, **env):
    return project.run("train", "config.yaml", "--nproc", 2, sets=sets, env={"RTRAIN_STAND_IN_DEVICES": "2", **env})


def numbers(project, run):
    steps = project.events("step", run)
    scores = [epoch["scores"]["dev_loss_ce"] for epoch in project.events("epoch", run)]
    return [value for step in steps for value in (step["losses"]["ce"], step["grad_norm"])] + scores


def test_ranks_train_as_on_the_cpu_though_one_runs_out_of_batches(project):
    project.write("train.txt", sentences(17, seed=1))
    sets = ["optimizer={class: sgd, momentum: 0.5}", "accum_grad_multiple_step=2"]
    train_two_ranks(project, *sets, "device=cpu", "model=cpu/epoch")
    assert f"parameters on {DEVICE}" in train_two_ranks(project, *sets, f"device={DEVICE}").stderr
    assert numbers(project, "run") == pytest.approx(numbers(project, "cpu"), rel=1e-3)


@pytest.mark.skipif(not ON_STAND_IN, reason="only the stand-in logs its waits")
def test_no_rank_waits_for_its_device_in_a_step(project):
    def events(steps):
        # Both ranks run out of batches together.
        project.write("train.txt", sentences(8 * steps, seed=1))
        train_two_ranks(project, "num_epochs=1", f"model={steps}/epoch", RTRAIN_DEVICE_LOG=f"{steps}.log")
        lines = (project / f"{steps}.log").read_text().splitlines()
        return [sum(line.startswith(kind) for line in lines) for kind in ("wait", "launch all_reduce")]

    (waits, sums), (more_waits, more_sums) = events(2), events(4)
    # For each rank and step: the counts, one bucket of gradients, and the losses.
    assert more_sums - sums == 2 * 2 * 3
    assert more_waits == waits
