"""Full disks, damaged files and second trainers."""

import subprocess

import pytest
from conftest import sentences, wait_until

WIDE = "network.lstm.out_dim=100"


def test_a_file_size_limit_names_the_file_and_spares_earlier_checkpoints(project):
    project.train(WIDE, "num_epochs=1")
    stderr = project.train(WIDE, limits=["--fsize=100000"], status=1).stderr
    assert "epoch.002.opt.pt" in stderr
    assert "File too large" in stderr
    assert sorted(file.name for file in (project / "run").glob("epoch.*")) == ["epoch.001.opt.pt", "epoch.001.pt"]
    project.train(WIDE)
    project.train(WIDE, "model=unbroken/epoch")
    assert project.outcome() == project.outcome("unbroken")


def test_a_full_disk_names_the_file_and_the_reason(project):
    disk = project / "run"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=900k", "none", disk], check=False).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        stderr = project.train(WIDE, status=1).stderr
        assert "epoch.002" in stderr
        assert "No space left on device" in stderr
        project.run("eval", "config.yaml", "--epoch", "1", sets=[WIDE])
    finally:
        subprocess.run(["umount", disk], check=True)


def test_results_that_cannot_be_written_are_an_error(project):
    project.train("num_epochs=1")
    stderr = project.run("forward", "config.yaml", "--output", "/dev/full", status=1).stderr
    assert "/dev/full" in stderr
    assert "No space left on device" in stderr
    assert not project.crash_reports()


def truncate(file):
    file.write_bytes(file.read_bytes()[:-200])


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[content.index(b"embed.weight") + 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("name", ["epoch.002.pt", "epoch.002.opt.pt"])
@pytest.mark.parametrize("damage", [truncate, flip_a_bit, lambda file: file.unlink()], ids=["cut", "bit", "gone"])
def test_a_damaged_newest_checkpoint_is_named_and_the_one_before_is_used(project, name, damage):
    project.train()
    expected = project.outcome()
    damage(project / "run" / name)
    stderr = project.train().stderr
    assert any(line.startswith("warning:") and name in line for line in stderr.splitlines())
    assert "epoch.001.pt, at step 10" in stderr
    assert project.outcome() == expected


def test_the_clean_up_keeps_the_checkpoint_that_a_run_fell_back_on(project):
    project.train("num_epochs=3")
    truncate(project / "run/epoch.003.pt")
    clean_up = "cleanup_old_models={keep_last_n: 1, keep_best_n: 0, keep: []}"
    project.train("num_epochs=3", clean_up, "time_limit_minutes=1e-9", status=143)
    assert (project / "run/epoch.002.pt").exists()


def test_saving_every_other_epoch_leaves_a_checkpoint_to_fall_back_on(project):
    def optimizer_files():
        return sorted((project / "run").glob("*.opt.pt"))

    process = project.start("train", "config.yaml", sets=["num_epochs=100000", "save_interval=2"])
    wait_until(lambda: (project / "run/epoch.006.pt").exists(), process)
    process.terminate()
    process.communicate()
    older, newer = optimizer_files()
    for state in (project / "run").glob("*.state"):
        state.unlink()
    truncate(newer)
    last = int(newer.name.split(".")[1])
    stderr = project.train(f"num_epochs={last}", "save_interval=2").stderr
    assert older.name.replace(".opt", "") + ", at step" in stderr
    assert optimizer_files() == [newer]


def test_a_damaged_save_inside_an_epoch_falls_back_to_the_one_before(project):
    project.write("train.txt", sentences(1500, seed=1))
    process = project.start("train", "config.yaml", sets=["save_interval_steps=5"])
    wait_until(lambda: len(project.events("step")) >= 12, process)
    process.terminate()
    process.communicate()
    older, newer = sorted((project / "run").glob("*.state"), key=lambda file: int(file.stem.split("-")[-1]))
    truncate(newer)
    stderr = project.train().stderr
    assert newer.name in stderr
    assert f"{older.name}, at step" in stderr
    project.train("model=unbroken/epoch")
    assert project.outcome() == project.outcome("unbroken")


def test_a_run_that_cannot_be_resumed_is_not_overwritten(project):
    project.train()
    before = project.outcome()
    for file in (project / "run").glob("*.opt.pt"):
        file.unlink()
    assert "import_model_train_epoch1" in project.train(status=2).stderr
    assert project.outcome() == before


def test_a_second_trainer_refuses_and_a_dead_one_never_blocks(project):
    first = project.start("train", "config.yaml", sets=["num_epochs=100000", "save_interval=100000"])
    try:
        wait_until(lambda: project.events("step"), first)
        assert f"process {first.pid} on" in project.train(status=1).stderr
        assert first.poll() is None
    finally:
        first.kill()
        first.communicate()
    project.train()
    assert len(project.events("epoch")) == 2


def test_a_lone_later_model_is_not_overwritten(project):
    project.train()
    for name in ("epoch.001.pt", "epoch.001.opt.pt", "epoch.002.opt.pt"):
        (project / "run" / name).unlink()
    assert "models of the epochs 2" in project.train(status=2).stderr


def test_two_runs_cannot_share_a_folder(project):
    project.train()
    before = project.outcome()
    assert "holds the run 'epoch'" in project.train("model=run/other", status=2).stderr
    assert project.outcome() == before


def test_eval_passes_over_a_damaged_last_checkpoint_unless_it_is_named(project):
    project.train()
    truncate(project / "run/epoch.002.pt")
    result = project.run("eval", "config.yaml")
    assert "epoch.002.pt" in result.stderr
    assert result.stdout == project.run("eval", "config.yaml", "--epoch", "1").stdout
    project.run("eval", "config.yaml", "--epoch", "2", status=2)


def test_training_outlives_the_reader_of_its_log(project):
    process = project.start("train", "config.yaml")
    process.stderr.close()
    assert process.wait() == 0
    assert len(project.events("epoch")) == 2
