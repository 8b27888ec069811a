"""Commands that run against a deadline and leave a log."""

import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
# Only in an unpacked bundle.
LIBRARIES = ROOT / "libraries"
CORES = len(os.sched_getaffinity(0))
# Each process takes half a gigabyte of the GPU's memory before it has done anything.
SIDE_BY_SIDE = min(CORES, 16)

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Host:
    # "cuda", or "cpu" for a rehearsal.
    device: str
    # The folder with rtrain and the test programs.
    build: Path

    @property
    def rtrain(self) -> Path:
        return self.build / "rtrain"


@dataclass
class Outcome:
    name: str
    # "passed", "skipped", "failed" or "out of time"
    verdict: str
    output: str

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    @property
    def is_failure(self) -> bool:
        return self.verdict not in ("passed", "skipped")


def last_json_line(outcome: Outcome) -> Any:
    return json.loads([line for line in outcome.output.splitlines() if line.startswith("{")][-1])


@dataclass
class Runner:
    logs: Path
    environment: Mapping[str, str]
    # On the clock of time.monotonic.
    deadline: float
    stage: str = ""

    def with_environment(self, **settings: str) -> "Runner":
        return replace(self, environment={**self.environment, **settings})

    def run(self, name: str, command: Command) -> Outcome:
        log = self.logs / (re.sub(r"\W+", "-", f"{self.stage} {name}").strip("-")[:200] + ".log")
        with log.open("w") as output:
            verdict = self.verdict_of(command, output.fileno())
        text = log.read_text(errors="replace")
        outcome = Outcome(name, verdict, text)
        if not outcome.passed:
            ending = "".join(f"\n    {line[:300]}" for line in text.splitlines()[-12:])
            print(f"{verdict.upper()}: {name}{ending}", flush=True)
        return outcome

    def run_side_by_side(self, jobs: Mapping[str, Command]) -> list[Outcome]:
        with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
            return list(pool.map(self.with_environment(OMP_NUM_THREADS="1").run, jobs.keys(), jobs.values()))

    def verdict_of(self, command: Command, output: int) -> str:
        if time.monotonic() >= self.deadline:
            return "out of time"
        try:
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            os.write(output, f"{error}\n".encode())
            return "failed"
        try:
            return "failed" if process.wait(self.deadline - time.monotonic()) else "passed"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            if process.poll() is None:
                stop(process)


def stop(process: subprocess.Popen[bytes]) -> None:
    """Ninja's compilers have process groups of their own, so it gets a moment to end them and to note what is done."""
    os.killpg(process.pid, signal.SIGTERM)
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
