"""A score is of the whole set, against the text as it was written. The expected values are jiwer's and sacreBLEU's."""

import json

import pytest

RESCORING = """
dev:
  class: MetaDataset
  datasets:
    nbest: {class: TextDictDataset, filename: nbest.py, vocab: &v {labels: [<unk>, a, b, c], unknown_label: <unk>}}
    ref: {class: LmDataset, corpus_file: ref.txt, orth_vocab: *v, skip_empty_lines: false}
  seq_order_control_dataset: nbest
  data_map: {flat: [nbest, data_flat], lens: [nbest, data_seq_lens], scores: [nbest, scores], classes: [ref, data]}
network:
  hyps: {class: hypotheses, from: flat, lengths: lens}
  best: {class: rerank, from: hyps, vocab_of: classes, weights: {scores: 1}}
metrics:
  wer: {class: wer, from: best, target: classes}
outputs: {best: best}
batch_size: 100
"""

# The features are the logits of a, b, UNK and the blank.
FRAMES = """
extern_data: {classes: {vocab: {labels: [a, b, UNK]}}}
network:
  best: {class: ctc_search, from: data, vocab_of: classes}
metrics:
  wer: {class: wer, from: best, target: classes}
batch_size: 100
"""

# A search that is rewarded for never ending.
ENDLESS = [
    "network.text={class: beam_search, from: logits, prompt: data, vocab_of: data, bos_label: 0, eos_label: 0}",
    "network.text.scorers.long={class: length, weight: 100}",
    "network.text.beam_size=2",
]


def write_lists(project, references, lists):
    project.write("config.yaml", RESCORING)
    project.write("ref.txt", "".join(line + "\n" for line in references))
    project.write("nbest.py", repr({f"line-{i}": entries for i, entries in enumerate(lists)}))


def write_frames(project, *sequences):
    data = [{"data": [[9.0 * (i == x) for i in range(4)] for x in path], "classes": ids} for path, ids in sequences]
    dataset = {"class": "StaticDataset", "data": data, "output_dim": {"classes": [3, 1]}}
    project.write("config.yaml", f"dev: {json.dumps(dataset)}\n{FRAMES}")


def evaluate(project, *sets):
    done = project.run("eval", "config.yaml", "--format", "json", sets=sets)
    return json.loads(done.stdout), done.stderr


def test_the_unknown_label_matches_no_word_of_a_reference(project):
    write_lists(project, ["a cat b c a mat"], [[(0.0, "a <unk> b c a <unk>")]])
    result, stderr = evaluate(project, "metrics.bleu={class: bleu, from: best, target: classes}")
    assert result["metrics"] == pytest.approx({"wer": 1 / 3, "bleu": 32.4668}, rel=1e-5)
    assert (result["sequences"], result["words"]) == (1, {"wer": 6, "bleu": 6})
    assert "scored 1 sequences of dev: 6 words for wer" in stderr
    assert "warning" not in stderr


def test_hypotheses_of_a_file_keep_the_words_that_the_vocabulary_lacks(project):
    write_lists(project, ["a cat"], [[(-2.0, "a cap"), (-1.0, "a cat"), (-3.0, "a car")]])
    assert evaluate(project)[0]["metrics"]["wer"] == 0
    assert evaluate(project, "network.best.weights.scores=-1")[0]["metrics"]["wer"] == 0.5
    assert project.run("forward", "config.yaml").stdout == "a cat\n"


def test_an_unknown_label_among_stored_ids_is_an_error_too(project):
    write_frames(project, ([0, 2, 1], [0, 2, 1]))
    result, stderr = evaluate(project)
    assert result["metrics"]["wer"] == pytest.approx(1 / 3)
    assert "[unknown_references]" in stderr


@pytest.mark.parametrize(
    "thinning", ["max_seq_length={classes: 5}", "min_seq_length={classes: 3}", "chunking={classes: 2}"]
)
def test_filters_and_chunking_leave_a_metric_whole(project, thinning):
    write_lists(project, ["a b", "a b c a b c a b"], [[(0.0, "a b")], [(0.0, "c c c c c c c c")]])
    result, stderr = evaluate(project, thinning)
    assert (result["metrics"]["wer"], result["sequences"], result["words"]) == (0.6, 2, {"wer": 10})
    assert "warning" not in stderr
    tuned = project.run("tune", "config.yaml", sets=[thinning, "network.best.scorers.size={class: length, weight: 0}"])
    assert "best: dev_wer 0.6 " in tuned.stderr


def test_filters_apply_on_request_and_are_counted(project):
    write_lists(project, ["a b", "a b c a b c a b"], [[(0.0, "a b")], [(0.0, "c c c c c c c c")]])
    result, stderr = evaluate(project, "max_seq_length={classes: 5}", "filter_scored_seqs=true")
    assert (result["metrics"]["wer"], result["sequences"]) == (0, 1)
    assert "leaves out 1 of the 2 sequences of dev" in stderr
    sets = ["max_seq_length={classes: 1}", "filter_scored_seqs=true"]
    assert "no sequences to score" in project.run("eval", "config.yaml", sets=sets, status=2).stderr


def test_with_chunking_losses_are_of_chunks_and_metrics_of_sequences(project):
    write_frames(project, ([0, 0, 0, 1], [0, 1]))
    sets = ["network.guess={class: reduce, from: data, mode: argmax, axis: feature}", "chunking=[{data: 2}, {data: 1}]"]
    result, _ = evaluate(project, *sets, "losses.wrong={class: frame_error, from: data, target: guess}")
    assert (result["metrics"], result["words"], result["loss_counts"]) == ({"wer": 0}, {"wer": 2}, {"wrong": 7})


def test_the_dev_loss_and_the_prior_are_of_all_sequences(project):
    project.train("max_seq_length=4", "num_epochs=1")
    result, _ = evaluate(project)
    assert project.events("epoch")[0]["scores"]["dev_loss_ce"] == pytest.approx(result["losses"]["ce"])
    assert result["loss_counts"] == {"ce": len((project / "dev.txt").read_text().split()) + 7}
    prior = project.run("prior", "config.yaml", "--node", "logits", sets=["max_seq_length=4"])
    assert "of 40 sequences" in prior.stderr


def test_references_without_words_are_nothing_to_score(project):
    write_lists(project, ["", ""], [[(0.0, "")], [(0.0, "")]])
    assert "nothing to score" in project.run("eval", "config.yaml", status=2).stderr
    sets = ["network.best.scorers.size={class: length}"]
    assert "no reference words" in project.run("tune", "config.yaml", sets=sets, status=2).stderr


def test_cut_hypotheses_are_counted_in_every_search(project):
    metric = "metrics.wer={class: wer, from: text, target: data}"
    limited = [*ENDLESS, "network.text.max_seq_len=2", metric, "outputs.logits=text"]
    stderr = project.train(*limited).stderr
    assert stderr.count("cut the best hypothesis of 7 of the 7 sequences") == 2
    assert "warning" not in stderr

    result, stderr = evaluate(project, *limited)
    assert result["cut_hypotheses"] == {"text": 7}
    assert "[cut_hypotheses]" in stderr
    sampling = [text.replace("beam_search", "sample") for text in limited if "beam_size" not in text]
    for sets in (limited, sampling):
        done = project.run("forward", "config.yaml", "--format", "jsonl", sets=sets)
        assert "of 7 of the 7 sequences" in done.stderr
        assert json.loads(done.stdout.splitlines()[0])["logits"][0]["cut"] is True

    for ending in ("network.text.scorers.long.weight=-100", "network.text.eos_label=null"):
        sets = [*sampling, ending]
        assert "max_seq_len" not in project.run("forward", "config.yaml", sets=sets).stderr


def test_training_warns_once_if_the_default_limit_cuts(project):
    stderr = project.train(*ENDLESS, "metrics.wer={class: wer, from: text, target: data}").stderr
    assert stderr.count("[cut_hypotheses]") == 1


def test_a_misspelt_error_measure_is_refused_before_training(project):
    stderr = project.train("learning_rate_control_error_measure=dev_los_ce", status=2).stderr
    assert "did you mean 'dev_loss_ce'" in stderr
    assert not (project / "run").exists()


def test_samples_are_spread_over_a_set_that_is_sorted_by_length(project):
    project.write("dev.txt", "".join("a " * (1 + i // 60) + "\n" for i in range(300)))
    search = "network.text={class: ctc_search, from: logits, vocab_of: data, blank_index: 0}"
    project.train(search, "metrics.wer={class: wer, from: text, target: data}", "num_epochs=1", "max_seqs=100")
    assert [len(s["reference"].split()) for s in project.events("epoch")[0]["samples"]["dev"]] == [1, 2, 3, 4, 5]


def test_wrong_input_outside_training_is_an_error_without_a_report(project):
    project.train("num_epochs=1")
    assert "zebra" in project.run("forward", "config.yaml", "--input", "-", stdin="a zebra\n", status=2).stderr
    labels = "dev={class: StaticDataset, data: [{data: [1, 99]}], output_dim: {data: [12, 1]}}"
    stderr = project.run("eval", "config.yaml", sets=["dev=!delete", labels], status=2).stderr
    assert "invalid label 99" in stderr
    assert not (project / "run/crash").exists()

    failing = ["network.far={class: gather, from: logits, indices: 99}", "outputs.logits=far"]
    project.run("forward", "config.yaml", sets=failing, status=1)
    assert project.crash_reports()
    assert "Crashes" not in project.run("report", "config.yaml").stdout


def test_a_greedy_search_refuses_nan(project):
    write_frames(project, ([0, 1], [0, 1]))
    sets = ["network.logged={class: log, from: less}", "network.less={class: combine, from: [data, 1], kind: sub}"]
    assert "nan" in project.run("eval", "config.yaml", sets=[*sets, "network.best.from=logged"], status=1).stderr
