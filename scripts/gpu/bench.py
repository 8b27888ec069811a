"""Times each workload with rtrain in each mode, and on the same batches with plain PyTorch."""

import itertools
import json
import random
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .jobs import Outcome, Runner
from .workloads import WORKLOADS, Pair, Size, write_vocabulary

HERE = Path(__file__).resolve().parent
PACKED = ["cuda.copy_stream=true", "cuda.variable_length_attention=true"]
MODES = {"rtrain": [], "rtrain, packed attention": PACKED, "rtrain, graphs too": [*PACKED, "cuda.graphs=true"]}


@dataclass
class Figure:
    workload: str
    mode: str
    milliseconds_a_step: float
    frames_a_second: float
    # Model FLOP utilisation: the model's operations on real frames, as a share of those of one large product.
    utilisation: float
    peak_megabytes: int
    parameters: int

    def __str__(self) -> str:
        return (
            f"{self.workload:10}{self.mode:26}{self.milliseconds_a_step:8.1f} ms a step{self.frames_a_second:12.0f}"
            f" frames/s  MFU {self.utilisation:5.1%}{self.peak_megabytes:7} MB{self.parameters / 1e6:7.1f} M parameters"
        )


@dataclass
class Timing:
    """Of the last epoch."""

    seconds: float
    batch_sizes: list[int]
    peak_megabytes: int
    parameters: int


def last_json_line(outcome: Outcome) -> Any:
    return json.loads([line for line in outcome.output.splitlines() if line.startswith("{")][-1])


def timing_of_rtrain(run: Path, log: str) -> Timing:
    events = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    epoch = [event for event in events if event["event"] == "epoch"][-1]
    steps = [event for event in events if event["event"] == "step" and event["epoch"] == epoch["epoch"]]
    return Timing(
        epoch["train_seconds"],
        [step["num_seqs"] for step in steps],
        int(re.findall(r"peak memory (\d+) MB", log)[-1]),
        int(re.findall(r"training (\d+) parameters", log)[0]),
    )


@dataclass
class Bench:
    runner: Runner
    rtrain: Path
    device: str
    precision: str

    def baseline(self, name: str, *arguments: str | Path) -> Outcome:
        return self.runner.run(name, [sys.executable, "-m", "gpu.baseline", self.device, self.precision, *arguments])

    def measure(self, name: str, size: Size, pairs: list[Pair], data: Path) -> Iterator[tuple[Outcome, Timing | None]]:
        settings = [f"vars.{key}={value}" for key, value in vars(size).items()]
        settings += [f"vars.data={json.dumps(str(data))}", f"device={self.device}", f"torch_amp={self.precision}"]
        batch_sizes = None
        for mode, extras in list(MODES.items())[: None if WORKLOADS[name].has_stack else 1]:
            with tempfile.TemporaryDirectory() as run:
                sets = [
                    word
                    for one in [*settings, *extras, f"model={json.dumps(run + '/epoch')}"]
                    for word in ("--set", one)
                ]
                outcome = self.runner.run(f"{name}: {mode}", [self.rtrain, "train", HERE / f"{name}.yaml", *sets])
                timing = timing_of_rtrain(Path(run), outcome.output) if outcome.passed else None
            batch_sizes = timing.batch_sizes if timing else batch_sizes
            yield outcome, timing
        if batch_sizes:
            rest = iter(pairs)
            batches = [list(itertools.islice(rest, count)) for count in batch_sizes]
            (data / "task.json").write_text(json.dumps({"workload": name, "size": vars(size), "batches": batches}))
            outcome = self.baseline(f"{name}: plain PyTorch", data / "task.json")
            yield outcome, Timing(batch_sizes=batch_sizes, **last_json_line(outcome)) if outcome.passed else None


def run_all(runner: Runner, rtrain: Path, device: str, figures: list[Figure]) -> Iterator[Outcome]:
    """Prints each figure as it comes, and adds it to `figures`."""
    bench = Bench(runner, rtrain, device, "bfloat16" if device == "cuda" else "float32")
    yield (product := bench.baseline("one large product"))
    if not product.passed:
        return
    peak = last_json_line(product)["operations_a_second"]
    print(f"one large product in {bench.precision}: {peak / 1e12:.3g} TFLOP/s", flush=True)
    for name, workload in WORKLOADS.items():
        size = workload.on_gpu if device == "cuda" else workload.on_cpu
        with tempfile.TemporaryDirectory() as data:
            write_vocabulary(Path(data), size)
            pairs = workload.write_data(Path(data), size, random.Random(1))
            # A multiplication and an addition each, and the backward pass costs twice the forward pass.
            operations = 6 * sum(workload.products(size, pair) for pair in pairs)
            for outcome, timing in bench.measure(name, size, pairs, Path(data)):
                yield outcome
                if timing:
                    figure = Figure(
                        name,
                        outcome.name.removeprefix(f"{name}: "),
                        1000 * timing.seconds / len(timing.batch_sizes),
                        sum(frames for frames, _ in pairs) / timing.seconds,
                        operations / timing.seconds / peak,
                        timing.peak_megabytes,
                        timing.parameters,
                    )
                    figures.append(figure)
                    print(figure, flush=True)
