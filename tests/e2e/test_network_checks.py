"""The parts of a network must agree, and an option without effect gets a warning."""

import json

import pytest

KEYS = """
extern_data:
  data: {dim: 8}
  classes: {vocab: {labels: [</s>, a, b, c]}}
  swapped: {vocab: {labels: [</s>, a, c, b]}}
  capital: {vocab: {labels: [</s>, A, B, C]}}
  other_end: {vocab: {labels: [<eos>, a, b, c]}}
network:
  logits: {class: linear, from: data, out_dim: 5}
  previous: {class: pad, from: classes, padding: [1, 0]}
"""
CTC_LOSS = "losses.ctc={class: ctc, from: logits, target: classes}"
CONFORMER = "network.model={class: conformer_encoder, from: data, out_dim: 8, num_layers: 2}"
DECODER = "network.model={class: transformer_decoder, from: previous, model_dim: 8, num_layers: 1}"
SEARCH = "network.best={class: beam_search, from: model, prompt: classes, bos_label: 0, eos_label: 0}"


def check(project, *sets, status=0):
    project.write("config.yaml", KEYS)
    return project.run("check", "config.yaml", sets=sets, status=status).stderr


@pytest.mark.parametrize(
    "reader",
    [
        "{class: ctc_search, from: corrected}",
        "{class: ctc_score, from: scaled, target: classes}",
        "{class: rerank, from: first, scorers: {ctc: {class: ctc, from: logits}}}",
    ],
)
def test_whatever_reads_ctc_logits_has_the_blank_of_the_loss(project, reader):
    sets = [
        CTC_LOSS,
        "network.corrected={class: subtract_prior, from: logits, file: prior.txt}",
        "network.scaled={class: combine, from: [logits, 0.5], kind: mul}",
        "network.own={class: linear, from: data, out_dim: 5}",
        "network.first={class: ctc_search, from: own}",
        f"network.best={reader}",
    ]
    assert check(project, *sets) == ""
    stderr = check(project, *sets, "losses.ctc.blank_index=0", status=2)
    assert "the blank of 'logits' is label 4 here, but 0 at" in stderr


def test_a_blank_that_is_stated_otherwise_gets_a_warning(project):
    search = "network.best={class: ctc_search, from: logits, blank_index: 0}"
    assert "[blanks_differ]" in check(project, search, CTC_LOSS)
    assert "[blanks_differ]" in check(project, search, "network.other={class: ctc_search, from: logits}")


def test_a_default_blank_that_is_a_word_gets_a_warning(project):
    sets = ["network.logits.out_dim=4", "network.best={class: ctc_search, from: logits, vocab_of: classes}"]
    assert "that is 'c' in the vocabulary" in check(project, *sets)
    assert check(project, *sets, "network.best.blank_index=0") == ""


@pytest.mark.parametrize(
    "sets",
    [
        [DECODER, SEARCH, "network.best.vocab_of=KEY"],
        [DECODER, SEARCH, "network.best.prompt=KEY"],
        [CTC_LOSS, "network.best={class: ctc_search, from: logits, vocab_of: KEY}"],
        [
            CTC_LOSS,
            "network.embedded={class: embedding, from: KEY, out_dim: 4}",
            "network.best={class: ctc_search, from: logits}",
            "network.best.scorers.lm={class: decoder, from: embedded, bos_label: 0, eos_label: 0}",
        ],
    ],
)
def test_the_parts_of_a_search_number_their_labels_alike(project, sets):
    def with_key(key):
        return [text.replace("KEY", key) for text in sets]

    assert "must number their labels alike" in check(project, *with_key("swapped"), status=2)
    assert "[labels_differ]" in check(project, *with_key("capital"))
    assert check(project, *with_key("other_end")) == ""


@pytest.mark.parametrize(
    "sets",
    [
        [CTC_LOSS, "network.score={class: ctc_score, from: logits, target: KEY}"],
        [DECODER, "losses.ce={class: cross_entropy, from: model, target: KEY}"],
    ],
)
def test_logits_are_paired_with_labels_of_their_vocabulary(project, sets):
    assert "[labels_differ]" in check(project, *(text.replace("KEY", "swapped") for text in sets))
    assert check(project, *(text.replace("KEY", "classes") for text in sets)) == ""


def test_tied_embeddings_are_compared_by_their_labels(project):
    encoder = "network.encoder={class: transformer_encoder, from: swapped, model_dim: 8, num_layers: 1}"
    sets = [DECODER, encoder, "network.model.embedding_of=encoder"]
    assert "'b' is label 2 in 'classes', but 3 in 'swapped'" in check(project, *sets)
    assert check(project, *sets, "network.encoder.from=classes") == ""


@pytest.mark.parametrize(
    ("sets", "shadow", "key"),
    [
        (
            [CONFORMER, "network.model.conv_norm=rms_norm"],
            "network.model.encoder_layer.conv_norm=layer_norm",
            "model.conv_norm",
        ),
        ([CONFORMER, "network.model.ff_dim=4"], "network.model.encoder_layer.ff.ff_dim=6", "model.ff_dim"),
        (
            [DECODER, "network.model={encoder: data, num_heads: 2, layer: {self_att: {num_heads: 4}}}"],
            "network.model.layer.cross_att.num_heads=4",
            "model.num_heads",
        ),
        ([DECODER, "network.model={dropout: 0.2, layer: {dropout: 0}}"], "network.model.input_dropout=0", "dropout"),
        ([DECODER, SEARCH.replace("beam_search", "sample, temperature: 2")], "network.best.top_k=1", "temperature"),
        ([CTC_LOSS], "filter_scored_seqs=true", "filter_scored_seqs"),
        ([CTC_LOSS, "losses.ctc.scale=2"], "losses.ctc.as_error=true", "scale"),
        ([CTC_LOSS], "network.previous.trainable=false", "trainable"),
        ([CTC_LOSS], "network.masked={class: specaugment, from: data}", "masked"),
        (["blocks.b.network.x={class: relu, from: input}"], "blocks.b.arguments.drop=0.1", "drop"),
    ],
)
def test_an_option_without_effect_gets_one_warning(project, sets, shadow, key):
    assert check(project, *sets) == ""
    (line,) = check(project, *sets, shadow).splitlines()
    assert f"{key}: has no effect" in line


@pytest.mark.parametrize(
    ("words", "score"),
    [(("<s>", "</s>", "<UNK>"), -4.8354), (("<S>", "</S>", "[UNK]"), -4.8354), (("<s>", "</s>", "z"), -230.489)],
)
def test_an_arpa_file_may_spell_its_special_words_otherwise(project, words, score):
    start, end, unknown = words
    unigrams = f"-99 {start} -0.3\n-0.8 {end}\n-0.5 a -0.2\n-1.0 {unknown}"
    arpa = f"\\data\\\nngram 1=4\nngram 2=1\n\\1-grams:\n{unigrams}\n\\2-grams:\n-0.1 {start} a\n\\end\\\n"
    project.write("lm.arpa", arpa)
    project.write("nbest.py", "{'x': [(0.0, 'a b')]}")
    project.write(
        "config.yaml",
        """
dev: {class: TextDictDataset, filename: nbest.py, vocab: {labels: [a, b]}}
network:
  hyps: {class: hypotheses, from: data_flat, lengths: data_seq_lens}
  best: {class: rerank, from: hyps, vocab_of: data, scorers: {lm: {class: ngram, file: lm.arpa}}}
outputs: {best: best}
batch_size: 100
""",
    )
    done = project.run("forward", "config.yaml", "--format", "jsonl")
    assert json.loads(done.stdout)["best"][0]["scores"]["lm"] == pytest.approx(score, abs=1e-3)
    assert ("it has no <unk>" in done.stderr) == (unknown == "z")
