"""A start that is wrong, or has nothing to do, destroys nothing; and a resume notices other data."""

import json
import os
import shutil
import signal

import pytest
from conftest import sentences, wait_until


def contents(project):
    files = (project / "run").iterdir()
    return {file.name: file.read_bytes() for file in files if file.suffix not in (".log", ".lock")}


def stop_inside_the_epoch(project, *args, sets=(), steps=40):
    project.write("train.txt", sentences(3000, seed=1))
    process = project.start("train", "config.yaml", *args, sets=sets)
    wait_until(lambda: len(project.events("step")) >= steps, process)
    process.terminate()
    process.communicate()
    assert process.returncode == 143


def test_a_start_with_nothing_to_do_changes_no_file(project):
    project.train("num_epochs=6", "save_interval=3")
    before = contents(project)
    assert "max_seqs: 4 -> 9" in project.train("num_epochs=6", "max_seqs=9", "cleanup_old_models=true").stderr
    assert "has reached epoch 6" in project.train("num_epochs=3").stderr
    assert "has no " in project.train("num_epochs=4", status=2).stderr
    assert contents(project) == before


def test_fewer_epochs_are_done_even_without_their_optimizer_file(project):
    project.train("num_epochs=4")
    before = contents(project)
    assert "all 1 epochs are done" in project.train("num_epochs=1").stderr
    assert contents(project) == before


def test_another_number_of_ranks_inside_an_epoch_is_refused_and_changes_no_file(project):
    stop_inside_the_epoch(project, "--nproc", 2)
    before = contents(project)
    for ranks in (1, 3):
        stderr = project.run("train", "config.yaml", "--nproc", ranks, status=2).stderr
        assert stderr.count(f"is from 2 ranks, not {ranks}") == 1
    assert contents(project) == before


def test_ranks_that_had_weights_of_their_own_go_on_with_one_model(project):
    stop_inside_the_epoch(project, "--nproc", 2, sets=["torch_distributed={reduce_type: param, param_sync_step: 9999}"])
    stderr = project.run("train", "config.yaml", "--nproc", 2, sets=["num_epochs=1", "max_seqs=100"]).stderr
    assert "all go on with the first's" in stderr
    scored = json.loads(project.run("eval", "config.yaml", "--format", "json").stdout)
    assert scored["losses"]["ce"] == pytest.approx(project.events("epoch")[0]["scores"]["dev_loss_ce"], rel=1e-5)


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl"])
def test_a_file_of_another_program_is_not_replaced(project, name):
    (project / "run").mkdir()
    project.write(f"run/{name}", '{"hidden_size": 8}\n')
    assert f"{name} is not from a run of rtrain" in project.train(status=2).stderr
    assert contents(project) == {name: b'{"hidden_size": 8}\n'}


def test_a_model_that_was_put_into_the_folder_is_not_replaced(project):
    project.train("model=first/epoch", "num_epochs=1")
    (project / "run").mkdir()
    shutil.copy(project / "first/epoch.001.pt", project / "run")
    before = contents(project)
    refused = project.train("import_model_train_epoch1=run/epoch.001.pt", status=2)
    assert "which training would replace" in refused.stderr
    assert "models of the epochs 1" in project.train(status=2).stderr
    assert contents(project) == before


def test_a_fall_back_does_not_replace_several_whole_models(project):
    project.train("num_epochs=9", "save_interval=3")
    for epoch in (6, 9):
        (project / f"run/epoch.00{epoch}.opt.pt").unlink()
    before = contents(project)
    assert "models of the epochs 6, 9" in project.train("num_epochs=9", status=2).stderr
    assert contents(project) == before


def test_the_scores_of_an_earlier_run_are_kept(project):
    project.train("learning_rate_file=rates")
    earlier = (project / "rates").read_text()
    assert "is from an earlier run" in project.train("learning_rate_file=rates", "model=second/epoch").stderr
    assert (project / "rates.old-1").read_text() == earlier

    earlier = (project / "run/metrics.jsonl").read_text()
    for file in (project / "run").glob("*.pt"):
        file.unlink()
    project.train()
    assert (project / "run/metrics.jsonl.old-1").read_text() == earlier


def test_what_a_kill_left_is_deleted_but_not_what_the_user_did(project):
    project.train("num_epochs=3")
    leftovers = ["epoch.001.opt.pt", "epoch.009.pt.tmp", "epoch.004.step-31.rank-1.state.rtrain-a1b2c3d4.tmp"]
    own = ["epoch.1.pt", "epoch.002.step-15.copy.state", "epoch.001.pt.bak"]
    for name in leftovers + own:
        project.write(f"run/{name}", "x")
    preload = "preload_from_files.start={filename: run/epoch.001.pt, init_for_train: true}"
    project.train("num_epochs=5", preload, "cleanup_old_models={keep_last_n: 2, keep_best_n: 0, keep: []}")
    saves = ["epoch.001.pt", "epoch.004.pt", "epoch.004.opt.pt", "epoch.005.pt", "epoch.005.opt.pt"]
    assert contents(project).keys() == {*own, *saves, "config.json", "metrics.jsonl"}


def test_a_resume_notices_other_data_but_not_a_new_time(project):
    project.train("num_epochs=1")
    os.utime(project / "train.txt", (0, 0))
    assert "data_changed" not in project.train("num_epochs=2").stderr
    for epochs, name in enumerate(["train", "dev"], start=3):
        project.write(f"{name}.txt", (project / f"{name}.txt").read_text().replace("a", "b", 1))
        stderr = project.train(f"num_epochs={epochs}").stderr
        assert stderr.count("the data has changed") == 1
        assert f"{name}: the data has changed" in stderr


def test_a_resume_inside_an_epoch_notices_another_order(project):
    stop_inside_the_epoch(project)
    assert "data_changed" not in project.train("time_limit_minutes=0", status=143).stderr
    stderr = project.train("train.seq_ordering=sorted", "time_limit_minutes=0", status=143).stderr
    assert "the order has changed" in stderr


def test_an_epoch_that_has_become_shorter_than_what_is_done_ends(project):
    stop_inside_the_epoch(project)
    assert "epoch 1 now has only 30 sequences" in project.train("train.partition_epoch=100").stderr
    assert len(project.events("epoch")) == 2


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_signal_before_training_gives_the_usual_status(project, ranks):
    os.mkfifo(project / "slow.txt")
    process = project.start("train", "config.yaml", "--nproc", ranks, sets=["train.corpus_file=slow.txt"])
    # This returns once a rank is opening its data.
    with (project / "slow.txt").open("w"):
        if ranks == 1:
            process.terminate()
        else:
            with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
                os.kill(int(children.read().split()[0]), signal.SIGTERM)
        stderr = process.communicate(timeout=60)[1]
    assert process.returncode == 143, stderr
