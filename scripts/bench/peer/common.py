"""What the RETURNN workloads share. RUN_DIR names the run folder, BENCH_DATA that of the corpora."""

import os
from pathlib import Path
from typing import Any

import returnn.frontend as rf

DATA = Path(os.environ["BENCH_DATA"])
RUN_DIR = os.environ["RUN_DIR"]
BOS, EOS, NUM_PIECES = 1, 2, 8000


def pieces(file: str, **options: object) -> dict[str, object]:
    vocab = {"class": "SentencePieces", "model_file": str(DATA / "multi30k/bpe8k.model")}
    return {
        "class": "LmDataset",
        "corpus_file": str(DATA / "multi30k" / file),
        "orth_vocab": vocab,
        "seq_end_symbol": None,
        "unknown_symbol": None,
        **options,
    }


def with_bos_and_eos(labels: Any, time: Any) -> tuple[Any, Any, Any]:
    inputs, (longer,) = rf.pad(labels, axes=[time], padding=[(1, 0)], value=BOS)
    targets, _ = rf.pad(labels, axes=[time], padding=[(0, 1)], value=EOS, out_dims=[longer])
    return inputs, targets, longer


def mark_cross_entropy(logits: Any, targets: Any, dims: list[Any]) -> None:
    vocab = targets.sparse_dim
    logits, packed = rf.pack_padded(logits, dims=dims, enforce_sorted=False)
    targets, _ = rf.pack_padded(targets, dims=dims, enforce_sorted=False, out_dim=packed)
    loss = rf.cross_entropy(target=targets, estimated=logits, estimated_type="logits", axis=vocab)
    loss.mark_as_loss("ce", use_normalized_loss=True)


def warm_up(*, global_train_step: int, learning_rate: float, **_: object) -> float:
    return learning_rate * min(1.0, (global_train_step + 1) / 200)


ENGINE = {
    "backend": "torch",
    "task": "train",
    "behavior_version": 30,
    "optimizer": {"class": "adamw", "weight_decay": 0.01},
    "learning_rate": 1e-3,
    "dynamic_learning_rate": warm_up,
    "gradient_clip_global_norm": 5.0,
    "num_epochs": 2,
    "model": f"{RUN_DIR}/epoch",
    "learning_rate_file": f"{RUN_DIR}/learning_rates",
    "log_verbosity": 3,
}
