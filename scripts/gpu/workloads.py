"""Models of the size that one runs on a GPU, their made-up data, and their cost in operations."""

import json
import random
import wave
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SAMPLE_RATE = 16000
# Sorted data goes up and down this many times. The first time is the warm-up, which so has batches of every size.
WAVES = 4
GPT_POSITIONS = 1024
BEAM = 5
SEARCH_STEPS = 40

# The lengths of one sequence's input and target.
Pair = tuple[int, int]


@dataclass(frozen=True)
class Size:
    """The `vars` of a workload's config."""

    width: int
    layers: int
    labels: int
    # Padded frames a batch; for a search, sequences.
    batch: int
    # About as many batches as this are made.
    steps: int


def write_vocabulary(folder: Path, size: Size) -> None:
    (folder / "vocab.txt").write_text("".join(f"w{label}\n" for label in range(size.labels)))


def sentence(rng: random.Random, size: Size, length: int) -> str:
    return " ".join(f"w{label}" for label in rng.choices(range(3, size.labels), k=length))


def write_lines(file: Path, size: Size, rng: random.Random, lengths: list[int]) -> None:
    file.write_text("".join(sentence(rng, size, length) + "\n" for length in lengths))


def in_waves(pairs: list[Pair]) -> list[Pair]:
    """Sorted up and down in turn, as is usual where padding costs time."""
    parts = [sorted(pairs[wave::WAVES], reverse=wave % 2 == 1) for wave in range(WAVES)]
    return [pair for part in parts for pair in part]


def write_translations(folder: Path, size: Size, rng: random.Random) -> list[Pair]:
    sources = [rng.randint(8, 60) for _ in range(size.steps * size.batch // 44)]
    pairs = in_waves([(length, round(length * rng.uniform(0.8, 1.25))) for length in sources])
    for side, name in enumerate(["source.txt", "target.txt"]):
        write_lines(folder / name, size, rng, [pair[side] for pair in pairs])
    return pairs


def write_sources(folder: Path, size: Size, rng: random.Random) -> list[Pair]:
    # One step on these saves the start values.
    for name in ["source.txt", "target.txt"]:
        write_lines(folder / name, size, rng, [8])
    pairs = in_waves([(rng.randint(8, 60), SEARCH_STEPS) for _ in range(size.steps * size.batch)])
    write_lines(folder / "sources.txt", size, rng, [source for source, _ in pairs])
    return pairs


def write_recordings(folder: Path, size: Size, rng: random.Random) -> list[Pair]:
    durations = [tenths * SAMPLE_RATE // 10 for tenths in range(40, 161, 3)]
    for samples in durations:
        with wave.open(str(folder / f"{samples}.wav"), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes(rng.randbytes(2 * samples))
    chosen = rng.choices(durations, k=size.steps * size.batch // (11 * SAMPLE_RATE))
    pairs = in_waves([(samples, 3 * samples // SAMPLE_RATE) for samples in chosen])
    entries = (
        {"id": f"s{i}", "audio": f"{samples}.wav", "duration": samples / SAMPLE_RATE, "text": sentence(rng, size, n)}
        for i, (samples, n) in enumerate(pairs)
    )
    (folder / "manifest.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return pairs


def write_text(folder: Path, size: Size, rng: random.Random) -> list[Pair]:
    lengths = [rng.randint(10, 100) for _ in range(size.steps * size.batch // 100)]
    write_lines(folder / "text.txt", size, rng, lengths)
    return [(length, length) for length in lengths]


def write_documents(folder: Path, size: Size, rng: random.Random) -> list[Pair]:
    # The start label takes one position.
    lengths = [GPT_POSITIONS - 1] * (size.steps * size.batch // GPT_POSITIONS)
    write_lines(folder / "text.txt", size, rng, lengths)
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


def gpt_products(size: Size, pair: Pair) -> float:
    d, length = size.width, pair[0] + 1
    # Causal attention needs half of each of its two products.
    return length * (size.layers * (12 * d * d + d * length) + d * size.labels)


@dataclass(frozen=True)
class Workload:
    on_gpu: Size
    # For a rehearsal.
    on_cpu: Size
    write_data: Callable[[Path, Size, random.Random], list[Pair]]
    # Of training: the multiplications in the forward pass over one sequence's real frames.
    products: Callable[[Size, Pair], float] | None
    has_stack: bool = True


WORKLOADS = {
    "translate": Workload(
        Size(512, 6, 32000, 16000, 240), Size(64, 1, 100, 200, 8), write_translations, transformer_products
    ),
    "speech": Workload(
        Size(512, 12, 1000, 400 * SAMPLE_RATE, 160),
        Size(64, 1, 100, 32 * SAMPLE_RATE, 4),
        write_recordings,
        conformer_products,
    ),
    "lm": Workload(
        Size(1024, 2, 32000, 25000, 120), Size(64, 2, 100, 400, 8), write_text, lstm_products, has_stack=False
    ),
    # GPT-2's 50,257 labels are rounded up to a multiple of 64, as is usual.
    "gpt": Workload(
        Size(768, 12, 50304, 32 * GPT_POSITIONS, 80), Size(64, 1, 100, GPT_POSITIONS, 4), write_documents, gpt_products
    ),
    "search": Workload(Size(512, 6, 32000, 128, 160), Size(64, 1, 100, 4, 16), write_sources, None),
}
