"""What a release wrote opens in every later one. The fixtures are never written again."""

import shutil

import pytest
from conftest import ROOT, Project
from tiny_models import loss_of


@pytest.fixture
def version_1(tmp_path):
    return Project(shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "copy"))


@pytest.mark.parametrize(("deleted", "source"), [("none", "step-7.state"), ("*.state", "epoch.001.pt")])
def test_a_run_of_version_1_goes_on(version_1, deleted, source):
    for file in (version_1 / "run").glob(deleted):
        file.unlink()
    assert source in version_1.train().stderr
    assert [step["step"] for step in version_1.events("step")] == list(range(8))
    expected = {"dev_loss_ce": 1.1196329, "train_loss_ce": 1.1221682}
    assert version_1.events("epoch")[-1]["scores"] == pytest.approx(expected, rel=1e-5)


def test_a_crash_of_version_1_replays_and_shows_in_a_report(version_1):
    assert '["seq-3"]' in version_1.run("replay", "run/crash/epoch-002-step-7", status=1).stderr
    assert "invalid label 7" in version_1.run("report", "config.yaml").stdout


def test_an_import_a_run_of_lora_and_an_export_of_version_1_open(tmp_path):
    project = Project(shutil.copytree(ROOT / "tests/fixtures/format-1-lora", tmp_path / "copy"))
    assert loss_of(project, "imported/model.yaml", "lines.txt") == pytest.approx(4.6199955, rel=1e-5)
    assert loss_of(project, "exported/model.yaml", "lines.txt") == pytest.approx(4.2162844, rel=1e-5)
    log = project.train("silence_warnings=[config_changed, cut_hypotheses]").stderr
    assert "epoch.001.pt" in log
    assert "warning" not in log
    expected = {"dev_loss_ce": 3.6474888, "train_loss_ce": 4.2162844}
    assert project.events("epoch")[-1]["scores"] == pytest.approx(expected, rel=1e-4)


def test_a_later_version_is_refused(version_1):
    record = version_1 / "run/config.json"
    record.write_text(record.read_text().replace('"format_version": 1', '"format_version": 1000'))
    assert "format version 1000" in version_1.train(status=1).stderr
