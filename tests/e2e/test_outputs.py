"""An output replaces nothing that the command did not make, and leaves nothing behind."""

import os
import shutil
import signal

import pytest
from conftest import sentences, wait_until


def snapshot(project):
    return {file: file.read_bytes() for file in project.folder.rglob("*") if file.is_file()}


def temporaries(project):
    return list(project.folder.glob("out.*"))


def start_long_forward(project):
    project.write("dev.txt", sentences(5000, seed=3))
    process = project.start("forward", "config.yaml", "--output", "out", sets=["max_seqs=1"])
    wait_until(lambda: any(file.stat().st_size for file in temporaries(project)), process)
    return process


def test_no_output_replaces_an_input_a_checkpoint_or_a_config(project):
    project.train()
    project.write("more.txt", "a b\n")
    project.write("other.yaml", "{}")
    shutil.copy(project / "run/epoch.001.pt", project / "pretrained")
    (project / "link").symlink_to("dev.txt")
    os.link(project / "vocab.txt", project / "twin")
    before = snapshot(project)
    forward = ["forward", "config.yaml"]
    cases = [(forward, name) for name in ("run/../dev.txt", "link", "twin", "train.txt", "other.yaml", "pretrained")]
    cases += [
        ([*forward, "--input", "more.txt"], "./more.txt"),
        ([*forward, "--format", "hdf"], "run/epoch.001.pt"),
        (["prior", "config.yaml", "--node", "logits"], "dev.txt"),
        (["dump-dataset", "config.yaml"], "config.yaml"),
        (["report", "run"], "run/metrics.jsonl"),
    ]
    for command, output in cases:
        assert "will not replace" in project.run(*command, "--output", output, status=2).stderr, output
    assert snapshot(project) == before


def test_earlier_results_are_replaced(project):
    project.train("num_epochs=1")
    project.write("out.tmp", "the user's")
    fused = "network.corrected={class: subtract_prior, from: logits, file: prior.txt}"
    for _ in range(2):
        project.run("prior", "config.yaml", "--node", "logits", "--output", "prior.txt", sets=[fused])
        project.run("forward", "config.yaml", "--output", "logits", "--format", "hdf")
        project.run("forward", "config.yaml", "--output", "out")
    assert (project / "out.tmp").read_text() == "the user's"

    prior = (project / "prior.txt").read_text()
    project.run("prior", "config.yaml", "--node", "corrected", "--output", "prior.txt", sets=[fused], status=2)
    assert (project / "prior.txt").read_text() == prior


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_temporary_file(project, number):
    project.train("num_epochs=1")
    process = start_long_forward(project)
    process.send_signal(number)
    process.communicate()
    assert process.returncode == -number
    assert not temporaries(project)


def test_a_second_writer_is_refused_and_a_killed_one_is_cleared_away(project):
    project.train("num_epochs=1")
    first = start_long_forward(project)
    first.send_signal(signal.SIGSTOP)
    second = ["forward", "config.yaml", "--dataset", "train", "--output", "out"]
    try:
        assert "another process is writing" in project.run(*second, status=1).stderr
        assert len(temporaries(project)) == 1
    finally:
        first.kill()
        first.communicate()
    project.run(*second)
    assert len((project / "out").read_text().splitlines()) == 40
    assert not temporaries(project)
