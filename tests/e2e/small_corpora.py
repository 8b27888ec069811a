"""Tiny corpora in the layouts that the recipes and the guides read. A word's sound is a tone."""

import gzip
import io
import math
import random
import wave
import zipfile

import numpy as np
from conftest import ROOT
from tiny_models import ARCHIVE

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
PARTS = {"train": 12, "dev": 3, "test": 3}


def texts(count, seed):
    rng = random.Random(seed)
    return [" ".join(rng.choices(DIGITS, k=rng.randint(1, 3))) for _ in range(count)]


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    data = content if isinstance(content, bytes) else "".join(f"{line}\n" for line in content).encode()
    file.write_bytes(gzip.compress(data) if file.suffix == ".gz" else data)


def as_wav(samples, rate):
    """Without soundfile, which a GPU host may lack."""
    with io.BytesIO() as file:
        with wave.open(file, "wb") as sound:
            sound.setparams((1, 2, rate, 0, "NONE", ""))
            sound.writeframes((np.asarray(samples) * 32767).round().astype("<i2").tobytes())
        return file.getvalue()


def spoken(text, rate):
    pitches = [200 + 150 * DIGITS.index(word) for word in text.lower().split()]
    samples = [0.275 * math.sin(2 * math.pi * pitch * i / rate) for pitch in pitches for i in range(rate // 3)]
    return as_wav(samples, rate)


def cmudict(folder):
    for part, count in PARTS.items():
        words = [text.replace(" ", "") for text in texts(count, part)]
        write(folder / f"{part}.words", words)
        write(folder / f"{part}.phones", [" ".join(word.upper()) for word in words])
    letters = "abcdefghijklmnopqrstuvwxyz"
    write(folder / "letters.vocab", letters)
    write(folder / "phones.vocab", ["</s>", *letters.upper()])


def parallel_text(folder, ending=""):
    for part, count in PARTS.items():
        write(folder / f"{part}.en{ending}", texts(count, part))
        write(folder / f"{part}.de{ending}", [text[::-1] for text in texts(count, part)])


def digits(folder):
    write(folder / "words.vocab.gz", DIGITS)
    for part, count in PARTS.items():
        with zipfile.ZipFile(folder / f"{part}.zip", "w") as archive:
            index = []
            for number, text in enumerate(texts(count, part)):
                archive.writestr(f"{part}/{number}.wav", spoken(text, 8000))
                index.append({"file": f"{number}.wav", "text": text, "duration": len(text.split()) / 3})
            archive.writestr(f"{part}.txt", repr(index))


def shakespeare(folder):
    write(folder / "input.txt.gz", texts(200, "plays"))


def librispeech(folder):
    parts = [
        "train-clean-100",
        "train-clean-360",
        "train-other-500",
        "dev-clean",
        "dev-other",
        "test-clean",
        "test-other",
    ]
    for speaker, part in enumerate(parts):
        lines = {f"{speaker}-1-{number:04}": text.upper() for number, text in enumerate(texts(8, part))}
        write(folder / f"{part}/{speaker}/1/{speaker}-1.trans.txt", [f"{name} {text}" for name, text in lines.items()])
        for name, text in lines.items():
            write(folder / f"{part}/{speaker}/1/{name}.wav", spoken(text, 16000))


def running_text(folder):
    write(folder / "tokenizer.json", ARCHIVE.read("gpt2/tokenizer.json"))
    write(folder / "dev.txt", texts(20, "dev"))
    write(folder / "files.txt", [folder / f"train/{number}.txt" for number in range(100)])
    for number in range(100):
        write(folder / f"train/{number}.txt", texts(20, number))


def recordings(folder):
    for part, count in PARTS.items():
        for number, text in enumerate(texts(count, part)):
            write(folder / f"{part}/{number}.wav", spoken(text, 16000))
            write(folder / f"{part}/{number}.txt", [text])


def for_recipes(project):
    """Copies the recipes, and puts their data where they look for it."""
    for recipe in (ROOT / "configs").iterdir():
        write(project / "configs" / recipe.name, recipe.read_bytes())
    cmudict(project / "data/cmudict")
    parallel_text(project / "data/multi30k", ".gz")
    digits(project / "data/digits")
    shakespeare(project / "data/shakespeare")
