"""Imports a model, trains it briefly, whole and with LoRA, exports it, and compares each stage with `transformers`.

It needs transformers, torch, soundfile and soxr. Give it a few examples only.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers_oracle import LanguageModel, open_oracle

TOLERANCE = 1e-3
MOST_TOKENS = 30


def check(rtrain: Path, model: str, examples: Path, top: Path) -> bool:
    def run(*arguments: str | Path, sets: list[str]) -> str:
        command = [rtrain, *arguments, *(word for value in sets for word in ("--set", value))]
        return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout

    def compare(stage: str, folder: Path, sets: list[str]) -> bool:
        oracle = open_oracle(folder)
        scores = json.loads(
            run("eval", config, "--format", "json", sets=[*sets, "metrics=null", f"vars.dev={examples}"])
        )
        (ours,), theirs = scores["losses"].values(), oracle.loss(examples).item()
        keys = [] if stage == "imported" else [*oracle.loading["missing_keys"], *oracle.loading["unexpected_keys"]]
        print(f"{model}, {stage}: loss {ours:.6f}, in transformers {theirs:.6f}; missing or unexpected keys: {keys}")
        return abs(ours - theirs) <= TOLERANCE * theirs and not keys

    run("import", model, "--output", top / "imported", sets=[])
    config = top / "imported/model.yaml"
    agrees = compare("imported", config.parent, [])

    oracle = open_oracle(config.parent)
    sets = [f"vars.dev={examples}", "silence_warnings=[cut_hypotheses]"]
    if oracle.model.can_generate():
        sets += [
            f"network.{'continuation' if isinstance(oracle, LanguageModel) else 'search'}.max_seq_len={MOST_TOKENS}"
        ]
    found = [
        json.loads(line)["text"][0]["text"]
        for line in run("forward", config, "--format", "jsonl", sets=sets).splitlines()
    ]
    expected = [oracle.greedy(examples, line, MOST_TOKENS) for line in examples.read_text("utf-8").splitlines()]
    different = [pair for pair in zip(found, expected, strict=True) if pair[0] != pair[1]]
    print(f"{model}: {len(found) - len(different)} of {len(found)} greedy outputs are the same", *different, sep="\n  ")

    for stage, more in [("trained", []), ("LoRA", ["lora={rank: 4}", "learning_rate=1e-3"])]:
        sets = [f"model={top / stage}/epoch", *more]
        run("train", config, sets=[*sets, f"vars.train={examples}", "num_epochs=1", "dynamic_learning_rate=null"])
        run("export", config, "--output", top / f"{stage}-exported", sets=sets)
        agrees &= compare(stage, top / f"{stage}-exported", sets)
    return agrees and not different


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rtrain", type=Path)
    parser.add_argument("models", nargs="+", metavar="MODEL EXAMPLES", help="a name or folder, and a file for vars.dev")
    args = parser.parse_args()
    failed = []
    for model, examples in zip(args.models[::2], args.models[1::2], strict=True):
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            if not check(args.rtrain.resolve(), model, Path(examples).resolve(), Path(folder)):
                failed.append(model)
    print("differences in " + ", ".join(failed) if failed else "all agree")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
