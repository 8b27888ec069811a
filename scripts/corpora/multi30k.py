import subprocess
import tempfile
from pathlib import Path

from .files import DataError, Source, write_lines

URL = "https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/tok/{}.lc.norm.tok.{}"
PUBLISHED_NAMES = {"train": "train", "dev": "val", "test": "test_2016_flickr"}


def read_pairs(source: Source, name: str) -> dict[str, list[str]]:
    sides = {language: source.text(URL.format(name, language)).rstrip("\n").split("\n") for language in ("de", "en")}
    if len(sides["de"]) != len(sides["en"]):
        raise DataError(f"{name} has {len(sides['de'])} German lines but {len(sides['en'])} English ones")
    return sides


def train_sentence_pieces(lines: list[str]) -> bytes:
    """<unk>, <s> and </s> get the ids 0, 1 and 2."""
    with tempfile.TemporaryDirectory() as scratch:
        write_lines(Path(scratch, "text"), lines)
        options = ["--model_type=bpe", "--vocab_size=8000", "--character_coverage=1.0", "--num_threads=1"]
        command = ["spm_train", "--input=text", "--model_prefix=pieces", *options]
        done = subprocess.run(command, cwd=scratch, check=False, capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            raise DataError(f"spm_train failed: {done.stderr.strip()[-300:]}")
        return Path(scratch, "pieces.model").read_bytes()


def prepare(source: Source, folder: Path) -> None:
    """Multi30k (Elliott, Frank, Sima'an and Specia, 2016; for non-commercial research and education), from
    github.com/multi30k/dataset. Reads {train,val,test_2016_flickr}.lc.norm.tok.{de,en}."""
    parts = {part: read_pairs(source, name) for part, name in PUBLISHED_NAMES.items()}
    for part, sides in parts.items():
        for language, lines in sides.items():
            write_lines(folder / f"{part}.{language}.gz", lines)
    (folder / "bpe8k.model").write_bytes(train_sentence_pieces(parts["train"]["de"] + parts["train"]["en"]))
