#!/usr/bin/env python3
"""Measure the CPU time and peak memory that rtrain needs to load a large gzipped n-best file."""

import argparse
import gzip
import os
import random
import subprocess
import tempfile
from pathlib import Path

HYPOTHESES = 8
WORDS_IN_TEXT = 17
VOCABULARY_SIZE = 10_000
CONFIG = """\
train:
  class: TextDictDataset
  filename: nbest.py.gz
  vocab: {vocab_file: words.txt}
"""


def make_words(rng: random.Random) -> list[str]:
    words: set[str] = set()
    while len(words) < VOCABULARY_SIZE:
        words.add("".join(rng.choices("abcdefghijklmnopqrstuvwxyzäö", k=rng.randint(3, 7))))
    return sorted(words)


def make_item(rng: random.Random, words: list[str]) -> list[tuple[float, str]]:
    """Hypotheses that each differ from the one before in a word, as those of a search do."""
    text = rng.choices(words, k=WORDS_IN_TEXT)
    item = []
    for rank in range(HYPOTHESES):
        item.append((round(-rank - rng.random(), 6), " ".join(text)))
        text[rng.randrange(WORDS_IN_TEXT)] = rng.choice(words)
    return item


def write_corpus(folder: Path, sequences: int) -> int:
    """Write the n-best file, its vocabulary and a config. Return the size of the text in bytes."""
    rng = random.Random(1)
    words = make_words(rng)
    (folder / "words.txt").write_text("\n".join(words) + "\n", encoding="utf-8")
    (folder / "config.yaml").write_text(CONFIG, encoding="utf-8")
    with gzip.open(folder / "nbest.py.gz", "wb", compresslevel=1) as file:
        file.write(b"{\n")
        for index in range(sequences):
            file.write(f"'corpus/recording-{index}': {make_item(rng, words)!r},\n".encode())
        file.write(b"}\n")
        return file.tell()


def measure(rtrain: Path, folder: Path) -> tuple[float, float]:
    """Return the CPU seconds and peak megabytes of loading the file and writing its first sequence."""
    command = [str(rtrain), "dump-dataset", str(folder / "config.yaml"), "--limit", "1"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed with exit status {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rtrain", type=Path, help="the executable")
    parser.add_argument("--sequences", type=int, default=200_000, help="in the largest file (default: %(default)s)")
    args = parser.parse_args()
    print(f"{'sequences':>10} {'text MB':>8} {'CPU s':>6} {'peak MB':>8}")
    for sequences in (1, args.sequences // 10, args.sequences):
        with tempfile.TemporaryDirectory() as name:
            size = write_corpus(Path(name), sequences)
            seconds, megabytes = measure(args.rtrain.resolve(), Path(name))
        print(f"{sequences:>10} {size / 1e6:>8.0f} {seconds:>6.2f} {megabytes:>8.0f}")


if __name__ == "__main__":
    main()
