"""What the benchmarks share: running a command, and reading a run's steps."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Run:
    output: str
    seconds: float
    megabytes: int


def execute(*command: object) -> Run:
    """Ends the benchmark if the command fails."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, stderr=log, text=True)
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            log.seek(0)
            sys.exit(log.read())
    return Run(output, time.perf_counter() - start, usage.ru_maxrss >> 10)


def as_sets(values: list[str]) -> list[str]:
    return [word for value in values for word in ("--set", value)]


def steps_of(run: Path) -> list[dict[str, Any]]:
    events = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == "step"]
