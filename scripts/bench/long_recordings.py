"""Transcribes and aligns 15 and 60 minutes of digits, and lets sclite count the errors of the time marks.

Run it with a Python that has soundfile, and with sclite on the PATH.
"""

import argparse
import ast
import io
import itertools
import json
import re
import tempfile
import zipfile
from pathlib import Path

import soundfile
from measuring import as_sets, execute

ALIGN = ["network.aligned={class: ctc_align, from: logits, target: classes}", "outputs={words: aligned}"]


def join_recordings(corpus: Path, file: Path, minutes: int) -> list[tuple[float, float, str]]:
    """Gives the start, the end and the text of each recording within the file."""
    parts: list[tuple[float, float, str]] = []
    with zipfile.ZipFile(corpus) as archive, soundfile.SoundFile(file, "w", 8000, 1) as joined:
        for entry in itertools.cycle(ast.literal_eval(archive.read(f"{corpus.stem}.txt").decode())):
            samples, _ = soundfile.read(io.BytesIO(archive.read(f"{corpus.stem}/{entry['file']}")))
            start = joined.frames / 8000
            # Each at the level that the model was trained on.
            joined.write(0.99 * samples / abs(samples).max())
            parts.append((start, joined.frames / 8000, entry["text"]))
            if joined.frames >= minutes * 60 * 8000:
                break
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rtrain", type=Path)
    parser.add_argument("config", type=Path, help="a trained recipe for the digits, whose CTC logits are `logits`")
    parser.add_argument("corpus", type=Path, help="its test.zip")
    parser.add_argument("--set", action="append", default=[], help="for rtrain")
    args = parser.parse_args()
    print("| job | minutes of audio | time | memory | errors by sclite |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for minutes in 15, 60:
            parts = join_recordings(args.corpus, folder / "long.flac", minutes)
            entry = {"id": "long", "audio": "long.flac", "text": " ".join(text for _, _, text in parts)}
            (folder / "long.jsonl").write_text(json.dumps(entry))
            # A word counts as right only if it lies within its own part.
            (folder / "ref.stm").write_text(
                "".join(f"long 1 s {start:.3f} {end:.3f} {text}\n" for start, end, text in parts)
            )
            for job, sets in ("transcribing", []), ("aligning", ALIGN):
                inputs = ["--input", folder / "long.jsonl", "--format", "ctm", "--output", folder / "hyp.ctm"]
                run = execute(args.rtrain, "forward", args.config, *as_sets([*args.set, *sets]), *inputs)
                scored = execute(
                    "sclite", "-r", folder / "ref.stm", "stm", "-h", folder / "hyp.ctm", "ctm", "-o", "rsum", "stdout"
                )
                (line,) = (line for line in scored.output.splitlines() if "| Sum " in line)
                _, words, _, _, _, _, errors = re.findall(r"\d+", line)[:7]
                print(
                    f"| {job} | {minutes} | {run.seconds:.1f} s | {run.megabytes} MB | {errors} of {words} words |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
