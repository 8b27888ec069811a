"""What the benchmarks share: running a command, and reading a run's steps."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MEASURE = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - start, usage.ru_maxrss, file=file)
sys.exit(status != 0)
"""


@dataclass
class Run:
    output: str
    seconds: float
    megabytes: int


def execute(*command: object) -> Run:
    """Ends the benchmark if the command fails."""
    # A child's peak memory starts at that of its parent, so the command is the child of a small process.
    with tempfile.TemporaryFile("w+") as log, tempfile.NamedTemporaryFile("r") as peak:
        measured = [sys.executable, "-S", "-c", MEASURE, peak.name, *map(str, command)]
        done = subprocess.run(measured, stdout=subprocess.PIPE, stderr=log, text=True, check=False)
        if done.returncode != 0:
            log.seek(0)
            sys.exit(log.read())
        seconds, kilobytes = peak.read().split()
    return Run(done.stdout, float(seconds), int(kilobytes) >> 10)


def as_sets(values: list[str]) -> list[str]:
    return [word for value in values for word in ("--set", value)]


def steps_of(run: Path) -> list[dict[str, Any]]:
    events = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == "step"]
