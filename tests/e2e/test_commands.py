"""The commands as users meet them."""

import ast
import gzip
import json
import os
import pty

import pytest
from conftest import ROOT, sentences

COPY = """
train: &set
  class: MetaDataset
  datasets: {text: {class: LmDataset, corpus_file: train.txt, orth_vocab: {vocab_file: vocab.txt}}}
  data_map: {data: [text, data], classes: [text, data]}
dev: *set
network:
  embed:  {class: embedding, from: data, out_dim: 16}
  logits: {class: linear, from: embed, out_dim: dim(classes) + 1}
  search: {class: ctc_search, from: logits, vocab_of: classes}
losses:
  ce: {class: cross_entropy, from: logits, target: classes}
metrics:
  wer:  {class: wer, from: search, target: classes}
  bleu: {class: bleu, from: search, target: classes}
outputs: {hyp: search}
optimizer: {class: adam}
learning_rate: 0.05
batch_size: 20
num_epochs: 3
model: run/epoch
"""

AWKWARD = ["it's", '"q"', "back\\slash", "\\n", "ä", "<b>"]


@pytest.fixture
def copier(project):
    """A trained model that writes out its input."""
    project.write("vocab.txt", "\n".join(AWKWARD))
    project.write("train.txt", "".join(" ".join((AWKWARD * 2)[i % 6 : i % 6 + 5]) + "\n" for i in range(30)))
    project.write("config.yaml", COPY)
    project.train()
    return project


def test_forward_gives_a_line_for_each_input_line(copier):
    text = "ä it's\n\n" + " ".join(AWKWARD * 50) + "\n"
    sets = ["max_seq_length=10", "min_seq_length=1"]
    assert copier.run("forward", "config.yaml", "--input", "-", stdin=text, sets=sets).stdout == text


def test_a_text_dict_reads_back_unchanged(copier):
    copier.run("forward", "config.yaml", "--format", "text_dict", "--output", "hyps.py.gz")
    written = ast.literal_eval(gzip.decompress((copier / "hyps.py.gz").read_bytes()).decode())
    assert [hyps[0][1] for hyps in written.values()] == (copier / "train.txt").read_text().splitlines()
    again = "eval={class: TextDictDataset, filename: hyps.py.gz, vocab: {vocab_file: vocab.txt}}"
    result = copier.run("forward", "config.yaml", "--dataset", "eval", "--format", "text_dict", sets=[again])
    assert {tag: hyps[0][1] for tag, hyps in ast.literal_eval(result.stdout).items()} == {
        tag: hyps[0][1] for tag, hyps in written.items()
    }


def test_line_separators_and_cut_characters_stay_valid(project):
    # Choosing each byte of the input as a label gives the text back; keeping only the first cuts it.
    project.write("in.txt", "a\u2028b\n")
    project.write("cut.txt", "ä\n")
    vocab = "{class: Utf8ByteTargets}"
    project.write("config.yaml", COPY.replace("{vocab_file: vocab.txt}", vocab))
    project.write("train.txt", "a\u2028bä\n" * 40)
    project.train()
    lines = project.run("forward", "config.yaml", "--input", "in.txt", "--format", "jsonl").stdout.splitlines()
    assert [json.loads(line)["hyp"][0]["text"] for line in lines] == ["a\u2028b"]
    text_dict = project.run("forward", "config.yaml", "--input", "in.txt", "--format", "text_dict").stdout
    assert next(iter(ast.literal_eval(text_dict).values()))[0][1] == "a\u2028b"
    sets = ["network.lead={class: compare, from: [data, 195], kind: equal}", "network.embed.from=kept"]
    sets += ["network.kept={class: masked_select, from: data, mask: lead}"]
    cut = project.run("forward", "config.yaml", "--input", "cut.txt", "--format", "jsonl", sets=sets).stdout
    assert json.loads(cut)["hyp"][0] | {"score": 0} == {"score": 0, "labels": [195], "text": "\ufffd"}


def test_eval_prints_losses_and_metrics(copier):
    result = json.loads(copier.run("eval", "config.yaml", "--format", "json").stdout)
    assert result["metrics"] == pytest.approx({"wer": 0, "bleu": 100})
    assert result["losses"]["ce"] == pytest.approx(copier.events("epoch")[-1]["scores"]["dev_loss_ce"])
    assert "dev_wer 0\n" in copier.run("eval", "config.yaml").stdout


def test_the_best_epoch_by_bleu_is_the_highest(copier):
    lines = [
        {**line, "scores": {"dev_bleu": bleu}} for line, bleu in zip(copier.events("epoch"), [20, 30, 10], strict=True)
    ]
    copier.write("run/metrics.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    assert "epoch.002.pt" in copier.run("eval", "config.yaml", "--epoch", "best").stderr


def test_hdf_output_reads_back(project):
    project.train("num_epochs=1")
    expected = project.run("forward", "config.yaml").stdout.splitlines()
    project.run("forward", "config.yaml", "--format", "hdf", "--output", "out.hdf")
    sets = ["train={class: HDFDataset, files: [out.hdf]}"]
    dumped = project.run("dump-dataset", "config.yaml", "--format", "jsonl", sets=sets).stdout.splitlines()
    assert list(map(json.loads, dumped)) == list(map(json.loads, expected))


@pytest.mark.parametrize("command", ["forward", "dump-dataset"])
def test_hdf_output_cannot_be_gzipped(project, command):
    assert ".gz" in project.run(command, "config.yaml", "--format", "hdf", "--output", "out.gz", status=2).stderr


def test_forward_needs_no_training_data(project):
    project.train("num_epochs=1")
    (project / "train.txt").unlink()
    assert len(project.run("forward", "config.yaml").stdout.splitlines()) == 7


def test_check_prints_the_graph_and_writes_nothing(project):
    stdout = project.run("check", "config.yaml").stdout
    assert "train: 40 sequences" in stdout
    assert next(line for line in stdout.splitlines() if line.startswith("lstm")).endswith("544")
    assert not (project / "run").exists()


@pytest.mark.parametrize(
    "command", ["train", "check", "eval", "forward", "forward --input=-", "dump-dataset", "tune", "prior --node=logits"]
)
def test_every_command_refuses_a_misspelt_key(project, command):
    project.write("config.yaml", (project / "config.yaml").read_text() + "num_epoch: 3\n")
    name, *options = command.split()
    stderr = project.run(name, "config.yaml", *options, status=2).stderr
    assert "config.yaml:21" in stderr
    assert "num_epochs" in stderr


def test_a_wrong_command_line_exits_with_2(project):
    assert "--format" in project.run("eval", "config.yaml", "--format", "xml", status=2).stderr
    assert "no checkpoint" in project.run("eval", "config.yaml", status=2).stderr
    assert "dump-dataset" in project.run("--help").stdout
    assert project.run("--version").stdout.startswith("rtrain 0.")


def test_a_terminal_gets_a_progress_bar_and_the_log_file_plain_lines(project):
    project.write("train.txt", sentences(20_000, seed=1))
    reader, terminal = pty.openpty()
    process = project.start("train", "config.yaml", sets=["num_epochs=1000"], stderr=terminal)
    os.close(terminal)
    shown = b""
    while b"frames/s" not in shown or b"left" not in shown:
        shown += os.read(reader, 4096)
    process.terminate()
    process.communicate()
    os.close(reader)
    assert b"\r\x1b[Kepoch " in shown
    log = (project / "run/train.log").read_text()
    assert "parameters on cpu" in log
    assert "\x1b" not in log


def test_profile_accounts_for_each_node(project):
    table = project.run("train", "config.yaml", "--profile").stderr
    forward, backward = next(line for line in table.splitlines() if line.endswith("  lstm")).split()[1:3]
    assert float(forward) > 0
    assert float(backward) > 0
    assert "(waiting for data)" in table
    events = json.loads((project / "run/profile.json").read_text())["traceEvents"]
    assert {("lstm", "forward"), ("lstm", "backward")} <= {(event["name"], event["cat"]) for event in events}


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_stays_near_float32(project, precision):
    project.train("network.drop.drop_prob=0", "model=full/epoch")
    project.train("network.drop.drop_prob=0", f"torch_amp={precision}")
    mixed, full = (project.events("epoch", run)[-1]["scores"] for run in ("run", "full"))
    assert mixed != full
    assert mixed == pytest.approx(full, rel=0.03)


def test_the_moving_average_is_what_gets_scored_and_saved(project):
    project.train("model=plain/epoch")
    project.train("moving_average_decay=0.9")
    assert [s["losses"] for s in project.events("step")] == [s["losses"] for s in project.events("step", "plain")]
    averaged, plain = (project.events("epoch", run)[-1]["scores"]["dev_loss_ce"] for run in ("run", "plain"))
    assert averaged != plain
    assert json.loads(project.run("eval", "config.yaml", "--format", "json").stdout)["losses"]["ce"] == averaged


def test_averaging_a_run_takes_its_last_epochs(project):
    project.train("num_epochs=3")
    project.run("checkpoint", "average", "config.yaml", "--last", "2", "--output", "last.pt")
    project.run("checkpoint", "average", "run/epoch.003.pt", "run/epoch.002.pt", "--output", "named.pt")
    losses = [project.run("eval", "config.yaml", "--checkpoint", f).stdout for f in ("last.pt", "named.pt")]
    assert losses[0] == losses[1] != project.run("eval", "config.yaml").stdout


def test_an_exported_model_can_be_preloaded(project):
    project.train()
    project.run("checkpoint", "export", "run/epoch.002.pt", "--output", "model.safetensors")
    sets = ["model=elsewhere/epoch", "preload_from_files={all: {filename: model.safetensors}}"]
    assert project.run("forward", "config.yaml", sets=sets).stdout == project.run("forward", "config.yaml").stdout


def test_a_parameter_group_at_rate_zero_is_frozen(project):
    project.train("optimizer.param_groups=[{match: 'embed.*', learning_rate_multiplier: 0}]")
    first, second = (
        project.run("forward", "config.yaml", "--epoch", epoch, sets=["outputs.embed=embed"]).stdout.splitlines()[0]
        for epoch in "12"
    )
    assert json.loads(first)["embed"] == json.loads(second)["embed"]
    assert json.loads(first)["logits"] != json.loads(second)["logits"]
    assert (
        "matches no"
        in project.run("check", "config.yaml", sets=["optimizer.param_groups=[{match: x}]"], status=2).stderr
    )


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("{class: ctc_search, from: logits, vocab_of: previous}", "name a data key"),
        ("{class: gather, from: logits, axis: feature, indices: 12}", "12 is outside the 12 features"),
        (
            "{class: transformer_encoder, from: data, num_layers: 1, ff: {ff_dim: 8}, layer: {ff: {activation: gelu}}}",
            "no effect beside layer.ff",
        ),
    ],
)
def test_check_finds_mistakes_that_need_no_data(project, node, cause):
    assert cause in project.run("check", "config.yaml", sets=[f"network.more={node}"], status=2).stderr


def test_a_missing_training_corpus_does_not_hide_a_mistake_in_the_network(project):
    sets = ["train.corpus_file=elsewhere.txt", "network.lstm.with_bais=true"]
    assert "did you mean 'with_bias'" in project.run("forward", "config.yaml", sets=sets, status=2).stderr


def test_checkpoint_tools_refuse_a_misspelt_key_and_a_misleading_name(project):
    project.train()
    average = ["checkpoint", "average", "config.yaml", "--best", "1", "--output", "mean.pt"]
    assert "did you mean" in project.run(*average, sets=["learning_rate_control_error_mesure=x"], status=2).stderr
    assert (
        ".safetensors" in project.run("checkpoint", "export", "run/epoch.002.pt", "--output", "x.pt", status=2).stderr
    )
    assert not list(project.folder.glob("*.pt"))


def test_an_epoch_without_an_update_gets_a_warning(project):
    assert "changed no weight" in project.train("accum_grad_multiple_step=11").stderr
    assert "changed no weight" not in project.train("accum_grad_multiple_step=10", "model=other/epoch").stderr


PAIRS = """
train:
  class: MetaDataset
  datasets:
    left: {class: LmDataset, corpus_file: left.txt, orth_vocab: Utf8ByteTargets}
    right: {class: LmDataset, corpus_file: right.txt, orth_vocab: Utf8ByteTargets}
  data_map: {data: [left, data], classes: [right, data]}
"""


@pytest.mark.parametrize(
    ("left", "right", "cause"),
    [
        ("a\n\nb\n", "a\nb\n\n", None),
        ("a\n\nb\n", "a\n\nb\n\n\n", None),
        ("a\n\nc\n", "a\nb\nc\n", "'left' has an empty line after 1 sequences"),
        ("a\nb\nc\n", "a\n\nc\n", "'right' has an empty line after 1 sequences"),
        ("a\nb\n\nd\n", "\nb\nc\nd\n", "'right' has an empty line after 0 sequences"),
    ],
)
def test_an_empty_line_never_shifts_parallel_text(project, left, right, cause):
    project.write("config.yaml", PAIRS)
    project.write("left.txt", left)
    project.write("right.txt", right)
    result = project.run("dump-dataset", "config.yaml", "--format", "jsonl", status=2 if cause else 0)
    if cause:
        assert cause in result.stderr
    else:
        pairs = [(line["data"], line["classes"]) for line in map(json.loads, result.stdout.splitlines())]
        assert pairs == [([97], [97]), ([98], [98])]


def test_features_for_another_sample_rate_get_a_warning(project):
    project.write("a.wav", "")
    project.write("clips.jsonl", '{"audio": "a.wav", "duration": 1}\n')
    project.write(
        "config.yaml",
        "dev: {class: ManifestDataset, path: clips.jsonl, audio: {sample_rate: 8000}}\n"
        "network: {mel: {class: log_mel, from: data, out_dim: 8}}\n",
    )
    stderr = project.run("check", "config.yaml").stderr
    assert "is sampled at 8000 Hz" in stderr
    assert "network.mel.sampling_rate is 16000" in stderr
    assert "sample_rate" not in project.run("check", "config.yaml", sets=["network.mel.sampling_rate=8000"]).stderr


def test_sampling_options_without_sampling_get_a_warning(project):
    model = next((ROOT / "tests/reference").rglob("*.model"))
    vocabulary = f"train.orth_vocab={{class: SentencePieces, model_file: '{model}', alpha: 0.2, vocab_file: !delete }}"
    assert "have no effect" in project.run("dump-dataset", "config.yaml", sets=[vocabulary]).stderr
