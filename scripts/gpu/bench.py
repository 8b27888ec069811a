"""Times a workload with rtrain in each mode, and on batches of the same lengths with PyTorch, eager and compiled.

No batch comes twice, so plans and graphs that new shapes need count as they would in a real run. The first quarter of
the steps is a warm-up.
"""

import itertools
import json
import random
import re
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from .jobs import Command, Host, Outcome, Runner, last_json_line
from .results import Findings
from .workloads import BEAM, SEARCH_STEPS, WAVES, WORKLOADS, Pair, Size, write_vocabulary

HERE = Path(__file__).resolve().parent
EAGER, COMPILED = "PyTorch, eager", "PyTorch, compiled"


@dataclass(frozen=True)
class Mode:
    name: str
    settings: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)


DEFAULT = Mode("rtrain")
GRAPHS = Mode("rtrain, graphs", ("cuda.graphs=true", "cuda.copy_stream=true"))
PLAIN = Mode("rtrain, plain paths", environment={"RTRAIN_PLAIN": "1"})


@dataclass
class Peaks:
    operations_a_second: float
    # Read and written.
    bytes_a_second: float


@dataclass
class Timing:
    # Of the steps after the warm-up.
    seconds: float
    warm_up_seconds: float
    peak_megabytes: int | None = None
    parameters: int | None = None
    self_check_seconds: float | None = None


def precision_of(host: Host) -> str:
    return "bfloat16" if host.device == "cuda" else "float32"


def baseline_command(host: Host, *arguments: str | Path) -> Command:
    return [sys.executable, "-m", "gpu.baseline", host.device, precision_of(host), *arguments]


def measure_peaks(host: Host, runner: Runner) -> tuple[Outcome, Peaks | None]:
    outcome = runner.run("peaks", baseline_command(host))
    if not outcome.passed:
        return outcome, None
    peaks = Peaks(**last_json_line(outcome))
    print(
        f"one large product in {precision_of(host)}: {peaks.operations_a_second / 1e12:.3g} TFLOP/s;"
        f" one large copy: {peaks.bytes_a_second / 1e9:.0f} GB/s",
        flush=True,
    )
    return outcome, peaks


def in_batches(pairs: list[Pair], sizes: list[int]) -> list[list[Pair]]:
    rest = iter(pairs)
    return [list(itertools.islice(rest, size)) for size in sizes]


class Bench:
    """One workload, with its data in `folder`."""

    def __init__(self, name: str, host: Host, runner: Runner, peaks: Peaks, folder: Path) -> None:
        self.name, self.host, self.runner, self.peaks, self.folder = name, host, runner, peaks, folder
        self.workload = WORKLOADS[name]
        self.size: Size = self.workload.on_gpu if host.device == "cuda" else self.workload.on_cpu
        write_vocabulary(folder, self.size)
        self.pairs = self.workload.write_data(folder, self.size, random.Random(1))
        # As rtrain has made them.
        self.batches: list[list[Pair]] = []
        self.findings = Findings([])

    @property
    def warm_up(self) -> int:
        return len(self.batches) // WAVES

    def rtrain(self, job: str, mode: Mode, command: str, run: Path, *more: str | Path) -> Outcome:
        settings = [f"vars.{key}={value}" for key, value in vars(self.size).items()]
        settings += [f"vars.data={json.dumps(str(self.folder))}", f"model={json.dumps(str(run / 'epoch'))}"]
        settings += [f"device={self.host.device}", f"torch_amp={precision_of(self.host)}", *mode.settings]
        words = [word for setting in settings for word in ("--set", setting)]
        runner = self.runner.with_environment(**mode.environment)
        outcome = runner.run(job, [self.host.rtrain, command, HERE / f"{self.name}.yaml", *words, *more])
        if turned_off := re.search(r"the CUDA kernel .* is turned off.*", outcome.output):
            print(f"FAILED: {job}\n    {turned_off[0]}", flush=True)
            outcome.verdict = "failed"
        self.findings.outcomes.append(outcome)
        return outcome

    def train(self, mode: Mode) -> None:
        with tempfile.TemporaryDirectory() as name:
            run = Path(name)
            if not self.rtrain(mode.name, mode, "train", run).passed:
                return
            events = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
            steps = [event for event in events if event["event"] == "step"]
            log = (run / "train.log").read_text()
        self.batches = in_batches(self.pairs, [step["num_seqs"] for step in steps])
        seconds = [step["seconds"] for step in steps]
        timing = Timing(
            sum(seconds[self.warm_up :]),
            sum(seconds[: self.warm_up]),
            int(re.findall(r"peak memory (\d+) MB", log)[-1]),
            int(re.findall(r"training (\d+) parameters", log)[0]),
            sum(map(float, re.findall(r"passed its self-check .* in ([\d.]+) s", log))),
        )
        self.report(mode.name, timing)

    def search(self, modes: list[Mode]) -> None:
        """The time for all sources less that for the warm-up's alone, which takes the start away too."""
        run = self.folder / "run"
        if not self.rtrain("start values", DEFAULT, "train", run).passed:
            return
        self.batches = in_batches(self.pairs, [self.size.batch] * self.size.steps)
        lines = (self.folder / "sources.txt").read_text().splitlines(keepends=True)
        (self.folder / "warm-up.txt").write_text("".join(lines[: self.warm_up * self.size.batch]))
        for mode in modes:
            seconds = []
            for file in ("warm-up.txt", "sources.txt"):
                options = ["--set", f"vars.beam={BEAM}", "--set", f"vars.longest={SEARCH_STEPS}", "--format", "text"]
                options += ["--input", str(self.folder / file), "--output", str(self.folder / "found.txt")]
                start = time.monotonic()
                if self.rtrain(f"{mode.name}: {file}", mode, "forward", run, *options).passed:
                    seconds.append(time.monotonic() - start)
            # A rehearsal is so short that the noise of the start may be larger.
            if len(seconds) == 2 and seconds[1] > seconds[0]:
                self.report(mode.name, Timing(seconds[1] - seconds[0], seconds[0]))

    def baseline(self, mode: str) -> None:
        task = {"workload": self.name, "size": vars(self.size), "batches": self.batches, "warm_up": self.warm_up}
        (self.folder / "task.json").write_text(json.dumps(task | {"compiled": mode == COMPILED}))
        outcome = self.runner.run(mode, baseline_command(self.host, self.folder / "task.json"))
        self.findings.outcomes.append(outcome)
        if outcome.passed:
            self.report(mode, Timing(**last_json_line(outcome)))

    def report(self, mode: str, timing: Timing) -> None:
        timed = self.batches[self.warm_up :]
        pairs = [pair for batch in timed for pair in batch]
        step, frames = 1000 * timing.seconds / len(timed), sum(frames for frames, _ in pairs) / timing.seconds
        line = f"{self.name:10}{mode:22}{step:9.1f} ms a batch{frames:12.0f} frames/s"
        utilisation = None
        if products := self.workload.products:
            # A multiplication and an addition each, and the backward pass costs twice the forward pass.
            operations = 6 * sum(products(self.size, pair) for pair in pairs)
            utilisation = operations / timing.seconds / self.peaks.operations_a_second
            line += f"  MFU {utilisation:5.1%}{timing.peak_megabytes:7} MB{timing.parameters:12} parameters"
        print(line, flush=True)
        figures = {"milliseconds_a_step": step, "frames_a_second": frames, "utilisation": utilisation}
        self.findings.benchmarks.append({"workload": self.name, "mode": mode, **figures, **vars(timing)})

    def compare(self) -> None:
        speeds = {row["mode"]: row["frames_a_second"] for row in self.findings.benchmarks}
        for own, other in itertools.product([DEFAULT.name, GRAPHS.name], [EAGER, COMPILED]):
            if own in speeds and other in speeds:
                print(f"{self.name:10}{own} is {speeds[own] / speeds[other]:.2f} times as fast as {other}", flush=True)


def run(name: str, host: Host, runner: Runner) -> Findings:
    outcome, peaks = measure_peaks(host, runner)
    if not peaks:
        return Findings([outcome])
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(name, host, runner, peaks, Path(folder))
        if name == "search":
            bench.search([DEFAULT, PLAIN])
        else:
            for mode in [DEFAULT, GRAPHS, PLAIN] if bench.workload.has_stack else [DEFAULT, PLAIN]:
                bench.train(mode)
        # Compiling takes longest, so it comes last.
        for baseline in [EAGER, COMPILED] if bench.batches else []:
            bench.baseline(baseline)
    bench.compare()
    return Findings([outcome, *bench.findings.outcomes], bench.findings.benchmarks)
