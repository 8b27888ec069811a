"""Writes tests/fixtures/tiny_models.zip: tiny random models of every type and variant, with `transformers`' results.

It needs transformers, torch, sentencepiece, soundfile and soxr.
"""

import io
import json
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import soundfile
import tokenizers
import torch
import transformers
from safetensors.torch import save_file
from transformers_oracle import Whisper, open_oracle

ARCHIVE = Path(__file__).resolve().parents[2] / "tests/fixtures/tiny_models.zip"
SENTENCES = ["a cat sat on the mat", "the dog ate, then slept.", "it's not so hot"]
MOST_TOKENS = 8
CHAT_TEMPLATE = (
    "{% if messages[0]['role'] != 'system' %}{{ '<|im_start|>system\\nhelp<|im_end|>\\n' }}{% endif %}"
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\\n' + m['content'] + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
WHISPER_TOKENS = ["endoftext", "startoftranscript", "en", "de", "fr", "translate", "transcribe", "notimestamps"]

Json = dict[str, Any]


def byte_level(specials: list[str], size: int) -> Any:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=size, special_tokens=specials, show_progress=False)
    tokenizer.train_from_iterator([*SENTENCES, "system user assistant help\n"], trainer)
    return tokenizer


def pieces(folder: Path, name: str, texts: list[str]) -> list[tuple[str, float]]:
    model = io.BytesIO()
    options = {"vocab_size": 26, "hard_vocab_limit": False, "normalization_rule_name": "identity", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=model, **options)
    (folder / name).write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [(processor.id_to_piece(index), processor.get_score(index)) for index in range(3, len(processor))]


def language_model(folder: Path, kind: str, changes: Json) -> Any:
    tokenizer = byte_level(["<|endoftext|>", "<|im_start|>", "<|im_end|>"], 40)
    if kind == "llama":
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            "<|im_start|> $A", None, [("<|im_start|>", 1)]
        )
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=CHAT_TEMPLATE)
    wrapped.save_pretrained(folder)
    sizes: Json = {"hidden_size": 16, "intermediate_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"num_key_value_heads": 1, "max_position_embeddings": 64}
    if kind == "gpt2":
        sizes = {
            "n_embd": 8,
            "n_layer": 2,
            "n_head": 2,
            "n_positions": 64,
            "resid_pdrop": 0,
            "embd_pdrop": 0,
            "attn_pdrop": 0,
        }
    options = {"vocab_size": 40, "bos_token_id": 1, "eos_token_id": 0} | sizes | changes
    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **options))


def t5(folder: Path, kind: str, changes: Json) -> Any:
    vocab = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *pieces(folder, "spiece.model", SENTENCES)]
    (folder / "spiece.model").unlink()
    transformers.T5Tokenizer(vocab=vocab, extra_ids=0, clean_up_tokenization_spaces=True).save_pretrained(folder)
    sizes = {"d_model": 8, "d_kv": 3, "d_ff": 12, "num_layers": 2, "num_heads": 2, "dropout_rate": 0}
    sizes |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 10, "decoder_start_token_id": 0}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=len(vocab), **sizes | changes))
    if changes.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    return model


def marian(folder: Path, kind: str, changes: Json) -> Any:
    def numbered(file: str, found: list[tuple[str, float]]) -> int:
        labels = ["</s>", "<unk>", "<pad>", ">>deu<<", *sorted({piece for piece, _ in found})]
        (folder / file).write_text(json.dumps({label: index for index, label in enumerate(labels)}))
        return len(labels)

    source = pieces(folder, "source.spm", SENTENCES)
    target = pieces(folder, "target.spm", [*SENTENCES, "käse käse"])
    separate = changes.get("share_encoder_decoder_embeddings") is False
    sizes = {"vocab_size": numbered("vocab.json", source if separate else source + target)}
    names = {"source_spm": "source.spm", "target_spm": "target.spm", "vocab": "vocab.json"}
    if separate:
        sizes["decoder_vocab_size"] = numbered("target_vocab.json", target)
        names["target_vocab_file"] = "target_vocab.json"
    files = {key: str(folder / name) for key, name in names.items()}
    transformers.MarianTokenizer(**files, separate_vocabs=separate).save_pretrained(folder)
    sizes |= stacks() | {"max_position_embeddings": 40, "pad_token_id": 2, "decoder_start_token_id": 2, "dropout": 0}
    model = transformers.MarianMTModel(transformers.MarianConfig(**sizes | changes))
    model.generation_config.bad_words_ids = [[2]]
    model.final_logits_bias.normal_()
    return model


def stacks() -> Json:
    sizes = {"encoder_layers": 2, "decoder_layers": 1, "encoder_attention_heads": 2, "decoder_attention_heads": 4}
    return sizes | {"d_model": 8, "encoder_ffn_dim": 12, "decoder_ffn_dim": 10}


def whisper(folder: Path, kind: str, changes: Json) -> Any:
    tokenizer = byte_level([], 36)
    tokenizer.add_special_tokens([f"<|{name}|>" for name in WHISPER_TOKENS])
    ids = {name: tokenizer.token_to_id(f"<|{name}|>") for name in WHISPER_TOKENS}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    transformers.WhisperFeatureExtractor(feature_size=changes.get("num_mel_bins", 80), chunk_length=1).save_pretrained(
        folder
    )
    special = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], ids["endoftext"])
    special["decoder_start_token_id"] = ids["startoftranscript"]
    sizes = stacks() | {
        "vocab_size": tokenizer.get_vocab_size(),
        "max_source_positions": 50,
        "max_target_positions": 32,
    }
    model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes | special | changes))
    model.generation_config = transformers.GenerationConfig(
        **special,
        is_multilingual=True,
        lang_to_id={f"<|{name}|>": ids[name] for name in ["en", "de", "fr"]},
        task_to_id={name: ids[name] for name in ["translate", "transcribe"]},
        no_timestamps_token_id=ids["notimestamps"],
        suppress_tokens=[*range(0, 36, 3), *list(ids.values())[1:]],
        begin_suppress_tokens=[*range(1, 36, 3), ids["endoftext"]],
    )
    return model


def ctc(folder: Path, kind: str, changes: Json) -> Any:
    labels = ["<pad>", "<s>", "</s>", "<unk>", "|", *sorted(set("".join(SENTENCES).upper()) - set(" ,."))]
    (folder / "vocab.json").write_text(json.dumps({label: index for index, label in enumerate(labels)}))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=kind == "wav2vec2").save_pretrained(folder)
    sizes: Json = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
    sizes |= {"conv_dim": [6, 5, 4], "conv_stride": [10, 5, 4], "conv_kernel": [12, 6, 4], "vocab_size": len(labels)}
    sizes |= {"num_conv_pos_embeddings": 6, "num_conv_pos_embedding_groups": 2, "layerdrop": 0}
    sizes |= dict.fromkeys(["hidden_dropout", "activation_dropout", "attention_dropout", "final_dropout"], 0)
    return transformers.AutoModelForCTC.from_config(transformers.AutoConfig.for_model(kind, **sizes | changes))


def rope(kind: str, **options: float) -> Json:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 50.0, "factor": 4.0, **options}}


ORIGINAL = {"original_max_position_embeddings": 16}
WINDOW = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
STABLE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True, "num_conv_pos_embeddings": 5}
# The part of a name before the first dash is the model's type.
VARIANTS: dict[str, Json] = {
    "gpt2": {},
    "gpt2-scaled_by_layer": {"scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False, "n_inner": 10},
    "gpt2-unscaled": {"scale_attn_weights": False, "activation_function": "relu"},
    "llama": {"eos_token_id": [0, 2, 17], "pad_token_id": 2, "tie_word_embeddings": True},
    "llama-biases": {"attention_bias": True, "mlp_bias": True, "head_dim": 6, "num_key_value_heads": 2},
    "llama-linear": rope("linear"),
    "llama-llama3": rope("llama3", low_freq_factor=0.5, high_freq_factor=2.0, **ORIGINAL),
    "llama-dynamic": rope("dynamic"),
    "qwen2": {"bos_token_id": None},
    "qwen2-yarn": rope("yarn", beta_fast=2.0, beta_slow=0.2, **ORIGINAL),
    "qwen2-window": WINDOW,
    "qwen3": {"head_dim": 4, "tie_word_embeddings": True},
    "qwen3-window": WINDOW | {"head_dim": 8, "layer_types": ["sliding_attention", "full_attention"]},
    "t5": {"num_decoder_layers": 1},
    "t5-gated": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "marian": {"scale_embedding": True, "activation_function": "swish"},
    "marian-separate": {"share_encoder_decoder_embeddings": False},
    "marian-untied": {"tie_word_embeddings": False},
    "whisper": {},
    "whisper-untied": {"tie_word_embeddings": False, "num_mel_bins": 20, "scale_embedding": True},
    # With a time stamp for each frame of the encoder, and for its end.
    "whisper-stamps": {"vocab_size": 44 + 51},
    "wav2vec2": {},
    "wav2vec2-stable": STABLE | {"mask_time_prob": 0.0},
    "hubert": {"feat_proj_layer_norm": False},
    "hubert-stable": STABLE | {"conv_pos_batch_norm": True},
}
MAKERS: dict[str, Callable[[Path, str, Json], Any]] = {
    "t5": t5,
    "marian": marian,
    "whisper": whisper,
    "wav2vec2": ctc,
    "hubert": ctc,
}


def write_examples(folder: Path) -> None:
    def write_lines(name: str, lines: list[str]) -> None:
        (folder / name).write_text("".join(line + "\n" for line in lines), "utf-8")

    write_lines("lines.txt", SENTENCES)
    write_lines(
        "pairs.tsv", [f"{a}\t{b}" for a, b in zip([*SENTENCES[:2], ">>deu<< hot cat"], SENTENCES[::-1], strict=True)]
    )
    chat = [{"role": "user", "content": SENTENCES[2]}, {"role": "assistant", "content": SENTENCES[0]}]
    write_lines(
        "answers.jsonl", [json.dumps({"messages": chat}), json.dumps({"prompt": "the dog", "completion": " sat"})]
    )
    rng = np.random.default_rng(1)
    for index in range(2):
        time = np.arange(8000 + 1111 * index) / 16000
        samples = 0.3 * np.sin(2 * np.pi * (300 + 2500 * time) * time) + 0.05 * rng.standard_normal(time.size)
        soundfile.write(folder / f"{index}.wav", samples, 16000, "PCM_16")
    write_lines(
        "speech.jsonl", [json.dumps({"audio": f"{index}.wav", "text": SENTENCES[index + 1]}) for index in range(2)]
    )


def write_results(folder: Path, examples: Path) -> None:
    oracle = open_oracle(folder)
    logits = {
        f"logits.{index}": one.detach().contiguous() for index, (one, _, _) in enumerate(oracle.results(examples))
    }
    loss = oracle.loss(examples)
    loss.backward()
    named = oracle.model.named_parameters(remove_duplicate=False)
    gradients = {name: value.grad.clone() for name, value in named if value.grad is not None}
    save_file(logits | gradients, folder / "expected.safetensors")
    texts = [oracle.greedy(examples, line, MOST_TOKENS) for line in examples.read_text("utf-8").splitlines()]
    results = {"examples": examples.name, "loss": loss.item(), "texts": texts}
    if examples.name == "lines.txt":
        results["answers_loss"] = oracle.loss(examples.with_name("answers.jsonl")).item()
    if folder.name == "whisper-stamps" and isinstance(oracle, Whisper):
        results["stamped"] = [oracle.stamped(examples, line, 10) for line in examples.read_text("utf-8").splitlines()]
    (folder / "expected.json").write_text(json.dumps(results))


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary, zipfile.ZipFile(ARCHIVE, "w") as archive:
        top = Path(temporary)
        write_examples(top)
        for name, changes in VARIANTS.items():
            kind, folder = name.partition("-")[0], top / name
            folder.mkdir()
            torch.manual_seed(1)
            model = MAKERS.get(kind, language_model)(folder, kind, changes)
            # Start values are too small and too regular to show a mistake. Sixteenths pack well.
            for key, value in model.named_parameters():
                if "embed_positions" not in key or kind != "marian":
                    value.data = (torch.randn_like(value) * 6).round() / 16 + ("norm" in key and "bias" not in key)
            model.save_pretrained(folder)
            files = {"t5": "pairs.tsv", "marian": "pairs.tsv"} | dict.fromkeys(
                ["whisper", "wav2vec2", "hubert"], "speech.jsonl"
            )
            write_results(folder, top / files.get(kind, "lines.txt"))
        for file in sorted(file for file in top.rglob("*") if file.is_file()):
            archive.writestr(zipfile.ZipInfo(str(file.relative_to(top))), file.read_bytes(), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
