"""`vocab`, `check --data` and `eval --errors`."""

import ast
import json

import numpy as np
import pytest
import soundfile

TEXTS = "the cat sat\nthe dog's ñ\nthe cat\n"


@pytest.mark.parametrize(
    ("arguments", "vocabulary", "size"),
    [
        (["words"], "vocab_file: made", 8),
        (["characters"], "class: CharacterTargets, vocab_file: made", 15),
        (["bpe", "--size", 20], "class: SentencePieces, model_file: made", 20),
        (["unigram", "--size", 16], "class: SentencePieces, model_file: made", 16),
    ],
)
def test_a_vocabulary_is_made_for_the_config_that_names_it(project, arguments, vocabulary, size):
    project.write("train.txt", TEXTS)
    project.write("config.yaml", f"train: {{class: LmDataset, corpus_file: train.txt, orth_vocab: {{{vocabulary}}}}}")
    assert (
        f"wrote {size} labels" in project.run("vocab", "config.yaml", "--output", "made", "--type", *arguments).stderr
    )
    shown = project.run("dump-dataset", "config.yaml", "--format", "text_dict").stdout
    assert list(ast.literal_eval(shown).values()) == TEXTS.splitlines()


def test_a_limited_vocabulary_keeps_the_commonest_words_and_says_what_it_lost(project):
    project.write("train.txt", TEXTS)
    for limit in ["--size", 5], ["--min-count", 2]:
        result = project.run("vocab", "config.yaml", "--type", "words", "--output", "made", *limit)
        assert "3 of the 8 words in the texts become <unk>" in result.stderr
        assert (project / "made").read_text() == "{\n'<unk>': 0,\n'<s>': 1,\n'</s>': 2,\n'the': 3,\n'cat': 4,\n}\n"
    assert "needs --size" in project.run("vocab", "config.yaml", "--type", "bpe", "-o", "made", status=2).stderr
    assert (
        "hold text are data"
        in project.run("vocab", "config.yaml", "--type", "words", "-o", "made", "--key", "x", status=2).stderr
    )
    assert (
        "cannot learn 4 pieces"
        in project.run("vocab", "config.yaml", "--type", "bpe", "-o", "made", "--size", 4, status=2).stderr
    )


def test_check_lists_every_sequence_with_a_problem(project):
    # After subsampling, a tenth of a second has four frames.
    texts = {
        "fine": "a b a b",
        "short": "a a a",
        "empty": "",
        "unknown": "x a y",
        "also short": "a b a b a",
        "broken": "a",
    }
    for name in texts:
        soundfile.write(project / f"{name}.wav", np.zeros(800), 8000)
    project.write("broken.wav", "no recording")
    entries = [{"id": name, "audio": f"{name}.wav", "text": text, "duration": 0.1} for name, text in texts.items()]
    project.write("all.jsonl", "".join(json.dumps(entry) + "\n" for entry in entries))
    project.write(
        "config.yaml",
        """
dev: {class: ManifestDataset, path: all.jsonl, targets: {labels: [a, b, UNK]}}
network:
  bands:  {class: log_mel, from: data, out_dim: 4, sampling_rate: 8000}
  logits: {class: conv, from: bands, out_dim: 4, filter_size: 2, strides: 2, padding: same}
losses: {ctc: {class: ctc, from: logits, target: classes}}
""",
    )
    lines = project.run("check", "config.yaml", "--data", status=2).stdout.split("\n\n")[-1].splitlines()
    assert [line.split("'")[1] for line in lines[:-1]] == ["short", "unknown", "also short", "broken"]
    assert "(4 frames, 5 needed)" in lines[0]
    assert lines[-1] == "dev: read 6 sequences: 1 broken, 2 too short, 1 mostly unknown"


def test_errors_are_analysed_as_the_metric_sees_the_texts(project):
    lists = {"one": "The <b> sat down", "two": "a dog"}
    project.write("hyps", repr({tag: [(0.0, text)] for tag, text in lists.items()}))
    project.write("refs", repr({"one": [(0.0, "the cat sat.")], "two": [(0.0, "A big dog!")]}))
    project.write(
        "config.yaml",
        """
dev:
  class: MetaDataset
  datasets:
    hyps: {class: TextDictDataset, filename: hyps, item_format: list_with_scores, vocab: Utf8ByteTargets}
    refs: {class: TextDictDataset, filename: refs, item_format: list_with_scores, vocab: Utf8ByteTargets}
  data_map: {data: [hyps, data_flat], lens: [hyps, data_seq_lens], scores: [hyps, scores], classes: [refs, data_flat]}
  seq_order_control_dataset: hyps
network:
  list: {class: hypotheses, from: data, lengths: lens}
  best: {class: rerank, from: list, weights: {scores: 1}, vocab_of: data}
metrics: {wer: {class: wer, from: best, target: classes, normalize: [lower, punctuation]}}
batch_size: 1000
""",
    )
    result = project.run("eval", "config.yaml", "--errors", "errors.txt")
    assert result.stdout == "dev_wer 0.5\n"
    text = (project / "errors.txt").read_text()
    assert (
        "WER 50.00% (95% interval 33.33% to 66.67%), 3 errors in 6 words: 1 substitutions, 1 deletions, 1 insertions"
        in text
    )
    assert "     1  cat -> <b>\n" in text
    assert "  REF: the cat sat ****\n  HYP: the <b> sat down\n           S       I\n" in text

    project.run("eval", "config.yaml", "--errors", "errors.html")
    assert "<del>cat</del> <ins>&#60;b&#62;</ins>" in (project / "errors.html").read_text()
