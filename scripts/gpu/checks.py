"""The stages that run the project's own tests on the GPU."""

import json
import sys
import tempfile
from pathlib import Path

from .bench import measure_peaks
from .jobs import LIBRARIES, ROOT, SIDE_BY_SIDE, Command, Host, Outcome, Runner
from .results import Findings

# initcheck is missing, since it would have to follow LibTorch's kernels too. The stand-in's new memory is NaN instead.
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck"]
WITHOUT_GPU = Findings([Outcome("needs a GPU", "skipped", "")])


def test_programs(host: Host) -> list[Path]:
    # Without any, this one fails and says so.
    return sorted(host.build.glob("test_*")) or [host.build / "test_ops"]


def shards(program: Path, tests: str, count: int) -> dict[str, Command]:
    options = ["--allow-running-no-tests", "--order", "decl", "--shard-count", str(count), "--shard-index"]
    return {f"{program.name} {index + 1}/{count}": [program, tests, *options, str(index)] for index in range(count)}


def kernels(host: Host, runner: Runner) -> Findings:
    """Each kernel against its twin, and the other unit tests that need a GPU."""
    if host.device == "cpu":
        return WITHOUT_GPU
    jobs: dict[str, Command] = {}
    for program in test_programs(host):
        jobs |= shards(program, "[cuda]", SIDE_BY_SIDE if program.name == "test_ops" else 1)
    return Findings(runner.run_side_by_side(jobs))


def sanitizer(host: Host, runner: Runner) -> Findings:
    if host.device == "cpu":
        return WITHOUT_GPU
    options = ["--error-exitcode", "1", "--report-api-errors", "no", "--kernel-name", "kns=rtrain"]
    jobs: dict[str, Command] = {
        f"{tool} {name}": ["compute-sanitizer", "--tool", tool, *options, *command]
        for tool in SANITIZER_TOOLS
        for name, command in shards(host.build / "test_ops", "[cuda]", SIDE_BY_SIDE).items()
    }
    # With an allocation of its own for each tensor, an access just past its end is seen.
    return Findings(runner.with_environment(PYTORCH_NO_CUDA_MEMORY_CACHING="1").run_side_by_side(jobs))


def bandwidth(host: Host, runner: Runner) -> Findings:
    """The least bytes that each kernel has to move, over its time, as a share of what a plain copy reaches."""
    if host.device == "cpu":
        return WITHOUT_GPU
    outcome, peaks = measure_peaks(host, runner)
    findings = Findings([outcome])
    if not peaks:
        return findings
    with tempfile.NamedTemporaryFile("r") as file:
        timed = runner.with_environment(RTRAIN_BANDWIDTH_FILE=file.name)
        findings.outcomes.append(timed.run("kernels", [host.build / "test_ops", "[bandwidth]", "--order", "decl"]))
        for row in map(json.loads, file):
            row["share_of_bandwidth"] = row["bytes"] / row["seconds"] / peaks.bytes_a_second
            findings.kernels.append(row)
            print(
                f"{row['case'][:58]:60}{row['task']:30}{row['bytes'] / 1e6:8.1f} MB{row['seconds'] * 1e6:9.1f} us"
                f"{row['share_of_bandwidth']:7.0%}"
            )
    return findings


def tests(host: Host, runner: Runner) -> Findings:
    """The executable on the GPU, and the unit tests that stay on the CPU."""
    runner = runner.with_environment(PYTHONPATH=str(LIBRARIES / "python"))
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    # The other files may import packages that the host lacks.
    files = sorted(file for file in ROOT.glob("tests/e2e/test_*.py") if "pytest.mark.device" in file.read_text())
    listing = runner.run("list the tests", [*pytest, "--collect-only", "-m", "device", *files])
    jobs: dict[str, Command] = {
        program.name: [program, "~[cuda]", "--allow-running-no-tests"] for program in test_programs(host)
    }
    jobs |= {name: [*pytest, name] for name in listing.output.splitlines() if "::" in name and listing.passed}
    return Findings([listing, *runner.run_side_by_side(jobs)])


def reference(host: Host, runner: Runner) -> Findings:
    folder = ROOT / "tests/reference"
    cases = sorted(file.parent for file in folder.rglob("case.json"))
    jobs = {str(case.relative_to(folder)): (sys.executable, folder / "run", host.rtrain, case) for case in cases}
    return Findings(runner.run_side_by_side(jobs))
