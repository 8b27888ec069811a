"""Builds rtrain against pip's PyTorch, and runs stages of tests and benchmarks, each before a deadline of its own."""

import argparse
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import bench, checks
from .build import build
from .jobs import ROOT, Host, Runner, last_json_line
from .results import Findings, Results
from .workloads import WORKLOADS

Stage = Callable[[Host, Runner], Findings]
STAGES: dict[str, Stage] = {
    "kernels": checks.kernels,
    "sanitizer": checks.sanitizer,
    "bandwidth": checks.bandwidth,
    "tests": checks.tests,
    "reference": checks.reference,
    **{f"bench-{name}": partial(bench.run, name) for name in WORKLOADS},
}
GROUPS = {"build": [], "bench": [f"bench-{name}" for name in WORKLOADS]}
NEED_TEST_PROGRAMS = {"build", "kernels", "sanitizer", "bandwidth", "tests"}

DESCRIBE_TORCH = """
import json, torch
found = torch.cuda.is_available()
print(json.dumps({"torch": torch.__version__, "cmake": torch.utils.cmake_prefix_path,
                  "gpu": torch.cuda.get_device_name() if found else None,
                  "capability": "%d.%d" % torch.cuda.get_device_capability() if found else None}))
"""


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", add_help=False)
    parser.add_argument("stages", nargs="*", metavar="STAGE")
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--built", type=Path)
    parser.add_argument("--output", type=Path, default=ROOT / "build-gpu/results")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.stages) - set(STAGES) - set(GROUPS):
        parser.error(f"{min(unknown)} is not one of the stages {', '.join([*GROUPS, *STAGES])}")
    if arguments.built and not (arguments.built / "rtrain").is_file():
        parser.error(f"{arguments.built} holds no rtrain")
    arguments.stages = arguments.stages or ["build", *STAGES]
    return arguments


def environment_for(host: Host) -> dict[str, str]:
    settings = {"RTRAIN": str(host.rtrain), "RTRAIN_TEST_DEVICE": host.device, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return {**os.environ, **settings, **({"CUDA_VISIBLE_DEVICES": ""} if host.device == "cpu" else {})}


def main() -> int:
    arguments, start = read_arguments(), time.monotonic()
    host = Host(arguments.device, (arguments.built or ROOT / "build-gpu").resolve())
    logs = ROOT / "build-gpu/logs"
    logs.mkdir(parents=True, exist_ok=True)
    runner = Runner(logs, environment_for(host), start + 60 * arguments.minutes)

    def say(text: str) -> None:
        print(f"== {time.monotonic() - start:4.0f} s: {text}", flush=True)

    found = runner.run("find PyTorch", [sys.executable, "-c", DESCRIBE_TORCH])
    if not found.passed:
        return 2
    torch = last_json_line(found)
    if host.device == "cuda" and not torch["gpu"]:
        print("error: PyTorch sees no GPU; --device cpu rehearses without one", file=sys.stderr)
        return 2
    say(f"PyTorch {torch['torch']} on {torch['gpu'] or 'the CPU'}")
    results = Results(arguments.output.resolve(), torch)

    def run_stage(name: str, stage: Stage) -> bool:
        began = time.monotonic()
        findings = stage(host, replace(runner, stage=name))
        results.replace(name, findings, time.monotonic() - began)
        verdicts = Counter(outcome.verdict for outcome in findings.outcomes)
        say(f"{name}: " + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
        return not any(outcome.is_failure for outcome in findings.outcomes)

    with_tests = not NEED_TEST_PROGRAMS.isdisjoint(arguments.stages)
    if not arguments.built and not run_stage("build", partial(build, torch["cmake"], torch["capability"], with_tests)):
        return 1
    # A build that was not asked for takes its time from the first stage.
    owes_time = "build" not in arguments.stages
    passed = True
    for name in dict.fromkeys(name for asked in arguments.stages for name in GROUPS.get(asked, [asked])):
        if not owes_time:
            runner.deadline = time.monotonic() + 60 * arguments.minutes
        owes_time = False
        passed &= run_stage(name, STAGES[name])
    say(f"see {results.folder}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
