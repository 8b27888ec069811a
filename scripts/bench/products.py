"""Measures how fast rtrain multiplies large matrices here, by training a model that consists of nothing else.

A workload's matrix products at that rate are its floor.
"""

import argparse
import json
import tempfile
from pathlib import Path

from measuring import execute, steps_of

WIDTH, LAYERS, FRAMES, STEPS = 1536, 4, 8192, 8
# The matrix products of one epoch of each workload of `compare`, on real frames and without attention's.
TERAFLOPS = {"translate": 1.95, "speech": 0.87, "lm": 0.78}


def gigaflops_a_second(rtrain: Path, kind: str, folder: Path) -> float:
    (folder / "text.txt").write_text(("a" * FRAMES + "\n") * STEPS)
    network = {"x0": {"class": "embedding", "from": "data", "out_dim": WIDTH}}
    for i in range(LAYERS):
        network[f"x{i + 1}"] = {"class": "linear", "from": f"x{i}", "out_dim": WIDTH, "with_bias": False}
    config = {
        "train": {"class": "LmDataset", "corpus_file": "text.txt", "orth_vocab": "Utf8ByteTargets"},
        "network": network,
        "losses": {"sum": {"class": "value", "from": f"x{LAYERS}"}},
        "optimizer": "sgd",
        "learning_rate": 1e-12,
        "packed_batch_size": FRAMES,
        "num_epochs": 1,
        "torch_amp": kind,
        "model": f"{kind}/epoch",
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    execute(rtrain, "train", folder / "config.yaml")
    seconds: float = min(step["seconds"] for step in steps_of(folder / kind)[1:-1])
    # Three products a layer, with a multiplication and an addition for each term.
    return 6 * LAYERS * FRAMES * WIDTH * WIDTH / seconds / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rtrain", type=Path)
    rtrain = parser.parse_args().rtrain.resolve()
    with tempfile.TemporaryDirectory() as folder:
        for kind in ["float32", "bfloat16"]:
            rate = gigaflops_a_second(rtrain, kind, Path(folder))
            floors = ", ".join(f"{name} {1000 * count / rate:.2f} s" for name, count in TERAFLOPS.items())
            print(f"{kind}: {rate:.0f} GFLOP/s; the floors are {floors}")


if __name__ == "__main__":
    main()
