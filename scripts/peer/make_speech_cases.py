"""Writes what other tools make of tiny speech inputs to tests/fixtures.

It needs PyPI's torch and torchaudio of one version, lhotse, pyarrow, sacrebleu and soundfile, and sclite on the PATH.
"""

import json
import os
import random
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import lhotse
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sacrebleu
import soundfile
import torch
import torchaudio

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
RATE = 8000
# The name, the recording, the start and end in seconds, and the text.
SEGMENTS = [
    ("first", "left", 0.0, 0.125, 'say "één", twice'),
    ("second", "left", 0.25, 0.5, "a <b> & c"),
    ("third", "right", 0.0625, 0.25, "the end"),
]
Case = dict[str, Any]


def rounded(*shape: int) -> torch.Tensor:
    return (torch.randn(shape) * 64).round() / 64


def transducer_case(frames: list[int], labels: list[int], blank: int) -> Case:
    acoustic, history = rounded(sum(frames), 4), rounded(sum(labels) + len(labels), 4)
    inputs = [x.requires_grad_() for x in (acoustic, history, rounded(4, 6), rounded(6))]
    targets = [torch.tensor(random.choices([c for c in range(6) if c != blank], k=count)) for count in labels]
    pad = torch.nn.utils.rnn.pad_sequence
    a, b = pad(list(acoustic.split(frames)), True), pad(list(history.split([n + 1 for n in labels])), True)
    logits = torch.tanh(a[:, :, None] + b[:, None]) @ inputs[2] + inputs[3]
    lengths = (torch.tensor(each, dtype=torch.int32) for each in (frames, labels))
    losses = torchaudio.functional.rnnt_loss(logits, pad(targets, True).int(), *lengths, blank=blank, reduction="none")
    gradients = torch.autograd.grad(losses.sum(), inputs)
    return {
        "frames": frames,
        "labels": labels,
        "blank": blank,
        "targets": torch.cat(targets).int().tolist(),
        "inputs": [x.flatten().tolist() for x in inputs],
        "losses": losses.tolist(),
        "gradients": [x.flatten().tolist() for x in gradients],
    }


def alignment_case(frames: int, labels: int, blank: int) -> Case:
    logits = torch.randn(frames, 4).double().round(decimals=3).float()
    target = random.choices([c for c in range(4) if c != blank], k=labels)
    path, scores = torchaudio.functional.forced_align(logits.log_softmax(1)[None], torch.tensor([target]), blank=blank)
    rows = logits.double().round(decimals=3).tolist()
    return {"logits": rows, "target": target, "blank": blank, "path": path[0].tolist(), "scores": scores[0].tolist()}


def sclite_cases() -> list[Case]:
    """With so few words, many alignments cost the same."""
    pairs = [[" ".join(random.choices("abcd", k=random.randint(1, 9))) for _ in "rh"] for _ in range(300)]
    with tempfile.TemporaryDirectory() as folder:
        for side, name in enumerate(["ref", "hyp"]):
            Path(folder, name).write_text("".join(f"{pair[side]} (s_{i:03})\n" for i, pair in enumerate(pairs)))
        command = ["sclite", "-r", "ref", "trn", "-h", "hyp", "trn", "-i", "spu_id", "-o", "pralign", "stdout"]
        report = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    counts = re.findall(r"Scores: \(#C #S #D #I\) (.*)", report)
    return [
        {"reference": reference, "hypothesis": hypothesis, "counts": [int(n) for n in found.split()]}
        for (reference, hypothesis), found in zip(pairs, counts, strict=True)
    ]


def translation_case(count: int) -> Case:
    parts = [*["the", "cat", "sat", "3", "14", "é", "中", "don't", "&amp;", "<skipped>"], *'.,-()"/', *[" "] * 12]
    references = ["".join(random.choices(parts, k=random.randint(1, 30))) for _ in range(count)]
    hypotheses = ["".join(c for c in text if random.random() < 0.93) for text in references]
    bleu, chrf = (score(hypotheses, [references]).score for score in (sacrebleu.corpus_bleu, sacrebleu.corpus_chrf))
    return {"references": references, "hypotheses": hypotheses, "bleu": bleu, "chrf": chrf}


def write_corpora() -> None:
    """The segments as Lhotse's cuts and Kaldi folder, and as Parquet with the hub's layout."""
    os.chdir(FIXTURES / "corpora")
    for name, pitch in ("left", 900), ("right", 1700):
        time = np.arange(RATE // 2) / RATE
        soundfile.write(f"{name}.wav", 0.5 * np.sin(pitch * time * (1 + time)), RATE)
    recordings = lhotse.RecordingSet.from_recordings(lhotse.Recording.from_file(f"{n}.wav") for n in ("left", "right"))
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(name, recording, start, end - start, text=text, speaker="s")
        for name, recording, start, end, text in SEGMENTS
    )
    cuts = lhotse.CutSet.from_manifests(recordings=recordings, supervisions=supervisions)
    cuts.to_file("whole.jsonl.gz")
    cuts.trim_to_supervisions(keep_overlapping=False).to_file("cuts.jsonl.gz")
    lhotse.kaldi.export_to_kaldi(recordings, supervisions, "kaldi")

    rows = []
    for name, recording, start, end, text in SEGMENTS:
        samples, _ = soundfile.read(f"{recording}.wav", start=int(start * RATE), stop=int(end * RATE), dtype="int16")
        with tempfile.NamedTemporaryFile(suffix=".flac") as file:
            soundfile.write(file.name, samples, RATE)
            audio = {"bytes": Path(file.name).read_bytes(), "path": f"{name}.flac"}
        rows.append({"id": name, "audio": audio, "text": text, "translation": {"en": text, "de": name}})
    pq.write_table(pa.Table.from_pylist(rows), "hub.parquet", row_group_size=2)


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    cases = {
        "transducer": [transducer_case([7, 1, 4], [3, 2, 0], 0), transducer_case([3, 20], [9, 6], 5)],
        "alignments": [
            alignment_case(frames, labels, blank) for frames, labels in [(1, 1), (9, 4), (60, 17)] for blank in (0, 3)
        ],
        "sclite": sclite_cases(),
        "translation": [translation_case(count) for count in (1, 3, 60)],
    }
    (FIXTURES / "speech_cases.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")
    write_corpora()


if __name__ == "__main__":
    main()
