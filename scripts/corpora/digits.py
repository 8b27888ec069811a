import io
import random
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import soundfile

from .files import DataError, Source, download, write_lines

URL = "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/refs/tags/v1.0.10.zip"
FILE_NAME = re.compile(r"(?P<digit>[0-9])_(?P<speaker>[^_]+)_(?P<number>[0-9]+)\.wav")
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
RECORDING_NUMBERS = {"test": range(5), "dev": range(5, 8), "train": range(8, 50)}
RATE = 8000
SAMPLE_BYTES = 2
USES_PER_RECORDING = 2
MOST_DIGITS = 10
PAUSE_SAMPLES = (160, 800)


@dataclass(frozen=True, order=True)
class Recording:
    speaker: str
    number: int
    digit: int
    samples: bytes


def files_in_archive(archive: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as members:
            return {Path(name).name: members.read(name) for name in members.namelist() if name.endswith(".wav")}
    except zipfile.BadZipFile as error:
        raise DataError(f"the archive of recordings is damaged: {error}") from None


def wav_files(source: Source) -> dict[str, bytes]:
    if source.local is None:
        return files_in_archive(download(URL))
    if loose := source.find("[0-9]_*.wav"):
        return {file.name: file.read_bytes() for file in loose}
    if source.find("*.zip"):
        return files_in_archive(source.only("*.zip").read_bytes())
    raise DataError(f"found neither recordings such as 7_jackson_32.wav nor their zip archive under {source.local}")


def read_samples(name: str, data: bytes) -> bytes:
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as audio:
            if (audio.channels, audio.samplerate) != (1, RATE):
                raise DataError(f"{name}: expected one channel at {RATE} Hz")
            return bytes(audio.buffer_read(dtype="int16"))
    except soundfile.LibsndfileError as error:
        raise DataError(f"{name}: {error.error_string}") from None


def read_recordings(source: Source) -> list[Recording]:
    return sorted(
        Recording(match["speaker"], int(match["number"]), int(match["digit"]), read_samples(name, data))
        for name, data in wav_files(source).items()
        if (match := FILE_NAME.fullmatch(name))
    )


def digit_strings(recordings: list[Recording], rng: random.Random) -> Iterator[tuple[int, list[Recording]]]:
    """Each string is by one speaker, whose index comes with it."""
    for index, speaker in enumerate(sorted({recording.speaker for recording in recordings})):
        pool = [recording for recording in recordings if recording.speaker == speaker] * USES_PER_RECORDING
        rng.shuffle(pool)
        while pool:
            length = rng.randint(1, MOST_DIGITS)
            yield index, pool[:length]
            pool = pool[length:]


def encode_vorbis(samples: bytes) -> bytes:
    encoded = io.BytesIO()
    with soundfile.SoundFile(encoded, "w", RATE, channels=1, format="OGG", subtype="VORBIS") as audio:
        audio.buffer_write(samples, dtype="int16")
    return encoded.getvalue()


def write_part(file: Path, recordings: list[Recording]) -> None:
    """A zip as OggZipDataset reads it: PART/*.ogg, and their list in PART.txt."""
    part = file.stem
    rng = random.Random(part)
    index = []
    with zipfile.ZipFile(file, "w") as archive:
        for number, (speaker, string) in enumerate(digit_strings(recordings, rng)):
            samples = b"".join(digit.samples + bytes(SAMPLE_BYTES * rng.randint(*PAUSE_SAMPLES)) for digit in string)
            name = f"s{speaker}-{number:04}"
            archive.writestr(f"{part}/{name}.ogg", encode_vorbis(samples))
            index.append(
                {
                    "seq_name": f"{part}/{name}",
                    "file": f"{name}.ogg",
                    "duration": len(samples) / SAMPLE_BYTES / RATE,
                    "text": " ".join(WORDS[recording.digit] for recording in string),
                }
            )
        archive.writestr(f"{part}.txt", "[\n" + "".join(f"{entry!r},\n" for entry in index) + "]\n")


def prepare(source: Source, folder: Path) -> None:
    """The Free Spoken Digit Dataset (CC BY-SA 4.0), from github.com/Jakobovski/free-spoken-digit-dataset,
    joined into strings of 1 to 10 digits. Reads its recordings, loose or as one zip archive."""
    recordings = read_recordings(source)
    for part, numbers in RECORDING_NUMBERS.items():
        chosen = [recording for recording in recordings if recording.number in numbers]
        if not chosen:
            raise DataError(f"{part} needs recordings numbered {numbers[0]} to {numbers[-1]}, and there are none")
        write_part(folder / f"{part}.zip", chosen)
    write_lines(folder / "words.vocab.gz", WORDS)
