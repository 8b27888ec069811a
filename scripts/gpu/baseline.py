"""Times a workload in PyTorch, with autocast and a fused optimizer, eager or with torch.compile.

usage: python -m gpu.baseline DEVICE PRECISION [TASK_FILE]

Without a task it prints the speeds of one large matrix product and of one large copy. A task's batches wait on the
device, so loading them costs nothing here, and a step in which PyTorch compiles counts as warm-up.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch._dynamo.utils import counters

from .torch_models import MODELS, Batch, Conformer, Gpt, make_batch
from .torch_search import BeamSearch
from .workloads import Size

Step = Callable[[Batch], object]


def now(device: str) -> float:
    torch.get_device_module(device).synchronize()
    return time.perf_counter()


def seconds_of(work: Callable[[], object], device: str) -> float:
    """The mean of ten, after a warm-up."""
    work()
    start = now(device)
    for _ in range(10):
        work()
    return (now(device) - start) / 10


def time_peaks(device: str, dtype: torch.dtype) -> dict[str, float]:
    size, count = (8192, 1 << 30) if device == "cuda" else (512, 1 << 24)
    x = torch.randn(size, size, device=device, dtype=dtype)
    source, target = torch.zeros(2, count, device=device, dtype=torch.uint8)
    return {
        "operations_a_second": 2 * size**3 / seconds_of(lambda: x @ x, device),
        "bytes_a_second": 2 * count / seconds_of(lambda: target.copy_(source), device),
    }


def compile_model(model: nn.Module, device: str) -> None:
    # The Conformer's layers share one compiled layer, since the whole model takes too long with changing shapes.
    parts = model.layers if isinstance(model, Conformer) else [model.step if isinstance(model, BeamSearch) else model]
    for part in parts:
        # A rehearsal only traces.
        part.compile(dynamic=not isinstance(model, Gpt), backend="inductor" if device == "cuda" else "eager")


def training_step(model: nn.Module, device: str, dtype: torch.dtype) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step(batch: Batch) -> None:
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            loss = model(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()

    return step


def time_steps(step: Step, batches: list[Batch], warm_up: int, device: str) -> dict[str, float]:
    def compiled_graphs() -> int:
        return int(counters["stats"]["unique_graphs"])

    start = now(device)
    for batch in batches[:warm_up]:
        step(batch)
    warm = now(device)
    compiling: list[float] = []
    for batch in batches[warm_up:]:
        graphs, began = compiled_graphs(), time.perf_counter()
        step(batch)
        if compiled_graphs() > graphs:
            compiling.append(now(device) - began)
    seconds, steps = now(device) - warm - sum(compiling), len(batches) - warm_up
    # The steps that compiled count with the mean time of the others.
    return {"seconds": seconds * steps / (steps - len(compiling)), "warm_up_seconds": warm - start + sum(compiling)}


def time_task(device: str, dtype: torch.dtype, task_file: Path) -> dict[str, float]:
    task = json.loads(task_file.read_text())
    size, name = Size(**task["size"]), task["workload"]
    # cuDNN's attention plans anew for each shape, which pays only if there is just one.
    torch.backends.cuda.enable_cudnn_sdp(name == "gpt")
    noise = torch.randn(size.batch, device=device) if name == "speech" else None
    batches = [make_batch(pairs, size, noise, device) for pairs in task["batches"]]
    if name == "search":
        model = BeamSearch(size).to(device, dtype).eval()
        step = torch.no_grad()(model.forward)
    else:
        model = MODELS[name](size).to(device)
        step = training_step(model, device, dtype)
    if task["compiled"]:
        compile_model(model, device)
    timing = time_steps(step, batches, task["warm_up"], device)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    return timing | {
        "peak_megabytes": (torch.cuda.max_memory_allocated() if device == "cuda" else resident) >> 20,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
    }


def main() -> None:
    device, precision, *task = sys.argv[1:]
    dtype = getattr(torch, precision)
    print(json.dumps(time_task(device, dtype, Path(task[0])) if task else time_peaks(device, dtype)))


if __name__ == "__main__":
    main()
