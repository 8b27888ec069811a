"""Sets rtrain's node `python` beside a plain PyTorch loop: the same losses and gradients, and the time of a step.

Run it with the Python of rtrain's environment, with torchaudio and i6_models on PYTHONPATH.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import wrappers
from measuring import as_sets, execute, steps_of

FEATURES, CLASSES, BATCH, STEPS = 40, 30, 8, 12
SIZES = {"features": FEATURES, "size": 144, "layers": 4, "classes": CLASSES + 1}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "torchaudio's Conformer": ("TorchaudioConformer", SIZES),
    "i6_models' Conformer": ("I6Encoder", SIZES | {"branches_too": False}),
    "i6_models' E-Branchformer": ("I6Encoder", SIZES | {"branches_too": True}),
}
Batch = list[tuple[Any, Any]]


def loss_of(model: Any, batch: Batch) -> Any:
    x = torch.nn.utils.rnn.pad_sequence([frames for frames, _ in batch], batch_first=True)
    logits, lengths = model(x, torch.tensor([len(frames) for frames, _ in batch]))
    targets, counts = torch.cat([labels for _, labels in batch]), torch.tensor([len(labels) for _, labels in batch])
    log_probs = logits.log_softmax(2).transpose(0, 1)
    return torch.nn.functional.ctc_loss(log_probs, targets, lengths, counts, CLASSES, "sum") / len(targets)


class Benchmark:
    def __init__(self, rtrain: Path, folder: Path) -> None:
        self.rtrain, self.folder, self.runs = rtrain, folder, 0
        torch.manual_seed(0)
        self.batch = [
            ((torch.randn(250 + 20 * i, FEATURES) * 8).round() / 8, torch.randint(CLASSES, (12,))) for i in range(BATCH)
        ]
        data = [{"data": frames.tolist(), "classes": labels.tolist()} for frames, labels in self.batch]
        loss = {"class": "ctc", "from": "logits", "target": "classes", "use_normalized_loss": True}
        config = {"train": {"class": "StaticDataset", "data": data, "output_dim": {"classes": [CLASSES, 1]}}}
        rest = {"losses": {"ctc": loss}, "batch_size": 10**6, "max_seqs": BATCH, "num_epochs": 1, "optimizer": "adamw"}
        (folder / "config.yaml").write_text(json.dumps(config | rest))

    def train(self, network: dict[str, Any], *sets: str) -> Path:
        self.runs += 1
        run = self.folder / str(self.runs)
        all_sets = [f"network={json.dumps(network)}", f"model={run}/epoch", *sets]
        execute(self.rtrain, "train", self.folder / "config.yaml", *as_sets(all_sets))
        return run

    def step_seconds(self, network: dict[str, Any], steps: int, *sets: str) -> float:
        run = self.train(network, f"train.repeat_epoch={steps}", "learning_rate=1e-4", *sets)
        return float(statistics.median(step["seconds"] for step in steps_of(run)[2:]))

    def differences(self, name: str, arguments: dict[str, Any]) -> tuple[float, float]:
        """Of the loss, and the largest of the gradients. The second step subtracts the gradient."""
        arguments = arguments | {"dropout": 0.0}
        rates = ["optimizer={class: sgd}", "num_epochs=2", "learning_rate=1", "dynamic_learning_rate=epoch - 1"]
        run = self.train({"logits": python_node(name, "data", arguments=arguments, param_prefix="")}, *rates)
        before, after = (torch.load(run / f"epoch.00{epoch}.pt", weights_only=True)["model"] for epoch in (1, 2))
        model = getattr(wrappers, name)(**arguments)
        model.load_state_dict(before)
        loss = loss_of(model, self.batch)
        loss.backward()
        largest = max(value.grad.abs().max() for value in model.parameters())
        worst = max((before[key] - after[key] - value.grad).abs().max() for key, value in model.named_parameters())
        return abs(steps_of(run)[1]["losses"]["ctc"] / loss.item() - 1), float(worst / largest)

    def times(self, name: str, arguments: dict[str, Any]) -> tuple[float, float]:
        arguments = arguments | {"dropout": 0.1}
        model = getattr(wrappers, name)(**arguments)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
        times = []
        for _ in range(STEPS):
            start = time.perf_counter()
            loss_of(model, self.batch).backward()
            optimizer.step()
            optimizer.zero_grad()
            times.append(time.perf_counter() - start)
        return self.step_seconds({"logits": python_node(name, "data", arguments=arguments)}, STEPS), statistics.median(
            times[2:]
        )

    def seconds_for_a_call(self, layout: str, calls: int = 200) -> float:
        """Of a function that does nothing, forward and backward, on 8 sequences of 32 frames with 31 features."""
        times = []
        for count in 1, 1 + calls:
            network = {"short": {"class": "pool", "from": "data", "mode": "max", "pool_size": 10}}
            network |= {"layer0": {"class": "linear", "from": "short", "out_dim": CLASSES + 1}}
            network |= {f"layer{i + 1}": python_node("same", f"layer{i}", layout=layout) for i in range(count)}
            times.append(self.step_seconds(network | {"logits": {"class": "identity", "from": f"layer{count}"}}, 50))
        return (times[1] - times[0]) / calls


def python_node(name: str, source: str, **options: Any) -> dict[str, Any]:
    return {"class": "python", "from": source, "module": f"{wrappers.__file__}:{name}", **options}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rtrain", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(parser.parse_args().rtrain, Path(folder))
        print("| model | loss differs by | gradients differ by | rtrain | PyTorch |\n| --- | --- | --- | --- | --- |")
        for title, model in MODELS.items():
            loss, gradients = benchmark.differences(*model)
            rounds = [benchmark.times(*model) for _ in range(3)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {title} | {loss:.0e} | {gradients:.0e} | {ours:.3f} s | {theirs:.3f} s |", flush=True)
        for layout in "padded", "packed":
            print(f"a call, {layout}: {1e6 * benchmark.seconds_for_a_call(layout):.0f} microseconds")


if __name__ == "__main__":
    main()
