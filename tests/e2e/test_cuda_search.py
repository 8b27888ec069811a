"""Every search and scorer on a GPU, or on the stand-in, against the CPU."""

import json
import math

import pytest
from conftest import DEVICE, WORDS, Project, sentences

pytestmark = pytest.mark.device

# Three models that learn to copy their input: a decoder, CTC, and a language model that cannot see it.
MODELS = """
train: {class: LmDataset, corpus_file: train.txt,
        orth_vocab: &words {vocab_file: vocab.txt, bos_label: 0, eos_label: 0}}
dev: {class: LmDataset, corpus_file: dev.txt, orth_vocab: *words}
network:
  longer:   {class: pad, from: data, padding: [2, 2]}
  encoder:  {class: transformer_encoder, from: longer, model_dim: 16, num_layers: 1, num_heads: 2}
  logits:   {class: linear, from: encoder, out_dim: dim(data) + 1}
  previous: {class: pad, from: data, padding: [1, 0]}
  next:     {class: pad, from: data, padding: [0, 1]}
  decoder:  {class: transformer_decoder, from: previous, encoder: encoder, model_dim: 16, num_layers: 2, num_heads: 2}
  embed:    {class: embedding, from: previous, out_dim: 8}
  lstm:     {class: lstm, from: embed, out_dim: 8}
  lm:       {class: linear, from: lstm, out_dim: dim(data)}
losses:
  ce:  {class: cross_entropy, from: decoder, target: next}
  lm:  {class: cross_entropy, from: lm, target: next}
  ctc: {class: ctc, from: logits, target: data}
optimizer: {class: adam}
learning_rate: 0.01
batch_size: 1000
max_seqs: 4
num_epochs: 3
model: run/epoch
"""

SCORERS = """{ctc: {class: ctc, from: logits, weight: 0.3}, fused: {class: decoder, from: lm, weight: 0.2},
              ngram: {class: ngram, file: lm.arpa, weight: 0.2}, prior: {class: prior, file: prior.txt, weight: -0.1},
              length: {class: length, weight: 0.5}}"""
BEAM = "class: beam_search, from: decoder, beam_size: 3, max_seq_len: 8"

SEARCHES = {
    "beam": BEAM,
    "beam-in-turns": f"{BEAM}, max_active_seqs: 2",
    "beam-with-prompt": f"{BEAM}, prompt: [3, 4]",
    "beam-with-scorers": f"{BEAM}, scorers: {SCORERS}",
    "greedy-ctc": "class: ctc_search, from: logits",
    "prefix": "class: ctc_search, from: logits, beam_size: 3, synchronous: label",
    "prefix-with-scorers": f"class: ctc_search, from: logits, beam_size: 3, synchronous: label, scorers: {SCORERS}",
    "frames-with-scorers": f"class: ctc_search, from: logits, beam_size: 3, scorers: {SCORERS}",
    "words": "class: ctc_search, from: logits, beam_size: 3, words: {lm: lm.arpa}",
    "sample": "class: sample, from: decoder, num_samples: 3, max_seq_len: 8, top_k: 5, top_p: 0.9",
    "sample-with-scorers": f"class: sample, from: lm, prompt: [3], max_seq_len: 4, scorers: {SCORERS}",
    "rerank": f"class: rerank, from: first, weights: {{first.score: 1}}, scorers: {SCORERS}",
    "rescore": "class: rerank, from: hyps, weights: {aligned: 1}",
}

# What the last two read.
RESCORING = [
    f"network.first={{{BEAM}, vocab_of: data}}",
    "network.hyps={class: hypotheses, from: first}",
    "network.aligned={class: ctc_score, from: logits, target: hyps}",
]


def arpa_text():
    words = WORDS[1:]
    unigrams = [
        "-99 <s> -0.3",
        "-1 </s>",
        *(f"{-0.8 - 0.05 * i} {word} -0.{i % 4 + 1}" for i, word in enumerate(words)),
    ]
    bigrams = [f"-0.{i % 7 + 2} {word} {words[3 * i % len(words)]}" for i, word in enumerate(["<s>", *words])]
    header = ["\\data\\", f"ngram 1={len(unigrams)}", f"ngram 2={len(bigrams)}"]
    return "\n".join([*header, "", "\\1-grams:", *unigrams, "", "\\2-grams:", *bigrams, "", "\\end\\", ""])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("models"))
    project.write("vocab.txt", "\n".join(WORDS) + "\n")
    project.write("train.txt", sentences(60, seed=1, longest=5))
    project.write("dev.txt", sentences(7, seed=2, longest=5))
    project.write("lm.arpa", arpa_text())
    project.write("prior.txt", " ".join(str(math.log((label + 1) / 91)) for label in range(13)))
    project.write("config.yaml", MODELS)
    project.train("device=cpu")
    return project


def hypotheses(models, search, *sets):
    sets = [*RESCORING, f"network.best={{{search}, vocab_of: data}}", "outputs={best: best}", *sets]
    result = models.run("forward", "config.yaml", "--format", "jsonl", sets=sets)
    assert "plain twin" not in result.stderr
    return [hypothesis for line in result.stdout.splitlines() for hypothesis in json.loads(line)["best"]]


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_finds_what_the_cpu_does(models, name):
    found, expected = (hypotheses(models, SEARCHES[name], f"device={device}") for device in (DEVICE, "cpu"))
    assert len(expected) >= 7
    assert [hypothesis["labels"] for hypothesis in found] == [hypothesis["labels"] for hypothesis in expected]
    for hypothesis, on_cpu in zip(found, expected, strict=True):
        assert hypothesis["score"] == pytest.approx(on_cpu["score"], abs=1e-3)
        assert hypothesis.get("scores", {}) == pytest.approx(on_cpu.get("scores", {}), abs=1e-3)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_beam_in_16_bits_scores_its_best_as_the_cpu_does(models, dtype):
    search = SEARCHES["beam-with-scorers"]
    found = hypotheses(models, search, f"device={DEVICE}", f"torch_amp={dtype}")
    expected = hypotheses(models, search, "device=cpu")
    assert [best["score"] for best in found[::3]] == pytest.approx([best["score"] for best in expected[::3]], abs=0.1)
