"""Times a training step of a transducer's joint and loss, beside PyTorch's joint with torchaudio's rnnt_loss.

Run it with a Python that has PyPI's torch and torchaudio, and 12 GB of memory for them.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from measuring import as_sets, execute, steps_of

SEQUENCES, FRAMES, LABELS, CLASSES, WIDTH, INPUTS = 6, 400, 90, 3000, 320, 16
# The first is not timed.
STEPS = 3


def peer_step_seconds() -> float:
    import torch
    import torchaudio

    acoustic, history = torch.nn.Linear(INPUTS, WIDTH), torch.nn.Embedding(CLASSES, WIDTH)
    output = torch.nn.Linear(WIDTH, CLASSES)
    optimizer = torch.optim.SGD(torch.nn.ModuleList([acoustic, history, output]).parameters(), lr=1e-4)
    frames, targets = torch.randn(SEQUENCES, FRAMES, INPUTS), torch.randint(1, CLASSES, (SEQUENCES, LABELS))
    lengths = [torch.full((SEQUENCES,), count, dtype=torch.int32) for count in (FRAMES, LABELS)]
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        hidden = acoustic(frames)[:, :, None] + history(torch.nn.functional.pad(targets, (1, 0)))[:, None]
        torchaudio.functional.rnnt_loss(output(hidden.tanh()), targets.int(), *lengths, blank=0).backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
    return statistics.mean(times[1:])


def write_config(file: Path) -> None:
    import numpy as np

    rng = np.random.default_rng(0)
    data = [
        {
            "data": rng.normal(size=(FRAMES, INPUTS)).round(2).tolist(),
            "classes": rng.integers(1, CLASSES, LABELS).tolist(),
        }
        for _ in range(SEQUENCES)
    ]
    network = {
        "acoustic": {"class": "linear", "from": "data", "out_dim": WIDTH},
        "previous": {"class": "pad", "from": "classes", "padding": [1, 0]},
        "history": {"class": "embedding", "from": "previous", "out_dim": WIDTH},
        "joint": {"class": "joint", "from": ["acoustic", "history"], "out_dim": CLASSES},
    }
    config = {
        "train": {
            "class": "StaticDataset",
            "data": data,
            "output_dim": {"classes": [CLASSES, 1]},
            "repeat_epoch": STEPS,
        },
        "network": network,
        "losses": {"rnnt": {"class": "transducer", "from": "joint", "target": "classes", "blank_index": 0}},
    }
    file.write_text(
        json.dumps(
            config | {"optimizer": "sgd", "learning_rate": 1e-5, "batch_size": SEQUENCES * FRAMES, "num_epochs": 1}
        )
    )


def main() -> None:
    if sys.argv[1:] == ["--peer"]:
        print(peer_step_seconds())
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rtrain", type=Path)
    rtrain = parser.parse_args().rtrain
    peer = execute(sys.executable, __file__, "--peer")
    print("| loss | step | times as fast | memory |\n| --- | --- | --- | --- |")
    print(f"| PyTorch with rnnt_loss | {float(peer.output):.2f} s | | {peer.megabytes:,} MB |")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_config(folder / "config.yaml")
        for title, sets in ("whole", []), ("pruned", ["losses.rnnt.prune_range=5"]):
            run = execute(rtrain, "train", folder / "config.yaml", *as_sets([*sets, f"model={folder}/{title}/epoch"]))
            seconds = statistics.mean(step["seconds"] for step in steps_of(folder / title)[1:])
            print(f"| {title} | {seconds:.2f} s | {float(peer.output) / seconds:.1f} | {run.megabytes:,} MB |")


if __name__ == "__main__":
    main()
