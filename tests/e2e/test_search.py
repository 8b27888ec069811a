"""Priors, searches with a language model, n-best files and tuning, through the commands."""

import json
import math
import shlex

import pytest

pytestmark = pytest.mark.device

SEARCH = """
dev: {class: LmDataset, corpus_file: dev.txt, orth_vocab: {vocab_file: vocab.txt, bos_label: 0, eos_label: 0}}
network:
  embed:  {class: embedding, from: data, out_dim: 8}
  logits: {class: linear, from: embed, out_dim: dim(data) + 1}
  best:   {class: ctc_search, from: logits, vocab_of: data, beam_size: 4, scorers: {size: {class: length, weight: -9}}}
losses:
  ce: {class: cross_entropy, from: logits, target: data}
metrics:
  wer:    {class: wer, from: best, target: data}
  oracle: {class: wer, from: best, target: data, oracle: true}
outputs: {hyps: best}
train: {class: LmDataset, corpus_file: train.txt, orth_vocab: {vocab_file: vocab.txt}}
optimizer: {class: adam}
learning_rate: 0.05
batch_size: 30
num_epochs: 2
model: copier/epoch
"""

RERANK = """
dev:
  class: MetaDataset
  datasets:
    nbest: {class: TextDictDataset, filename: nbest.gz, vocab: {vocab_file: vocab.txt}}
    text:  {class: LmDataset, corpus_file: dev.txt, orth_vocab: {vocab_file: vocab.txt}}
  data_map: {data: [text, data], flat: [nbest, data_flat], lens: [nbest, data_seq_lens], scores: [nbest, scores]}
network:
  hyps: {class: hypotheses, from: flat, lengths: lens}
  best: {class: rerank, from: hyps, vocab_of: data, weights: {scores: 1}, scorers: {size: {class: length, weight: -9}}}
metrics:
  wer: {class: wer, from: best, target: data}
batch_size: 100
"""


@pytest.fixture
def copier(project):
    """A CTC model that writes out its input, under a weight that makes it say too little."""
    project.write("search.yaml", SEARCH)
    project.run("train", "search.yaml")
    return project


def metrics(project, config, *args):
    return json.loads(project.run("eval", config, "--format", "json", *args).stdout)["metrics"]


def check_tuning_helps(project, config):
    tuned = project.run("tune", config)
    after = metrics(project, config, *shlex.split(tuned.stdout))["wer"]
    assert after < metrics(project, config)["wer"]
    assert f"best: dev_wer {after:.6g} " in tuned.stderr


def test_the_prior_is_the_mean_softmax(copier):
    rows = copier.run("forward", "search.yaml", "--dataset", "train", sets=["outputs.hyps=logits"]).stdout.splitlines()
    frames = [[math.exp(value) for value in frame] for row in rows for frame in json.loads(row)["hyps"]]
    expected = [math.log(sum(frame[i] / sum(frame) for frame in frames) / len(frames)) for i in range(13)]
    copier.run("prior", "search.yaml", "--node", "logits", "--output", "prior.txt")
    assert [float(line) for line in (copier / "prior.txt").read_text().split()] == pytest.approx(expected, abs=1e-5)

    scorer = "network.best.scorers.prior={class: prior, file: prior.txt}"
    output = copier.run("forward", "search.yaml", "--format", "jsonl", sets=[scorer]).stdout
    for hypothesis in json.loads(output.splitlines()[0])["hyps"]:
        assert hypothesis["scores"]["prior"] == pytest.approx(sum(expected[i] for i in hypothesis["labels"]), abs=1e-4)


def test_a_missing_scorer_file_is_bad_input(copier):
    scorer = "network.best.scorers.lm={class: ngram, file: missing.arpa}"
    assert "missing.arpa" in copier.run("forward", "search.yaml", sets=[scorer], status=2).stderr
    assert not copier.crash_reports("copier")


def test_tuning_a_search_prints_weights_that_reach_its_figure(copier):
    check_tuning_helps(copier, "search.yaml")
    assert "logits, size" in copier.run("tune", "search.yaml", "--fix", "lm", status=2).stderr


def test_tuning_a_rerank_prints_weights_that_reach_its_figure(copier):
    no_reward = ["--set", "network.best.scorers.size.weight=0"]
    copier.run("forward", "search.yaml", "--format", "text_dict", "--output", "nbest.gz", *no_reward)
    copier.write("rerank.yaml", RERANK)
    check_tuning_helps(copier, "rerank.yaml")
    first = metrics(copier, "search.yaml", *no_reward)
    assert first["oracle"] <= first["wer"] == metrics(copier, "rerank.yaml", *no_reward)["wer"]


def test_a_language_model_of_a_search_has_its_own_checkpoint(copier):
    copier.train()
    copier.write(
        "fused.yaml",
        """
include: [search.yaml]
model: fused/epoch
network:
  lm.embed:  {class: embedding, from: data, out_dim: 8}
  lm.lstm:   {class: lstm, from: lm.embed, out_dim: 8}
  lm.norm:   {class: batch_norm, from: lm.lstm}
  lm.logits: {class: linear, from: lm.norm, out_dim: dim(data)}
  best: {scorers: {lm: {class: decoder, from: lm.logits, bos_label: 0, eos_label: 0}, size: {weight: 2}}}
preload_from_files:
  lm: {filename: run/epoch.002.pt, prefix: lm., init_for_train: always}
""",
    )
    copier.run("train", "fused.yaml")
    assert "lstm" not in copier.run("checkpoint", "inspect", "fused/epoch.002.pt").stdout

    line = copier.run("forward", "fused.yaml", "--format", "jsonl").stdout.splitlines()[0]
    best = json.loads(line)["hyps"][0]
    copier.write("dev.txt", best["text"])
    loss = json.loads(copier.run("eval", "config.yaml", "--format", "json").stdout)["losses"]["ce"]
    assert best["scores"]["lm"] == pytest.approx(-loss * (len(best["labels"]) + 1), rel=1e-4)


def test_sequence_score_takes_float32_features_in_mixed_precision(copier):
    sets = ["network.score={class: sequence_score, from: logits, target: data}", "outputs={hyps: score}"]
    sets += ["network.wide={class: log_softmax, from: embed}", "network.logits.from=wide"]
    float32, bfloat16 = (
        [
            json.loads(line)["hyps"]
            for line in copier.run("forward", "search.yaml", sets=sets + more).stdout.splitlines()
        ]
        for more in ([], ["torch_amp=bfloat16"])
    )
    assert bfloat16 == pytest.approx(float32, rel=0.05, abs=0.1)


def test_a_language_model_continues_each_line_of_the_input(copier):
    common = "from: logits, prompt: data, vocab_of: data, bos_label: 0, eos_label: null, max_seq_len: 3"
    searches = [f"class: beam_search, beam_size: 1, max_active_seqs: 2, {common}", f"class: sample, top_k: 1, {common}"]
    continued, whole = (
        copier.run(
            "forward",
            "search.yaml",
            "--input",
            "dev.txt",
            sets=[f"network.next={{{search}}}", "outputs.hyps=next"],
        ).stdout.splitlines()
        for search in searches
    )
    lines = (copier / "dev.txt").read_text().splitlines()
    assert [len(text.split()) for text in continued] == [3] * len(lines)
    assert [f"{line} {text}".split() for line, text in zip(lines, continued, strict=True)] == [t.split() for t in whole]
