"""How scripts/common.sh chooses and keeps an environment, with stand-ins for micromamba and nvidia-smi."""

import os
import subprocess
from pathlib import Path

import pytest

COMMON = Path(__file__).resolve().parents[2] / "scripts" / "common.sh"

MICROMAMBA = """echo "$*" >> calls
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2"
[ ! -e offline ]"""


def add_program(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)


def make_environment(folder, driver=None):
    add_program(folder, "micromamba", MICROMAMBA)
    add_program(folder, "nvidia-smi", f"echo {driver}; echo {driver}" if driver else "echo no driver.; exit 9")
    script = 'set -euo pipefail; source "$0"; make_build_environment "$PWD/my env"'
    variables = {"PATH": f"{folder}:{os.environ['PATH']}"}
    return subprocess.run(["bash", "-c", script, COMMON], cwd=folder, env=variables, check=False).returncode


def calls(folder):
    return (folder / "calls").read_text().splitlines()


@pytest.mark.parametrize(
    ("driver", "build"), [(None, "cpu_mkl"), ("470.82.01", "cpu_mkl"), ("550.54.15", "cuda129"), ("580.65", "cuda130")]
)
def test_the_driver_decides_the_build_of_libtorch(tmp_path, driver, build):
    assert make_environment(tmp_path, driver) == 0
    assert f"={build}" in calls(tmp_path)[0]


def test_an_environment_is_made_again_only_when_its_packages_change(tmp_path):
    for driver, expected_calls in ((None, 1), (None, 1), ("580.65", 2)):
        assert make_environment(tmp_path, driver) == 0
        assert len(calls(tmp_path)) == expected_calls


def test_a_half_made_environment_is_made_again(tmp_path):
    (tmp_path / "offline").touch()
    assert make_environment(tmp_path) != 0
    (tmp_path / "offline").unlink()
    assert make_environment(tmp_path) == 0
    assert len(calls(tmp_path)) == 2
