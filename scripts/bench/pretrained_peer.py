"""The peers of pretrained.py. Each prints its seconds and its score, without the time to load and to read data."""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import soundfile
import soxr
import torch
import transformers


def read_recordings(manifest: Path) -> list[tuple[Any, str]]:
    result = []
    for entry in map(json.loads, manifest.read_text().splitlines()):
        samples, rate = soundfile.read(manifest.parent / entry["audio"], dtype="float32")
        result.append((soxr.resample(samples, rate, 16000), entry["text"]))
    return result


def padded(rows: list[list[int]], filler: int) -> Any:
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=filler)


def train(model: Any, batches: list[dict[str, Any]]) -> tuple[float, float]:
    trained = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-5, fused=True)
    seconds, losses = [], []
    for batch in batches:
        start = time.perf_counter()
        loss = model(**batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
    return statistics.mean(seconds[1:]), losses[0]


def lora(folder: Path, text: Path, batch: str, kind: str) -> tuple[float, float]:
    import peft

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, kind))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    start, end, size = model.config.bos_token_id, model.config.eos_token_id, int(batch)
    rows = [[start, *tokenizer(line).input_ids, end] for line in text.read_text().splitlines()]
    groups = [rows[first : first + size] for first in range(0, len(rows), size)]
    # With the padding at the end, a causal model needs no mask.
    batches = [{"input_ids": padded(group, end), "labels": padded(group, -100)} for group in groups]
    return train(peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")), batches)


def whisper(folder: Path, manifest: Path, batch: str) -> tuple[float, float]:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    processor = transformers.WhisperProcessor.from_pretrained(folder, language="en", task="transcribe")
    processor.tokenizer.set_prefix_tokens("en", "transcribe")
    recordings, batches, size = read_recordings(manifest), [], int(batch)
    for first in range(0, len(recordings), size):
        samples, texts = zip(*recordings[first : first + size], strict=True)
        features = processor.feature_extractor(list(samples), sampling_rate=16000, return_tensors="pt").input_features
        labels = padded([processor.tokenizer(text).input_ids[1:] for text in texts], -100)
        batches.append({"input_features": features, "labels": labels})
    return train(model, batches)


def transcribe(folder: Path, manifest: Path, kind: str) -> tuple[float, float]:
    import ctranslate2
    import faster_whisper
    import jiwer

    with tempfile.TemporaryDirectory() as converted:
        converter = ctranslate2.converters.TransformersConverter(str(folder), copy_files=["tokenizer.json"])
        converter.convert(converted, force=True)
        model = faster_whisper.WhisperModel(
            converted, "cpu", compute_type=kind, cpu_threads=len(os.sched_getaffinity(0))
        )
    samples, references = zip(*read_recordings(manifest), strict=True)
    options = {"language": "en", "beam_size": 1, "temperature": 0, "without_timestamps": True}
    start = time.perf_counter()
    texts = ["".join(segment.text for segment in model.transcribe(one, **options)[0]) for one in samples]
    seconds = time.perf_counter() - start
    simplify = jiwer.Compose(
        [jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.RemoveMultipleSpaces(), jiwer.Strip()]
    )
    return seconds, jiwer.wer(simplify(list(references)), simplify(texts))


if __name__ == "__main__":
    name, model_folder, examples, *rest = sys.argv[1:]
    workloads: dict[str, Any] = {"lora": lora, "whisper": whisper, "transcribe": transcribe}
    print(json.dumps(workloads[name](Path(model_folder), Path(examples), *rest)))
