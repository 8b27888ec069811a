"""Times rtrain beside peft, transformers and faster-whisper, on SmolLM2-135M and whisper-tiny.

Run it with a Python that has those three, jiwer, soundfile and soxr. The two sides take turns, each in a new process.
"""

import argparse
import gzip
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from measuring import as_sets, execute, steps_of

PEER = Path(__file__).with_name("pretrained_peer.py")
LANGUAGE_MODEL, WHISPER = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"
# The first step is not timed.
STEPS = 4
SENTENCES_PER_STEP, RECORDINGS_PER_STEP = 32, 4


@dataclass
class Result:
    seconds: float
    megabytes: int
    # The first step's loss, or the word error rate.
    score: float


def peer(*arguments: object) -> Result:
    run = execute(sys.executable, PEER, *arguments)
    seconds, score = json.loads(run.output.splitlines()[-1])
    return Result(seconds, run.megabytes, score)


# Its name, and the results of rtrain and of the peer.
Row = tuple[str, Result, Result]


@dataclass
class Benchmark:
    rtrain: Path
    sentences: Path
    recordings: Path
    folder: Path

    def imported(self, name: str) -> Path:
        config = self.folder / Path(name).name / "model.yaml"
        if not config.exists():
            execute(self.rtrain, "import", name, "--output", config.parent)
        return config

    def first_sentences(self, batch: int) -> Path:
        with gzip.open(self.sentences, "rt") as lines:
            (self.folder / "text.txt").write_text("".join(next(lines) for _ in range(STEPS * batch)))
        return self.folder / "text.txt"

    def first_recordings(self) -> Path:
        lines = (self.recordings / "train.jsonl").read_text().splitlines()
        entries = map(json.loads, lines[:: len(lines) // (STEPS * RECORDINGS_PER_STEP)][: STEPS * RECORDINGS_PER_STEP])
        moved = (entry | {"audio": str(self.recordings / entry["audio"])} for entry in entries)
        (self.folder / "speech.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in moved))
        return self.folder / "speech.jsonl"

    def train(self, model: str, examples: Path, batch: int, *sets: str) -> Result:
        with tempfile.TemporaryDirectory(dir=self.folder) as run:
            fixed = [f"model={run}/epoch", f"vars.train={examples}", "train.seq_ordering=default", "num_epochs=1"]
            fixed += [f"max_seqs={batch}", "packed_batch_size=null", "batch_size=100000000"]
            megabytes = execute(self.rtrain, "train", self.imported(model), *as_sets([*fixed, *sets])).megabytes
            steps = steps_of(Path(run))
        return Result(statistics.mean(step["seconds"] for step in steps[1:]), megabytes, steps[0]["losses"]["ce"])

    def lora(self) -> Iterator[Row]:
        text = self.first_sentences(SENTENCES_PER_STEP)
        for kind in ["float32", "bfloat16"]:
            ours = self.train(
                LANGUAGE_MODEL, text, SENTENCES_PER_STEP, "lora={rank: 8, alpha: 16}", f"torch_amp={kind}"
            )
            yield (
                f"LoRA step, {kind}",
                ours,
                peer("lora", self.imported(LANGUAGE_MODEL).parent, text, SENTENCES_PER_STEP, kind),
            )

    def whisper(self) -> Iterator[Row]:
        speech = self.first_recordings()
        theirs = peer("whisper", self.imported(WHISPER).parent, speech, RECORDINGS_PER_STEP)
        for pad in ["true", "false"]:
            ours = self.train(WHISPER, speech, RECORDINGS_PER_STEP, "vars.language=en", f"vars.pad={pad}")
            yield f"Whisper step, pad: {pad}", ours, theirs

    def evaluate_whisper(self, *sets: str) -> Result:
        all_sets = as_sets([f"vars.dev={self.recordings / 'test.jsonl'}", "losses=null", *sets])
        run = execute(self.rtrain, "eval", self.imported(WHISPER), "--format", "json", *all_sets)
        return Result(run.seconds, run.megabytes, json.loads(run.output)["metrics"]["wer"])

    def transcribe(self) -> Iterator[Row]:
        folder, test = self.imported(WHISPER).parent, self.recordings / "test.jsonl"
        for kind in ["float32", "int8"]:
            ours = self.evaluate_whisper("vars.language=en", f"weights_dtype={kind}")
            yield f"transcribing, {kind}", ours, peer("transcribe", folder, test, kind)

    def checkpointing(self) -> Iterator[Row]:
        """The peer is rtrain without it."""
        batch = 8 * SENTENCES_PER_STEP
        sets = ["network.lm.num_layers=12", "lora={rank: 8, alpha: 16}"]
        ours, theirs = (
            self.train(LANGUAGE_MODEL, self.first_sentences(batch), batch, *sets, f"gradient_checkpointing={value}")
            for value in ["true", "false"]
        )
        yield "LoRA step of 12 layers, gradient checkpointing", ours, theirs

    def tune(self) -> Iterator[Row]:
        """The peer is the model before it is tuned. All options are the imported config's."""
        before = self.evaluate_whisper()
        run = f"model={self.folder}/tuned/epoch"
        sets = as_sets([run, f"vars.train={self.recordings / 'train.jsonl'}"])
        execute(self.rtrain, "train", self.imported(WHISPER), *sets)
        yield "transcribing after two epochs", self.evaluate_whisper(run), before


def main() -> None:
    stages = ["lora", "whisper", "transcribe", "checkpointing", "tune"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rtrain", type=Path)
    parser.add_argument("sentences", type=Path, help="a gzipped text, such as Multi30k's train.en.gz")
    parser.add_argument("recordings", type=Path, help="a folder with the manifests train.jsonl and test.jsonl")
    parser.add_argument("--only", nargs="+", choices=stages, default=stages)
    args = parser.parse_args()
    print("| workload | rtrain | peer | ratio | memory | loss or WER |\n| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(args.rtrain.resolve(), args.sentences, args.recordings.resolve(), Path(folder))
        for name, ours, theirs in (row for stage in args.only for row in getattr(benchmark, stage)()):
            times = f"{ours.seconds:.2f} s | {theirs.seconds:.2f} s | {theirs.seconds / ours.seconds:.2f}"
            memory = f"{ours.megabytes:,} and {theirs.megabytes:,} MB"
            print(f"| {name} | {times} | {memory} | {ours.score:.4f} and {theirs.score:.4f} |", flush=True)


if __name__ == "__main__":
    main()
