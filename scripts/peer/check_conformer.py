"""Trains a small Conformer with rtrain, loads its checkpoint into RETURNN, and compares their outputs.

Run it with a Python that has RETURNN and PyTorch:  python scripts/peer/check_conformer.py build/rtrain
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import returnn.frontend as rf
import torch
from returnn.frontend.encoder.conformer import ConformerConvSubsample, ConformerEncoder
from returnn.tensor import Dim, Tensor
from returnn.torch.frontend.bridge import rf_module_to_pt_module
from returnn.util.basic import BehaviorVersion

RATE, BANDS, WORDS, MODEL_DIM = 8000, 40, 5, 32
TOLERANCE = 1e-4
# Strides and pools on both axes, so that the padding rule of the behavior version matters.
FRONT_END: dict[str, Any] = {
    "out_dims": [16, 16, 8],
    "filter_sizes": [(3, 3), (3, 3), (3, 3)],
    "strides": [(1, 1), (2, 1), (2, 2)],
    "pool_sizes": [(1, 2), (3, 3)],
}
ENCODER = {"num_layers": 2, "num_heads": 4, "conv_kernel_size": 8}

Utterance = dict[str, list[Any]]


def utterance(rng: random.Random) -> Utterance:
    """Noisy tones of uneven length, with one pitch for each word."""
    words = [rng.randrange(WORDS) for _ in range(rng.randint(1, 3))]
    samples = [
        [0.3 * math.sin(2 * math.pi * 400 * (word + 1) * i / RATE) + rng.gauss(0, 0.05)]
        for word in words
        for i in range(rng.randint(2500, 4000))
    ]
    return {"data": samples, "classes": words}


def dataset(utterances: list[Utterance]) -> dict[str, Any]:
    return {"class": "StaticDataset", "data": utterances, "output_dim": {"classes": [WORDS, 1]}}


def rtrain_logits(rtrain: Path, folder: Path, version: int, utterances: list[Utterance]) -> list[torch.Tensor]:
    """Trains, leaving folder/epoch.002.pt, and runs that checkpoint on all utterances in one batch."""
    front_end = {"class": "conformer_conv_subsample", **FRONT_END}
    encoder = {"class": "conformer_encoder", "from": "augmented", "out_dim": MODEL_DIM, "input_layer": front_end}
    config = {
        "behavior_version": version,
        "train": dataset(utterances),
        "dev": dataset(utterances),
        "network": {
            "features": {"class": "log_mel", "from": "data", "out_dim": BANDS, "sampling_rate": RATE},
            "augmented": {"class": "specaugment", "from": "features"},
            "encoder": encoder | ENCODER,
            "logits": {"class": "linear", "from": "encoder", "out_dim": WORDS + 1},
        },
        "losses": {"ctc": {"class": "ctc", "from": "logits", "target": "classes"}},
        "outputs": {"logits": "logits"},
        "optimizer": {"class": "adamw"},
        "learning_rate": 0.003,
        "batch_size": 1_000_000,
        "num_epochs": 2,
        "model": "epoch",
        "device": "cpu",
    }
    path = folder / "config.yaml"
    path.write_text(json.dumps(config))
    subprocess.run([rtrain, "train", path, "--set", "max_seqs=2"], check=True)
    command: list[str | Path] = [rtrain, "forward", path, "--checkpoint", folder / "epoch.002.pt", "--format", "jsonl"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return [torch.tensor(json.loads(line)["logits"]) for line in lines]


def returnn_logits(checkpoint: Path, version: int, utterances: list[Utterance]) -> list[torch.Tensor]:
    """Runs each utterance alone: under the old padding rule RETURNN's result depends on the batch."""
    BehaviorVersion.set(version)
    rf.select_backend_torch()
    bands = Dim(BANDS, name="bands")
    model = rf.Module()
    front_end = ConformerConvSubsample(bands, **FRONT_END)
    model.encoder = ConformerEncoder(bands, Dim(MODEL_DIM, name="model"), input_layer=front_end, **ENCODER)
    model.logits = rf.Linear(model.encoder.out_dim, Dim(WORDS + 1, name="labels"))
    rf_module_to_pt_module(model).load_state_dict(torch.load(checkpoint, weights_only=True)["model"])
    rf.init_forward_step_run_ctx()

    def run(samples: torch.Tensor) -> torch.Tensor:
        batch = Dim(1, name="batch")
        lengths = torch.tensor([len(samples)], dtype=torch.int32)
        time = Dim(Tensor("lengths", [batch], dtype="int32", raw_tensor=lengths), name="samples")
        audio = Tensor("audio", [batch, time], dtype="float32", raw_tensor=samples.reshape(1, -1))
        x, time = rf.audio.log_mel_filterbank_from_raw(audio, in_spatial_dim=time, out_dim=bands, sampling_rate=RATE)
        x, time = model.encoder(x, in_spatial_dim=time)
        logits: torch.Tensor = model.logits(x).copy_compatible_to_dims_raw([batch, time, model.logits.out_dim])
        return logits[0].detach()

    return [run(torch.tensor(entry["data"])) for entry in utterances]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rtrain", type=Path, help="the executable")
    parser.add_argument("--behavior-version", type=int, default=30, help="below 24 for the old padding rule")
    arguments = parser.parse_args()
    rng = random.Random(1)
    utterances = [utterance(rng) for _ in range(8)]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours = rtrain_logits(arguments.rtrain.resolve(), folder, arguments.behavior_version, utterances)
        theirs = returnn_logits(folder / "epoch.002.pt", arguments.behavior_version, utterances)

    pairs = list(zip(ours, theirs, strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        print("The shapes differ:", [(tuple(a.shape), tuple(b.shape)) for a, b in pairs])
        return 1
    difference = float(torch.cat([a - b for a, b in pairs]).abs().max())
    print(f"Largest difference between the logits of rtrain and RETURNN: {difference:.1e} (allowed: {TOLERANCE:.0e})")
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
