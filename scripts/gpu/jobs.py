"""Commands that run against a deadline and leave a log."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]


@dataclass
class Outcome:
    name: str
    # "passed", "failed" or "out of time"
    verdict: str
    output: str

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"


@dataclass
class Runner:
    folder: Path
    logs: Path
    environment: Mapping[str, str]
    # On the clock of time.monotonic.
    deadline: float

    def run(self, name: str, command: Command) -> Outcome:
        log = self.logs / (re.sub(r"\W+", "-", name).strip("-") + ".log")
        with log.open("w") as output:
            verdict = self.verdict_of(command, output.fileno())
        outcome = Outcome(name, verdict, log.read_text(errors="replace"))
        if not outcome.passed:
            ending = "".join(f"\n    {line[:300]}" for line in outcome.output.splitlines()[-12:])
            print(f"{verdict.upper()}: {name}{ending}", flush=True)
        return outcome

    def verdict_of(self, command: Command, output: int) -> str:
        if time.monotonic() >= self.deadline:
            return "out of time"
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            return "failed" if process.wait(self.deadline - time.monotonic()) else "passed"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
