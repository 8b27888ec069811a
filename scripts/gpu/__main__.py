"""Builds rtrain against pip's PyTorch, and runs tests, reference cases and benchmarks before a deadline."""

import argparse
import json
import os
import shutil
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from . import bench
from .jobs import Command, Outcome, Runner

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build-gpu"
LIBRARIES = ROOT / "libraries"
RTRAIN = BUILD / "rtrain"
STAGES = ["tests", "reference", "bench"]
CORES = len(os.sched_getaffinity(0))
# The tests may not use up the time that the benchmarks need.
BENCH_SHARE = 0.35

DESCRIBE_TORCH = """
import json, torch
gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
print(json.dumps({"torch": torch.__version__, "cmake": torch.utils.cmake_prefix_path, "gpu": gpu}))
"""


def build(runner: Runner, torch_prefix: str, with_tests: bool) -> list[Outcome]:
    configure: list[str | Path] = ["cmake", "-S", ROOT, "-B", BUILD, f"-DRTRAIN_TESTS={'ON' if with_tests else 'OFF'}"]
    configure += ["-DRTRAIN_UNITY=ON"]
    # No CUDA source is compiled, so any architecture will do.
    configure += [f"-DCMAKE_PREFIX_PATH={LIBRARIES};{torch_prefix}", "-DTORCH_CUDA_ARCH_LIST=8.0"]
    if LIBRARIES.is_dir():
        # -L is for the bundle's libstdc++. CMake keeps folders inside the project out of the search path unless told.
        configure += [f'-DCMAKE_EXE_LINKER_FLAGS=-L"{LIBRARIES}/lib"', f"-DCMAKE_INSTALL_RPATH={LIBRARIES}/lib"]
    if shutil.which("ninja"):
        configure += ["-G", "Ninja"]
    outcomes = [runner.run("configure", configure)]
    if outcomes[0].passed:
        outcomes.append(runner.run("build", ["cmake", "--build", BUILD, "--parallel", str(CORES)]))
    return outcomes


def test_jobs(runner: Runner) -> dict[str, Command]:
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    listing = runner.run("list the tests", [*pytest, "--collect-only", "tests/e2e/test_cuda.py"])
    # Without a list, the whole file runs as one job and shows what is wrong.
    names = [line for line in listing.output.splitlines() if "::" in line and listing.passed]
    jobs: dict[str, Command] = {name: [*pytest, name] for name in names or ["tests/e2e/test_cuda.py"]}
    return jobs | {program.name: [program] for program in sorted(BUILD.glob("test_*"))}


def reference_jobs() -> dict[str, Command]:
    folder = ROOT / "tests/reference"
    cases = sorted(file.parent for file in folder.rglob("case.json"))
    return {str(case.relative_to(ROOT)): [sys.executable, folder / "run", RTRAIN, case] for case in cases}


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", add_help=False)
    parser.add_argument("stages", nargs="*", metavar="STAGE", default=STAGES)
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--output", type=Path, default=BUILD / "results")
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - set(STAGES):
        parser.error(f"{min(unknown)} is not one of the stages {', '.join(STAGES)}")
    return arguments


def main() -> int:
    arguments, start = read_arguments(), time.monotonic()
    output = arguments.output.resolve()
    logs = BUILD / "logs"
    for folder in (output, logs):
        folder.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {
        "RTRAIN": str(RTRAIN),
        "RTRAIN_TEST_DEVICE": arguments.device,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    if arguments.device == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    runner = Runner(ROOT, logs, environment, start + 60 * arguments.minutes)

    def say(text: str) -> None:
        print(f"== {time.monotonic() - start:3.0f} s: {text}", flush=True)

    found = runner.run("find PyTorch", [sys.executable, "-c", DESCRIBE_TORCH])
    if not found.passed:
        return 2
    host = json.loads(next(line for line in found.output.splitlines() if line.startswith("{")))
    if arguments.device == "cuda" and not host["gpu"]:
        print("error: PyTorch sees no GPU; --device cpu rehearses everything without one", file=sys.stderr)
        return 2
    say(f"building against PyTorch {host['torch']} on {CORES} cores, for {host['gpu'] or 'the CPU'}")
    outcomes = build(runner, host["cmake"], "tests" in arguments.stages)
    stages = arguments.stages if all(outcome.passed for outcome in outcomes) else []

    tester = replace(
        runner,
        environment=environment | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(LIBRARIES / "python")},
        deadline=runner.deadline - ("bench" in stages) * BENCH_SHARE * 60 * arguments.minutes,
    )
    jobs = (test_jobs(tester) if "tests" in stages else {}) | (reference_jobs() if "reference" in stages else {})
    say(f"{len(jobs)} tests and reference cases")
    with ThreadPoolExecutor(min(CORES, 16)) as pool:
        outcomes += pool.map(tester.run, jobs.keys(), jobs.values())

    figures: list[bench.Figure] = []
    if "bench" in stages:
        say("benchmarks")
        outcomes += bench.run_all(runner, RTRAIN, arguments.device, figures)

    (output / "failures.log").write_text("".join(f"== {o.name}\n{o.output}\n" for o in outcomes if not o.passed))
    verdicts = {outcome.name: outcome.verdict for outcome in outcomes}
    results = {"host": host, "benchmarks": [vars(figure) for figure in figures], "jobs": verdicts}
    (output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    say(", ".join(f"{count} {verdict}" for verdict, count in Counter(verdicts.values()).items()) + f"; see {output}")
    return 0 if all(outcome.passed for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
