"""scripts/gpu-check on a made-up host, whose PyTorch only says that it has a GPU."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

TORCH = """
from types import SimpleNamespace
__version__ = "2.11"
utils = SimpleNamespace(cmake_prefix_path="")
cuda = SimpleNamespace(is_available=lambda: True, get_device_name=lambda: "GPU", get_device_capability=lambda: (9, 0))
"""


def write_program(file, body):
    file.write_text(f"#!/bin/sh\n{body}\n")
    file.chmod(0o755)


@pytest.fixture
def host(tmp_path):
    shutil.copytree(ROOT / "scripts/gpu", tmp_path / "scripts/gpu")
    (tmp_path / "scripts/gpu/baseline.py").write_text("""print('{"operations_a_second": 1, "bytes_a_second": 1000}')""")
    (tmp_path / "scripts/torch.py").write_text(TORCH)
    (tmp_path / "built").mkdir()
    write_program(tmp_path / "built/rtrain", "")
    return tmp_path


def check(host, test_ops, *arguments, status=0):
    write_program(host / "built/test_ops", test_ops)
    environment = {**os.environ, "PYTHONPATH": str(host / "scripts"), "PATH": f"{host}/built:{os.environ['PATH']}"}
    command = [sys.executable, "-m", "gpu", "--built", "built", *arguments]
    result = subprocess.run(command, cwd=host, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    folder = host / "build-gpu/results"
    return json.loads((folder / "results.json").read_text()), (folder / "failures.log").read_text()


def verdicts(results, stage):
    return {verdict for name, verdict in results["jobs"].items() if name.startswith(f"{stage}: ")}


def test_a_stage_replaces_its_own_results_and_keeps_the_others(host):
    check(host, "echo wrong gradient; exit 1", "kernels", status=1)
    timed = """echo '{"case": "norm", "task": "norm", "bytes": 1400, "seconds": 2}' >> "$RTRAIN_BANDWIDTH_FILE" """
    for _ in range(2):
        results, failures = check(host, timed, "bandwidth")
    assert [kernel["share_of_bandwidth"] for kernel in results["kernels"]] == [0.7]
    assert verdicts(results, "kernels") == {"failed"}
    assert "wrong gradient" in failures

    results, failures = check(host, "", "kernels")
    assert (verdicts(results, "kernels"), len(results["kernels"]), failures) == ({"passed"}, 1, "")


def test_a_finding_of_one_sanitizer_tool_fails_the_stage(host):
    write_program(
        host / "built/compute-sanitizer",
        'echo "$2 without cache: $PYTORCH_NO_CUDA_MEMORY_CACHING"\n[ $2 != racecheck ]',
    )
    results, failures = check(host, "", "sanitizer", status=1)
    assert verdicts(results, "sanitizer") == {"passed", "failed"}
    assert "racecheck without cache: 1" in failures
    assert "memcheck" not in failures


def test_a_rehearsal_says_what_it_has_skipped(host):
    results, _ = check(host, "exit 1", "--device", "cpu", "kernels", "sanitizer", "bandwidth")
    assert list(results["jobs"].values()) == ["skipped"] * 3


def test_the_tests_for_a_gpu_import_only_what_its_host_has():
    modules = {file.stem: file.read_text() for file in (ROOT / "tests/e2e").glob("*.py")}
    waiting = [name for name, text in modules.items() if "mark.device" in text]
    imported = set()
    while waiting:
        names = set(re.findall(r"^(?:import|from) (\w+)", modules[waiting.pop()], re.MULTILINE)) - imported
        imported |= names
        waiting += names & modules.keys()
    assert imported - modules.keys() - sys.stdlib_module_names == {"numpy", "pytest", "torch"}
