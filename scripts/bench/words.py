"""Sets the CTC search over words beside flashlight's lexicon decoder, and times the load of a large model.

The logits are wav2vec2's. The language model is a trigram of the training texts, over those words and a dictionary's.
Run it with a Python that has torchaudio, flashlight-text, kenlm and jiwer.
"""

import argparse
import json
import math
import random
import re
import string
import tempfile
import time
from collections import Counter
from pathlib import Path

import jiwer
import torch
from measuring import as_sets, execute
from torchaudio.models.decoder import ctc_decoder

LM_WEIGHT, WORD_SCORE, BEAM, THRESHOLD = 0.8, -0.5, 64, 25
Ngram = tuple[str, ...]


def words_of(text: str) -> list[str]:
    """As the metric has them, without punctuation."""
    return re.sub(r"[^A-Z0-9 ]", "", text.upper()).split()


def write_trigram(file: Path, sentences: list[list[str]], words: set[str]) -> None:
    """Interpolated, with an absolute discount."""
    discount = 0.75
    padded = [["<s>", *sentence, "</s>"] for sentence in sentences]
    counts = Counter(tuple(s[i : i + n]) for s in padded for n in (1, 2, 3) for i in range(n == 1, len(s) - n + 1))
    totals, kinds = Counter[Ngram](), Counter[Ngram]()
    for ngram, count in counts.items():
        totals[ngram[:-1]] += count
        kinds[ngram[:-1]] += 1
    unigrams: list[Ngram] = [(word,) for word in sorted(words | {"<s>", "</s>", "<unk>"})]

    def rest(history: Ngram) -> float:
        return discount * kinds[history] / totals[history] if totals[history] else 1

    def probability(ngram: Ngram) -> float:
        lower = probability(ngram[1:]) if len(ngram) > 1 else 1 / len(unigrams)
        return max(counts[ngram] - discount, 0) / totals[ngram[:-1]] + rest(ngram[:-1]) * lower

    levels = [unigrams, *([ngram for ngram in counts if len(ngram) == n] for n in (2, 3))]
    lines = ["\\data\\", *(f"ngram {n}={len(level)}" for n, level in enumerate(levels, 1))]
    for n, level in enumerate(levels, 1):
        lines += ["", f"\\{n}-grams:"]
        for ngram in level:
            back_off = f"\t{math.log10(rest(ngram)):.5f}" if n < 3 else ""
            lines.append(f"{math.log10(probability(ngram)):.5f}\t{' '.join(ngram)}{back_off}")
    file.write_text("\n".join([*lines, "", "\\end\\", ""]))


def write_large_model(file: Path, count: int = 200_000, ngrams: int = 10_000_000) -> None:
    """Random words, and a 4-gram over them. Toolkits sort by the last word, which is the slow order to read."""
    rng = random.Random(0)
    words = list({"".join(rng.choices(string.ascii_uppercase, k=rng.randint(4, 12))) for _ in range(2 * count)})[:count]
    level, size = words, (ngrams - count) // 3 + 1
    with file.open("w") as out:
        out.write(f"\\data\\\nngram 1={count + 2}\n" + "".join(f"ngram {n}={size}\n" for n in (2, 3, 4)))
        out.write("\\1-grams:\n-1\t</s>\n-99\t<s>\t-0.5\n" + "".join(f"-5.301030\t{w}\t-0.512345\n" for w in words))
        for n in 2, 3, 4:
            longer: set[str] = set()
            while len(longer) < size:
                missing = size - len(longer)
                longer.update(
                    map(" ".join, zip(rng.choices(level, k=missing), rng.choices(words, k=missing), strict=True))
                )
            level = list(longer)
            out.write(f"\\{n}-grams:\n" + "".join(f"-1.234567\t{ngram}\t-0.123456\n" for ngram in level))
        out.write("\\end\\\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rtrain", type=Path)
    parser.add_argument("recordings", type=Path, help="a folder with the manifests train.jsonl and test.jsonl")
    parser.add_argument(
        "dictionary", type=Path, help="a file with a word at the start of each line, such as cmudict.dict"
    )
    args = parser.parse_args()
    train, test = (
        [words_of(json.loads(line)["text"]) for line in (args.recordings / f"{name}.jsonl").read_text().splitlines()]
        for name in ("train", "test")
    )
    listed = (line.split()[0].upper() for line in args.dictionary.read_text().splitlines())
    words = {
        word
        for word in [*listed, *(word for sentence in train for word in sentence)]
        if word.isascii() and word.isalpha()
    }

    def report(name: str, texts: list[str], seconds: float) -> None:
        rate = jiwer.wer([" ".join(sentence) for sentence in test], [" ".join(words_of(text)) for text in texts])
        print(f"| {name} | {100 * rate:.1f}% | {seconds:.2f} s |", flush=True)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        execute(args.rtrain, "import", "facebook/wav2vec2-base-960h", "--output", folder / "model")
        sets = as_sets([f"vars.dev={args.recordings.resolve()}/test.jsonl", "outputs={data: logits}"])
        execute(
            args.rtrain, "forward", folder / "model/model.yaml", *sets, "--format", "hdf", "-o", folder / "logits.hdf"
        )
        write_trigram(
            folder / "lm.arpa", [[w if w in words else "<unk>" for w in sentence] for sentence in train], words
        )
        (folder / "lexicon.txt").write_text("".join(f"{word} {' '.join(word)} |\n" for word in sorted(words)))
        config = folder / "search.yaml"
        config.write_text("""
dev: {class: HDFDataset, files: [logits.hdf]}
extern_data: {classes: {vocab: {class: LetterTargets, vocab_file: model/vocab.json}}}
network: {best: {class: ctc_search, from: data, blank_index: 0, vocab_of: classes}}
outputs: {best: best}
batch_size: 100000
num_threads: 1
""")

        def search(title: str, options: dict[str, object] | None) -> None:
            """Its time is that of ten more passes, which leaves the start and the load out."""
            own = {"beam_size": BEAM, "beam_threshold": THRESHOLD, "words": options} if options else {}
            sets = [f"network.best.{key}={json.dumps(value)}" for key, value in own.items()]
            once = execute(args.rtrain, "forward", config, *as_sets(sets))
            often = execute(
                args.rtrain, "forward", config, *as_sets([*sets, f"dev.files={[str(folder / 'logits.hdf')] * 11}"])
            )
            report(title, once.output.splitlines(), (often.seconds - once.seconds) / 10)

        print("| search | WER | time on one core |\n| --- | --- | --- |")
        options = {"lm": str(folder / "lm.arpa"), "lm_weight": LM_WEIGHT, "word_score": WORD_SCORE}
        search("greedy", None)
        search("over words", options)
        search("the same with unknown_score: -5", options | {"unknown_score": -5})

        lines = execute(
            args.rtrain,
            "dump-dataset",
            config,
            "--dataset",
            "dev",
            "--format",
            "jsonl",
            "--set",
            "dev.seq_ordering=default",
        )
        all_scores = [torch.tensor(json.loads(line)["data"]).log_softmax(1)[None] for line in lines.output.splitlines()]
        ids = json.loads((folder / "model/vocab.json").read_text())
        # Its language model's scores are to the base 10.
        decoder = ctc_decoder(
            str(folder / "lexicon.txt"),
            sorted(ids, key=ids.get),
            str(folder / "lm.arpa"),
            beam_size=BEAM,
            beam_threshold=THRESHOLD,
            lm_weight=LM_WEIGHT * math.log(10),
            word_score=WORD_SCORE,
            log_add=True,
            blank_token="<pad>",
        )
        start = time.perf_counter()
        texts = [" ".join(decoder(scores)[0][0].words) for scores in all_scores]
        report("flashlight", texts, time.perf_counter() - start)

        write_large_model(folder / "large.arpa")
        run = execute(args.rtrain, "forward", config, "--set", f"network.best.words={{lm: {folder}/large.arpa}}")
        print(f"\n200,000 words and 10 million n-grams: {run.seconds:.1f} s and {run.megabytes} MB, with the search")


if __name__ == "__main__":
    main()
