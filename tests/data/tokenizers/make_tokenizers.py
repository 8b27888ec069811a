"""Writes tiny tokenizers of every kind, and what Hugging Face's `tokenizers` makes of seeded awkward texts with them.

usage: python make_tokenizers.py    (with the packages tokenizers, sentencepiece and protobuf)
"""

import gzip
import io
import json
import random
import tempfile
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

WORDS = (
    "the a cat cats sat mat don't I'm they'RE we've it's Stra\xdfe \xfcber caf\xe9 na\xefve 2024 3.14 1,000 e.g. x_y"
)
AWKWARD = [
    *" \t\n\r\x00\x01\x0b\x1c\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u200d\u2028\u2581\u3000\ufeff\ufffd\ue000",
    *".,!?-'\"$+<>^|~_#\xb2\xbd\xbf\u2014\u2026\u20ac\u0663\u2167\u2460\u24b6",
    *"\u0130\u0131\u017f\u01c5\u1e9e\u212b\ufb01\uff21\u03a3\u4e2d\u6587\uf900\u304c\ud55c\U00020000\U0001d400",
    *["  ", "   ", "\r\n", "\n\n", "e\u0301", "a\u0323\u0307", "\u0301", "\uff21\u0301", "\u1112\u1161\u11ab", "##"],
    *["\u039f\u0394\u039f\u03a3", "\u0915\u093f", "\u0e01\u0e33", "\U0001f600", "\U0001f468\u200d\U0001f469", "z" * 25],
    *["<s>", "</s>", "<unk>", "<mask>", "<mask>x", "[tag]", "Mat", "<0x41>"],
]
ADDED = [
    AddedToken("<mask>", lstrip=True, special=True, normalized=False),
    AddedToken("<mask>x", normalized=False),
    AddedToken("[tag]", rstrip=True, normalized=False),
    AddedToken("mat", single_word=True, normalized=True),
]
SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
CONTRACTIONS_AND_SHORT_NUMBERS = r"(?i:'s|'t|'re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)|\s+"


def awkward_texts(seed, count, share=0.5):
    rng = random.Random(seed)

    def part():
        return rng.choice(AWKWARD) if rng.random() < share else rng.choice(WORDS.split()) + rng.choice(["", " ", " "])

    return ["".join(part() for _ in range(rng.randrange(12))) for _ in range(count)]


def character_map():
    with tempfile.TemporaryDirectory() as folder:
        rules, model = Path(folder, "rules.tsv"), io.BytesIO()
        rules.write_text("FF21\t41\nFB01\t66 69\n65 301\tE9\nFF21 301\tC1\n1\t\nA0\t20\n2026\t2E 2E 2E\n")
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([WORDS]),
            model_writer=model,
            model_type="char",
            normalization_rule_tsv=rules,
            minloglevel=2,
        )
    return sentencepiece_model_pb2.ModelProto.FromString(model.getvalue()).normalizer_spec.precompiled_charsmap


def bpe(alphabet=(), special=SPECIAL, marks=None, **options):
    marks = marks or {}
    trainer = trainers.BpeTrainer(
        vocab_size=len(alphabet) + len(special) + 140, initial_alphabet=list(alphabet), special_tokens=special, **marks
    )
    return models.BPE(**marks, **options), trainer


def unigram(special=SPECIAL):
    return models.Unigram(), trainers.UnigramTrainer(
        vocab_size=len(special) + 130, special_tokens=special, unk_token="<unk>"
    )


def word_piece():
    model = models.WordPiece(unk_token="<unk>", max_input_chars_per_word=20)
    return model, trainers.WordPieceTrainer(vocab_size=220, special_tokens=SPECIAL)


def word_level():
    return models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer(vocab_size=80, special_tokens=SPECIAL)


def template(single):
    return processors.TemplateProcessing(single=single, special_tokens=[("<s>", 1), ("</s>", 2)])


def build(kind, normalizers=(), pre_tokenizers=(), post_processor=None, decoder=None, **model_options):
    model, trainer = kind
    tokenizer = Tokenizer(model)
    if normalizers:
        tokenizer.normalizer = norm.Sequence(list(normalizers))
    if pre_tokenizers:
        tokenizer.pre_tokenizer = pre.Sequence(list(pre_tokenizers))
    tokenizer.train_from_iterator(awkward_texts(0, 100, share=0.06), trainer)
    tokenizer.add_tokens(ADDED)
    if post_processor:
        tokenizer.post_processor = post_processor
    if decoder:
        tokenizer.decoder = decoder
    content = json.loads(tokenizer.to_str())
    content["model"].update(model_options)
    content["added_tokens"] = [token for token in content["added_tokens"] if token["content"] not in BYTES]
    return content


def as_in_old_files(content):
    del content["model"]["type"]
    if "merges" in content["model"]:
        content["model"]["merges"] = [" ".join(pair) for pair in content["model"]["merges"]]
    return content


def tokenizers():
    alphabet = sorted(pre.ByteLevel.alphabet())
    from_bytes = decoders.Sequence(
        [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    with_bytes = {"special": SPECIAL + BYTES, "unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
    yield (
        "gpt2",
        as_in_old_files(
            build(
                bpe(alphabet), [], [pre.ByteLevel(add_prefix_space=False)], processors.ByteLevel(), decoders.ByteLevel()
            )
        ),
    )
    yield (
        "bytes left out",
        build(
            bpe(),
            [],
            [pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=True)],
            processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
            decoders.ByteLevel(),
        ),
    )
    yield (
        "llama 3",
        build(
            bpe(alphabet, ignore_merges=True),
            [norm.NFC()],
            [pre.Split(Regex(CONTRACTIONS_AND_SHORT_NUMBERS), "isolated"), pre.ByteLevel(False, use_regex=False)],
            processors.Sequence([processors.ByteLevel(), template("<s> $A")]),
            decoders.ByteLevel(),
        ),
    )
    yield (
        "llama 2",
        build(
            bpe(**with_bytes), [norm.Prepend("\u2581"), norm.Replace(" ", "\u2581")], [], template("<s> $A"), from_bytes
        ),
    )
    yield (
        "first word marked",
        build(bpe(**with_bytes), [], [pre.Metaspace(prepend_scheme="first", split=False)], None, from_bytes),
    )
    yield (
        "t5",
        as_in_old_files(
            build(
                unigram(),
                [norm.Precompiled(character_map()), norm.Replace(Regex(" {2,}"), " ")],
                [pre.WhitespaceSplit(), pre.Metaspace()],
                template("$A </s>"),
                decoders.Metaspace(),
            )
        ),
    )
    yield (
        "unigram with bytes",
        build(
            unigram(SPECIAL + BYTES),
            [norm.Nmt(), norm.NFKC(), norm.Strip()],
            [pre.Metaspace(prepend_scheme="first")],
            None,
            from_bytes,
            byte_fallback=True,
        ),
    )
    yield (
        "bert",
        as_in_old_files(
            build(
                word_piece(),
                [norm.BertNormalizer()],
                [pre.BertPreTokenizer()],
                processors.BertProcessing(("</s>", 2), ("<s>", 1)),
                decoders.WordPiece(),
            )
        ),
    )
    yield (
        "word ends",
        build(
            bpe(marks={"end_of_word_suffix": "</w>"}, unk_token="<unk>", fuse_unk=True),
            [norm.NFD(), norm.Lowercase(), norm.StripAccents()],
            [pre.Whitespace()],
            None,
            decoders.BPEDecoder(),
        ),
    )
    yield (
        "continuations",
        build(
            bpe(marks={"continuing_subword_prefix": "##"}, unk_token="<unk>"),
            [norm.NFKD()],
            [pre.CharDelimiterSplit(" "), pre.Digits()],
        ),
    )
    yield "spelt bytes", build(bpe(alphabet), [norm.ByteLevel()], [], None, decoders.ByteLevel())
    for behavior in ["removed", "merged_with_previous", "merged_with_next", "contiguous"]:
        yield behavior, build(word_level(), [], [pre.Split(" ", behavior), pre.Punctuation(behavior)])
        yield f"{behavior}, inverted", build(word_level(), [], [pre.Split(Regex(r"\p{L}"), behavior, invert=True)])


def results(name, content, texts):
    tokenizer = Tokenizer.from_str(json.dumps(content))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    ids = [tokenizer.encode(text).ids for text in texts]
    return {"name": name, "tokenizer": content, "ids": ids, "decoded": tokenizer.decode_batch(ids)}


if __name__ == "__main__":
    texts = awkward_texts(1, 150)
    cases = {"texts": texts, "cases": [results(name, content, texts) for name, content in tokenizers()]}
    Path(__file__).with_name("results.json.gz").write_bytes(gzip.compress(json.dumps(cases).encode(), mtime=0))
