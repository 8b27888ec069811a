"""scripts/get-data, on small look-alikes of the publishers' files."""

import ast
import gzip
import math
import os
import random
import string
import struct
import subprocess
import sys
import wave
import zipfile
from collections import Counter
from pathlib import Path

import pytest
import soundfile

GET_DATA = Path(__file__).resolve().parents[2] / "scripts" / "get-data"
TOOLS = Path(sys.prefix, "bin")


def get_data(*arguments):
    environment = os.environ | {"RTRAIN_ENV": sys.prefix}
    return subprocess.run([GET_DATA, *arguments], env=environment, capture_output=True, text=True, check=False)


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "publisher's files" / "inner"
    folder.mkdir(parents=True)
    return folder


def prepared(corpus, source):
    folder = source.parents[1] / "my data"
    done = get_data(corpus, folder, "--from", source.parent)
    assert done.returncode == 0, done.stderr
    return folder


def refusal(corpus, source):
    folder = source.parents[1] / "refused"
    done = get_data(corpus, folder, "--from", source.parent)
    assert done.returncode == 2, done.stderr
    assert list(folder.iterdir()) == []
    return done.stderr


def lines(file):
    data = file.read_bytes()
    return (gzip.decompress(data) if file.suffix == ".gz" else data).decode().splitlines()


def test_cmudict_is_split_into_disjoint_parts_with_first_pronunciations_and_no_stress(tmp_path):
    assert get_data("cmudict", tmp_path).returncode == 0
    parts = {
        part: dict(zip(lines(tmp_path / f"{part}.words"), lines(tmp_path / f"{part}.phones"), strict=True))
        for part in ("train", "dev", "test")
    }
    everything = parts["train"] | parts["dev"] | parts["test"]
    assert (len(parts["dev"]), len(parts["test"])) == (1000, 2000)
    assert len(everything) == sum(map(len, parts.values())) > 100_000
    assert everything["either"] == "IY DH ER"
    assert lines(tmp_path / "letters.vocab") == ["'", *string.ascii_lowercase]
    phones = lines(tmp_path / "phones.vocab")
    assert (phones[0], len(phones)) == ("</s>", 40)
    assert set(" ".join(everything.values()).split()) == set(phones[1:])


def write_multi30k(source):
    rng = random.Random(1)
    for name, count in (("train", 700), ("val", 3), ("test_2016_flickr", 2)):
        for language in ("de", "en"):
            sentences = (" ".join("".join(rng.choices("abcdefghijklmnö", k=6)) for _ in range(9)) for _ in range(count))
            (source / f"{name}.lc.norm.tok.{language}").write_text("\r\n".join(sentences), "utf-8-sig")


def test_multi30k_keeps_its_lines_and_gets_8000_pieces(source):
    write_multi30k(source)
    folder = prepared("multi30k", source)
    assert lines(folder / "dev.de.gz") == (source / "val.lc.norm.tok.de").read_text("utf-8-sig").splitlines()
    assert [len(lines(folder / f"{part}.en.gz")) for part in ("train", "dev", "test")] == [700, 3, 2]
    export = [TOOLS / "spm_export_vocab", f"--model={folder / 'bpe8k.model'}"]
    pieces = [line.split("\t")[0] for line in subprocess.check_output(export, encoding="utf-8").splitlines()]
    assert (pieces[:3], len(pieces)) == (["<unk>", "<s>", "</s>"], 8000)


def test_sides_of_unequal_length_are_refused(source):
    write_multi30k(source)
    (source / "val.lc.norm.tok.en").write_text("one line\n")
    assert "val has 3 German lines but 1 English" in refusal("multi30k", source)


def write_recordings(source, rate=8000):
    for speaker in ("ann", "bob"):
        for digit in (0, 3, 9):
            for number in (4, 5, 8, 49):
                with wave.open(str(source / f"{digit}_{speaker}_{number}.wav"), "wb") as audio:
                    audio.setparams((1, 2, rate, 0, "NONE", ""))
                    audio.writeframes(struct.pack("<801h", *(int(9000 * math.sin(i / 3)) for i in range(801))))


def read_index(file):
    with zipfile.ZipFile(file) as archive:
        return ast.literal_eval(archive.read(f"{file.stem}.txt").decode())


def test_digits_use_each_recording_twice_in_its_own_part(source, tmp_path):
    write_recordings(source)
    folder = prepared("digits", source)
    for part, uses in (("test", 4), ("dev", 4), ("train", 8)):
        words = Counter(word for entry in read_index(folder / f"{part}.zip") for word in entry["text"].split())
        assert words == {"zero": uses, "three": uses, "nine": uses}
    assert lines(folder / "words.vocab.gz")[:2] == ["zero", "one"]

    entry = read_index(folder / "dev.zip")[0]
    with zipfile.ZipFile(folder / "dev.zip") as archive:
        samples, rate = soundfile.read(archive.extract(f"dev/{entry['file']}", tmp_path), dtype="int16")
    assert len(samples) / rate == pytest.approx(entry["duration"])
    assert samples.max() == pytest.approx(9000, rel=0.2)


def test_digits_are_the_same_from_loose_files_and_from_the_archive(source):
    write_recordings(source)
    from_loose_files = read_index(prepared("digits", source) / "train.zip")
    with zipfile.ZipFile(source / "v1.zip", "w") as archive:
        for file in sorted(source.glob("*.wav"), reverse=True):
            archive.write(file, f"dataset-1/recordings/{file.name}")
            file.unlink()
    assert read_index(prepared("digits", source) / "train.zip") == from_loose_files


def test_recordings_at_another_rate_are_refused(source):
    write_recordings(source, rate=16000)
    assert "0_ann_4.wav: expected one channel at 8000 Hz" in refusal("digits", source)


def test_shakespeare_keeps_every_character(source):
    (source / "input.txt").write_bytes(b"First:\r\nSpeak.\r\n\r\nAll:\r\n")
    packed = (prepared("shakespeare", source) / "input.txt.gz").read_bytes()
    assert gzip.decompress(packed) == b"First:\nSpeak.\n\nAll:\n"


@pytest.mark.parametrize(
    ("corpus", "name"),
    [("cmudict", "cmudict.dict"), ("multi30k", "train.lc.norm"), ("digits", ".wav"), ("shakespeare", "input.txt")],
)
def test_a_missing_file_is_named(source, corpus, name):
    assert name in refusal(corpus, source)
