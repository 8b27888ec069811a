"""Three models of the size that one trains on a GPU, their made-up data, and their cost in operations."""

import json
import random
import wave
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SAMPLE_RATE = 16000
STEPS = 24

# The lengths of one sequence's input and target.
Pair = tuple[int, int]


@dataclass(frozen=True)
class Size:
    """The `vars` of a workload's config."""

    width: int
    layers: int
    labels: int
    # Padded frames a batch.
    batch: int


def write_vocabulary(folder: Path, size: Size) -> None:
    (folder / "vocab.txt").write_text("".join(f"w{label}\n" for label in range(size.labels)))


def sentence(rng: random.Random, size: Size, length: int) -> str:
    return " ".join(f"w{rng.randrange(3, size.labels)}" for _ in range(length))


def in_waves(pairs: list[Pair], waves: int) -> list[Pair]:
    """Sorted up and down in turn, as is usual where padding costs time."""
    parts = [sorted(pairs[wave::waves], reverse=wave % 2 == 1) for wave in range(waves)]
    return [pair for part in parts for pair in part]


def write_translations(folder: Path, size: Size, rng: random.Random) -> list[Pair]:
    sources = [rng.randint(8, 60) for _ in range(STEPS * size.batch // 44)]
    pairs = in_waves([(length, round(length * rng.uniform(0.8, 1.25))) for length in sources], 2)
    for side, name in enumerate(["source.txt", "target.txt"]):
        (folder / name).write_text("".join(sentence(rng, size, pair[side]) + "\n" for pair in pairs))
    return pairs


def write_recordings(folder: Path, size: Size, rng: random.Random) -> list[Pair]:
    durations = [tenths * SAMPLE_RATE // 10 for tenths in range(40, 161, 3)]
    for samples in durations:
        with wave.open(str(folder / f"{samples}.wav"), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes(rng.randbytes(2 * samples))
    chosen = rng.choices(durations, k=STEPS * size.batch // (11 * SAMPLE_RATE))
    pairs = in_waves([(samples, 3 * samples // SAMPLE_RATE) for samples in chosen], 2)
    entries = (
        {"id": f"s{i}", "audio": f"{samples}.wav", "duration": samples / SAMPLE_RATE, "text": sentence(rng, size, n)}
        for i, (samples, n) in enumerate(pairs)
    )
    (folder / "manifest.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return pairs


def write_text(folder: Path, size: Size, rng: random.Random) -> list[Pair]:
    lengths = [rng.randint(10, 100) for _ in range(STEPS * size.batch // 100)]
    (folder / "text.txt").write_text("".join(sentence(rng, size, length) + "\n" for length in lengths))
    return [(length, length) for length in lengths]


def transformer_products(size: Size, pair: Pair) -> float:
    d, source, target = size.width, pair[0], pair[1] + 1
    projections = 14 * d * d * (source + target)
    attention = 2 * d * (source * source + target * target / 2 + source * target)
    return size.layers * (projections + attention) + target * d * size.labels


def conformer_products(size: Size, pair: Pair) -> float:
    d, features = size.width, (pair[0] - 400) // 160 + 1
    frames = features / 4
    subsampling = 9 * features * (80 * 32 + 40 * 32 * 64 / 2 + 40 * 64 * 64 / 4) + frames * 40 * 64 * d
    layer = frames * (23 * d * d + 31 * d) + 3 * d * frames * frames
    return subsampling + size.layers * layer + frames * d * (size.labels + 1)


def lstm_products(size: Size, pair: Pair) -> float:
    return (pair[0] + 1) * size.width * (size.layers * 8 * size.width + size.labels)


@dataclass(frozen=True)
class Workload:
    on_gpu: Size
    # For a rehearsal.
    on_cpu: Size
    write_data: Callable[[Path, Size, random.Random], list[Pair]]
    # Multiplications in the forward pass over one sequence's real frames.
    products: Callable[[Size, Pair], float]
    has_stack: bool = True


WORKLOADS = {
    "translate": Workload(Size(512, 6, 32000, 16000), Size(64, 1, 100, 200), write_translations, transformer_products),
    "speech": Workload(
        Size(512, 12, 1000, 400 * SAMPLE_RATE), Size(64, 1, 100, 16 * SAMPLE_RATE), write_recordings, conformer_products
    ),
    "lm": Workload(Size(1024, 2, 32000, 25000), Size(64, 2, 100, 400), write_text, lstm_products, has_stack=False),
}
