#!/usr/bin/env python3
"""Check that `rtrain forward` runs a bfloat16 model in 1.2 times the size of its file plus 300 MB.

The default model is a decoder-only Transformer of a billion parameters, whose file takes 2.1 GB in TMPDIR.
"""

import argparse
import json
import math
import os
import random
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

MEGABYTE = 1_000_000
LINE = "w1 w2 w3 w4 w5 w6 w7 w8"
CONFIG = """\
dev: {{class: LmDataset, corpus_file: line.txt, orth_vocab: {{vocab_file: words.txt}}}}
network:
  decoder:
    class: transformer_decoder
    from: data
    num_layers: {layers}
    model_dim: {dim}
    num_heads: {heads}
    pos_enc: null
    norm: rms_norm
    ff: {{class: feed_forward_gated, ff_dim: {ff_dim}}}
    layer: {{self_att: {{class: rotary_pos_causal_self_attention, with_bias: false}}}}
outputs: {{logits: decoder}}
batch_size: 1000
"""


def parameter_shapes(layers: int, dim: int, ff_dim: int, words: int) -> dict[str, list[int]]:
    layer = {
        "self_att_layer_norm.scale": [dim],
        "self_att.qkv.weight": [dim, 3 * dim],
        "self_att.proj.weight": [dim, dim],
        "ff_layer_norm.scale": [dim],
        "ff.linear_ff.weight": [dim, 2 * ff_dim],
        "ff.linear_out.weight": [ff_dim, dim],
    }
    return {
        "decoder.input_embedding.weight": [words, dim],
        **{f"decoder.layers.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()},
        "decoder.final_layer_norm.scale": [dim],
    }


def write_weights(file: Path, shapes: dict[str, list[int]]) -> None:
    """Repeats one block of random numbers, which is much quicker than drawing them all."""
    header = {}
    size = 0
    for name, shape in shapes.items():
        end = size + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    rng = random.Random(1)
    # A bfloat16 is the upper half of a float32. The count is prime, so that the rows of a matrix differ.
    block = b"".join(struct.pack("<f", rng.gauss(0, 0.02))[2:] for _ in range(100_003))
    with file.open("wb") as output:
        output.write(struct.pack("<Q", len(text)) + text)
        for start in range(0, size, len(block)):
            output.write(block[: size - start])


def write_model(folder: Path, layers: int, dim: int, words: int) -> int:
    """Writes config.yaml, model.safetensors and what they need, and gives the number of parameters."""
    ff_dim = dim * 11 // 4
    shapes = parameter_shapes(layers, dim, ff_dim, words)
    write_weights(folder / "model.safetensors", shapes)
    (folder / "config.yaml").write_text(CONFIG.format(layers=layers, dim=dim, heads=dim // 64, ff_dim=ff_dim))
    (folder / "words.txt").write_text("".join(f"w{i}\n" for i in range(words)))
    (folder / "line.txt").write_text(LINE + "\n")
    return sum(map(math.prod, shapes.values()))


def peak_bytes_of_forward(rtrain: Path, folder: Path) -> int:
    command = [str(rtrain), "forward", "config.yaml", "--checkpoint", "model.safetensors", "--input", "line.txt"]
    # On a GPU the weights would not count.
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.Popen([*command, "--output", "logits.jsonl"], cwd=folder, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"rtrain failed with status {process.returncode}")
    frames = json.loads((folder / "logits.jsonl").read_text())["logits"]
    if len(frames) != len(LINE.split()) or not all(any(frame) and all(map(math.isfinite, frame)) for frame in frames):
        sys.exit("rtrain did not give finite logits for each word")
    return usage.ru_maxrss * 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rtrain", type=Path, help="the executable")
    parser.add_argument("--layers", type=int, default=19)
    parser.add_argument("--dim", type=int, default=2048, help="a multiple of 64")
    parser.add_argument("--words", type=int, default=32_000, help="the size of the vocabulary")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        parameters = write_model(folder, args.layers, args.dim, args.words)
        file_bytes = (folder / "model.safetensors").stat().st_size
        peak = peak_bytes_of_forward(args.rtrain.resolve(), folder)
    bound = 1.2 * file_bytes + 300 * MEGABYTE
    print(f"parameters: {parameters:,}")
    print(f"file: {file_bytes / MEGABYTE:.0f} MB")
    print(f"peak resident memory: {peak / MEGABYTE:.0f} MB")
    print(f"bound: {bound / MEGABYTE:.0f} MB, {'kept' if peak <= bound else 'EXCEEDED'}")
    return 0 if peak <= bound else 1


if __name__ == "__main__":
    sys.exit(main())
