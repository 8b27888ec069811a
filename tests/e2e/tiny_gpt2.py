"""A GPT-2 of one tiny layer, as the files that `save_pretrained` writes."""

import json
import math
import random
import struct

WIDTH, LETTERS = 4, "abcdefg"
CONFIG = {
    "model_type": "gpt2",
    "n_embd": WIDTH,
    "n_layer": 1,
    "n_head": 2,
    "n_positions": 64,
    "vocab_size": len(LETTERS) + 1,
    "bos_token_id": len(LETTERS),
    "eos_token_id": len(LETTERS),
}
TOKENIZER = {
    "added_tokens": [{"id": len(LETTERS), "content": "<end>", "special": True}],
    "model": {"type": "BPE", "vocab": {letter: index for index, letter in enumerate(LETTERS)}, "merges": []},
    "decoder": {"type": "Fuse"},
}


def shapes():
    result = {"wte.weight": [CONFIG["vocab_size"], WIDTH], "wpe.weight": [CONFIG["n_positions"], WIDTH]}
    for norm in ["h.0.ln_1", "h.0.ln_2", "ln_f"]:
        result |= {f"{norm}.weight": [WIDTH], f"{norm}.bias": [WIDTH]}
    for name, rows, columns in [("attn.c_attn", 1, 3), ("attn.c_proj", 1, 1), ("mlp.c_fc", 1, 4), ("mlp.c_proj", 4, 1)]:
        result |= {f"h.0.{name}.weight": [rows * WIDTH, columns * WIDTH], f"h.0.{name}.bias": [columns * WIDTH]}
    return result


def safetensors(tensor_shapes):
    """The values of a tensor depend on its name alone."""
    header, data = {}, b""
    for name, shape in tensor_shapes.items():
        rng, count = random.Random(name), math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * count]}
        data += struct.pack(f"<{count}f", *(rng.uniform(-1, 1) for _ in range(count)))
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def files(sharded=False, **config):
    result = {"config.json": json.dumps(CONFIG | config).encode(), "tokenizer.json": json.dumps(TOKENIZER).encode()}
    if not sharded:
        return result | {"model.safetensors": safetensors(shapes())}
    shard_of = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(shapes())}
    for shard in set(shard_of.values()):
        result[shard] = safetensors({name: shape for name, shape in shapes().items() if shard_of[name] == shard})
    return result | {"model.safetensors.index.json": json.dumps({"weight_map": shard_of}).encode()}
