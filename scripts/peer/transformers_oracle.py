"""What `transformers` makes of a model's folder and a file of examples, in the terms of rtrain's imported configs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import soundfile
import soxr
import torch
import transformers

# The arguments of a model's `forward` for one sequence, and the number of labels that its loss is about.
Example = tuple[dict[str, Any], int]


def read_recording(manifest: Path, entry: dict[str, Any]) -> Any:
    samples, rate = soundfile.read(manifest.parent / entry["audio"], dtype="float32")
    return samples if rate == 16000 else soxr.resample(samples, rate, 16000)


class Oracle:
    auto_class: Any

    def __init__(self, folder: Path) -> None:
        self.model, self.loading = self.auto_class.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        self.config = self.model.config
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.folder = folder

    def example(self, file: Path, line: str) -> Example:
        raise NotImplementedError

    def greedy(self, file: Path, line: str, most_tokens: int) -> str:
        raise NotImplementedError

    def loss_sum(self, output: Any, count: int) -> Any:
        return output.loss * count

    def results(self, file: Path) -> Iterator[tuple[Any, Any, int]]:
        """The logits, the summed loss and its count for each line."""
        for line in file.read_text("utf-8").splitlines():
            arguments, count = self.example(file, line)
            output = self.model(**arguments)
            yield output.logits[0], self.loss_sum(output, count), count

    def loss(self, file: Path) -> Any:
        _, sums, counts = zip(*self.results(file), strict=True)
        return sum(sums) / sum(counts)


class LanguageModel(Oracle):
    auto_class = transformers.AutoModelForCausalLM

    def ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False).input_ids)

    def example(self, file: Path, line: str) -> Example:
        end = self.config.eos_token_id[0] if isinstance(self.config.eos_token_id, list) else self.config.eos_token_id
        start = end if self.config.bos_token_id is None else self.config.bos_token_id
        entry = json.loads(line) if file.suffix == ".jsonl" else {"prompt": "", "completion": line}
        if "messages" in entry:
            # One answer, at the end, after which the template adds a line break.
            write = self.tokenizer.apply_chat_template
            ids = self.ids(write(entry["messages"], tokenize=False))[:-1]
            given = len(self.ids(write(entry["messages"][:-1], tokenize=False, add_generation_prompt=True)))
        else:
            ids = [start, *self.ids(entry["prompt"] + entry["completion"]), end]
            given = 1 + len(self.ids(entry["prompt"]))
        labels = [-100] * given + ids[given:]
        return {"input_ids": torch.tensor([ids]), "labels": torch.tensor([labels])}, len(ids) - given

    def greedy(self, file: Path, line: str, most_tokens: int) -> str:
        prompt = torch.tensor([self.tokenizer(line).input_ids])
        whole = self.model.generate(
            prompt, attention_mask=torch.ones_like(prompt), do_sample=False, max_new_tokens=most_tokens
        )
        new = whole[0, prompt.shape[1] :]
        has_ended = new[-1] in torch.tensor(self.model.generation_config.eos_token_id).flatten()
        return str(self.tokenizer.decode(new[:-1] if has_ended else new, skip_special_tokens=True))


class TextToText(Oracle):
    auto_class = transformers.AutoModelForSeq2SeqLM

    def example(self, file: Path, line: str) -> Example:
        source, target = line.split("\t")
        encoded = self.tokenizer(source, text_target=target, return_tensors="pt")
        return {"input_ids": encoded.input_ids, "labels": encoded.labels}, encoded.labels.numel()

    def greedy(self, file: Path, line: str, most_tokens: int) -> str:
        source = self.example(file, line)[0]["input_ids"]
        ids = self.model.generate(
            source, do_sample=False, num_beams=1, max_new_tokens=most_tokens, forced_eos_token_id=None
        )
        return str(self.tokenizer.decode(ids[0], skip_special_tokens=True))


class Recogniser(Oracle):
    def features(self, file: Path, line: str) -> dict[str, Any]:
        front_end = transformers.AutoFeatureExtractor.from_pretrained(self.folder)
        samples = read_recording(file, json.loads(line))
        return dict(front_end(samples, sampling_rate=16000, return_tensors="pt", return_attention_mask=False))


class Whisper(Recogniser):
    auto_class = transformers.AutoModelForSpeechSeq2Seq

    def example(self, file: Path, line: str) -> Example:
        """In the language that the model detects."""
        features = self.features(file, line)
        prompt = self.tokenizer.convert_tokens_to_ids(["<|transcribe|>", "<|notimestamps|>"])
        language = int(self.model.detect_language(**features))
        text = self.tokenizer(json.loads(line)["text"], add_special_tokens=False).input_ids
        labels = torch.tensor([[language, *prompt, *text, self.config.eos_token_id]])
        return features | {"labels": labels}, labels.numel()

    def greedy(self, file: Path, line: str, most_tokens: int) -> str:
        ids = self.model.generate(**self.features(file, line), task="transcribe", max_new_tokens=most_tokens)
        return str(self.tokenizer.decode(ids[0], skip_special_tokens=True)).strip()

    def stamped(self, file: Path, line: str, latest_start: int) -> list[int]:
        """The greedy labels of one window of English, with its time stamps."""
        settings = self.model.generation_config
        settings.max_initial_timestamp_index = latest_start
        prompt = self.tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|en|>", "<|transcribe|>"])
        # Whisper's own `generate` would go on with a second window.
        ids = transformers.GenerationMixin.generate(
            self.model,
            **self.features(file, line),
            decoder_input_ids=torch.tensor([prompt]),
            logits_processor=[transformers.WhisperTimeStampLogitsProcessor(settings, len(prompt))],
            max_new_tokens=self.config.max_target_positions - len(prompt),
        )
        return list(ids[0, len(prompt) :].tolist())


class Ctc(Recogniser):
    auto_class = transformers.AutoModelForCTC

    def example(self, file: Path, line: str) -> Example:
        letters = "".join(letter for letter in json.loads(line)["text"].upper() if letter.isalpha() or letter in " '")
        labels = torch.tensor([self.tokenizer(" ".join(letters.split())).input_ids])
        return self.features(file, line) | {"labels": labels}, labels.numel()

    def loss_sum(self, output: Any, count: int) -> Any:
        return output.loss * (count if self.config.ctc_loss_reduction == "mean" else 1)

    def greedy(self, file: Path, line: str, most_tokens: int) -> str:
        return str(self.tokenizer.decode(self.model(**self.features(file, line)).logits[0].argmax(-1)))


def open_oracle(folder: Path) -> Oracle:
    kinds = {"t5": TextToText, "marian": TextToText, "whisper": Whisper, "wav2vec2": Ctc, "hubert": Ctc}
    kind: type[Oracle] = kinds.get(json.loads((folder / "config.json").read_text())["model_type"], LanguageModel)
    return kind(folder)
