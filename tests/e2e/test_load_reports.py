"""Loading says what it did, and options without effect say so."""

import json
import struct

import pytest
from conftest import ROOT, WORDS

FIXTURES = ROOT / "tests/formats/fixtures"

DECODER = """
train: {class: LmDataset, corpus_file: dev.txt, orth_vocab: {vocab_file: vocab.txt}}
network:
  lm: {class: transformer_decoder, from: data, num_layers: 3, model_dim: 4, num_heads: 2, share_embedding: false}
losses:
  ce: {class: cross_entropy, from: lm, target: data}
outputs: {logits: lm}
optimizer: sgd
learning_rate: 0.01
batch_size: 1000
num_epochs: 1
model: run/epoch
"""

LINEAR = """
dev: {class: StaticDataset, data: [{data: [[1.0, 2.0, 3.0]]}]}
batch_size: 10
network: {l: {class: linear, from: data, out_dim: 2}}
outputs: {l: l}
"""

# A model of its own, with the trained language model beside it under other names.
FUSION = """
dev:
  class: MetaDataset
  datasets:
    s: {class: LmDataset, corpus_file: dev.txt, orth_vocab: {labels: [x, k, j, i, h, g, f, e, d, c, b, a]}}
    t: {class: LmDataset, corpus_file: dev.txt, orth_vocab: {vocab_file: vocab.txt}}
  data_map: {data: [s, data], classes: [t, data]}
network:
  lm.embed: {class: embedding, from: classes, out_dim: 8}
  lm.lstm: {class: lstm, from: lm.embed, out_dim: 8}
  lm.norm: {class: batch_norm, from: lm.lstm}
  lm.logits: {class: linear, from: lm.norm, out_dim: 12}
outputs: {logits: lm.logits}
batch_size: 1000
preload_from_files: {lm: {filename: run/epoch.001.pt, prefix: lm.}}
"""


def warnings(result):
    return [line for line in result.stderr.splitlines() if line.startswith("warning:")]


def evaluate(project, *args, **options):
    return project.run("eval", "config.yaml", *args, **options)


def swap_two_labels(project):
    project.write("vocab.txt", "\n".join([WORDS[0], "b", "a", *WORDS[3:]]) + "\n")


def test_a_plain_run_gives_no_warning(project):
    assert not warnings(project.train())
    assert not warnings(evaluate(project))
    assert not warnings(project.run("checkpoint", "average", "config.yaml", "--last", 2, "-o", "mean.pt"))


def test_moved_labels_are_refused_wherever_the_weights_went(project):
    project.train()
    project.run("checkpoint", "average", "config.yaml", "--last", 2, "-o", "mean.pt")
    project.run("checkpoint", "export", "mean.pt", "-o", "mean.safetensors")
    assert not warnings(evaluate(project, "--checkpoint", "mean.safetensors"))
    swap_two_labels(project)
    refusal = "'b' had the id 2, and now has 1"
    for file in ("run/epoch.002.pt", "mean.pt", "mean.safetensors"):
        assert refusal in evaluate(project, "--checkpoint", file, status=2).stderr
    assert refusal in project.train("num_epochs=3", status=2).stderr

    # As start values they may be meant.
    (warning,) = warnings(project.train("model=tuned/epoch", "import_model_train_epoch1=mean.pt"))
    assert refusal in warning
    mixed = project.run("checkpoint", "average", "mean.pt", "tuned/epoch.002.pt", "-o", "mixed.pt", status=2)
    assert "different vocabularies" in mixed.stderr


def test_a_respelt_label_only_gets_a_warning_that_can_be_silenced(project):
    project.train("num_epochs=1")
    expected = evaluate(project).stdout
    project.write("vocab.txt", "\n".join(["<eos>", *WORDS[1:]]) + "\n")
    result = evaluate(project)
    assert result.stdout == expected
    assert "the id 0 was another label than '<eos>'" in warnings(result)[0]
    assert not warnings(evaluate(project, sets=["silence_warnings=[labels_differ]"]))


def test_a_preloaded_model_is_compared_with_the_vocabulary_that_it_stands_for(project):
    project.train("num_epochs=1")
    project.write("fusion.yaml", FUSION)
    assert not warnings(project.run("forward", "fusion.yaml"))
    swap_two_labels(project)
    assert "another vocabulary" in project.run("forward", "fusion.yaml", status=2).stderr

    inner = "{filename: run/epoch.001.pt, init_for_train: true, ignore_missing: true, ignore_params_prefixes: [e, lo]}"
    result = project.train("model=tuned/epoch", f"preload_from_files.inner={inner}")
    assert not warnings(result)
    assert "no file has embed.weight, logits.*" in result.stderr


def test_unused_and_untied_tensors_are_named(project):
    project.write("config.yaml", DECODER)
    project.train()
    (warning,) = warnings(evaluate(project, "--dataset", "train", sets=["network.lm.num_layers=1"]))
    assert "no parameter takes lm.layers.1.*, lm.layers.2.*" in warning
    tied = "network.lm.share_embedding=true"
    assert "lm.logits.weight differ" in evaluate(project, "--dataset", "train", sets=[tied], status=2).stderr

    (warning,) = warnings(project.train(tied, "model=tied/epoch", "import_model_train_epoch1=run/epoch.001.pt"))
    assert "untied_weights" in warning
    project.run("checkpoint", "export", "tied/epoch.001.pt", "-o", "copies.safetensors")
    assert not warnings(evaluate(project, "--dataset", "train", "--checkpoint", "copies.safetensors", sets=[tied]))


def test_a_preload_says_when_it_is_not_used_and_when_it_overrides(project):
    project.train("num_epochs=1")
    sets = ["model=tuned/epoch", "num_epochs=1", "preload_from_files.base={filename: run/epoch.001.pt}"]
    (warning,) = warnings(project.train(*sets))
    assert "preload_from_files.base: training does not use this entry" in warning
    (warning,) = warnings(evaluate(project, sets=sets))
    assert "replaces the trained weights embed.weight, logits.*, lstm.*, norm.*" in warning

    sets += ["preload_from_files.base.init_for_train=true", "preload_from_files.base.ignore_params=[logits.bais]"]
    assert not warnings(evaluate(project, sets=sets))
    (warning,) = warnings(project.train(*sets, "model=third/epoch"))
    assert "did you mean 'logits.bias'" in warning


@pytest.mark.parametrize("name", ["foreign.pt", "legacy.pt"])
def test_every_tool_finds_the_model_of_another_trainer(project, name):
    project.write("config.yaml", LINEAR)
    project.run("checkpoint", "export", FIXTURES / name, "-o", "model.safetensors")
    project.run("checkpoint", "average", FIXTURES / name, "--key", "state_dict", "-o", "mean.pt")
    for file in (FIXTURES / name, "model.safetensors", "mean.pt"):
        result = project.run("forward", "config.yaml", "--checkpoint", file, "--format", "jsonl")
        assert json.loads(result.stdout)["l"] == [[8.5, 27.0]]


def test_files_without_a_clear_model_say_what_they_hold(project):
    def export(name, *args, **options):
        return project.run("checkpoint", "export", FIXTURES / name, *args, "-o", "a.safetensors", **options).stderr

    assert "save its state_dict()" in export("whole_module.pt", status=2)
    assert "tensors under rare, expected" in export("rare_types.pt", status=2)
    assert "complex64 as pairs of float32" in export("rare_types.pt", "--key", "rare")
    report = json.loads(project.run("checkpoint", "inspect", FIXTURES / "rare_types.pt", "--format", "json").stdout)
    assert {"name": "rare.complex64", "dtype": "complex64", "shape": [2]}.items() <= report["tensors"][5].items()


def test_quantized_weights_are_not_taken_without_their_scales(project):
    def forward(dtype, data, more, **options):
        tensors = {"l.weight": (dtype, [3, 2], data), "l.bias": ("F32", [2], bytes(8)), **more}
        header, body = {}, b""
        for name, (kind, shape, content) in tensors.items():
            header[name] = {"dtype": kind, "shape": shape, "data_offsets": [len(body), len(body + content)]}
            body += content
        text = json.dumps(header).encode()
        (project / "a.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + body)
        return project.run("forward", "config.yaml", "--checkpoint", "a.safetensors", "--format", "jsonl", **options)

    project.write("config.yaml", LINEAR)
    ones = b"\x38" * 6
    result = forward("F8_E4M3", ones, {})
    assert json.loads(result.stdout)["l"] == [[6.0, 6.0]]
    assert "without any scale" in warnings(result)[0]
    scale = {"l.weight_scale": ("F32", [1], bytes(4))}
    assert "its scales would be left out" in forward("I8", ones, scale, status=2).stderr
    assert "which no parameter can hold" in forward("U64", bytes(48), {}, status=2).stderr
    assert "rounded from float64 to float32" in forward("F64", bytes(48), {}).stderr


def test_an_average_names_its_epochs_and_those_that_are_gone(project):
    project.train("num_epochs=4", "learning_rate_control_error_measure=train_loss_ce")
    (project / "run/epoch.003.pt").unlink()

    def average(*args, sets=("learning_rate_control_error_measure=train_loss_ce",), **options):
        return project.run("checkpoint", "average", "config.yaml", *args, "-o", "mean.pt", sets=sets, **options)

    last = average("--last", 2)
    assert "taking the epochs 4, 2" in last.stderr
    assert "epoch 3 is gone" in warnings(last)[0]
    assert "the better ones [3] have no checkpoint" in warnings(average("--best", 3))[0]
    assert not warnings(average("--last", 2, sets=["save_interval=2"]))
    misspelt = average("--best", 2, sets=["learning_rate_control_error_measure=dev_los"], status=2)
    assert "only dev_loss_ce, train_loss_ce" in misspelt.stderr


def test_a_rate_that_stays_at_zero_is_reported_once(project):
    schedule = "dynamic_learning_rate=learning_rate * piecewise_linear(global_train_step, 0, 0, 1, 1, 20, 0)"
    assert not warnings(project.train(schedule))
    (warning,) = warnings(project.train(schedule, "model=tuned/epoch", "import_model_train_epoch1=run/epoch.002.pt"))
    assert "dynamic_learning_rate: the rate stays at 0" in warning


@pytest.mark.parametrize(
    ("sets", "keys"),
    [
        (["newbob_multi_num_epochs=3", "min_learning_rate=1e-5"], ["min_learning_rate", "newbob_multi_num_epochs"]),
        (["learning_rate_control=newbob", "newbob_error_threshold=0", "learning_rate_decay=0.9"], ["error_threshold"]),
        (["learning_rate_control=newbob_abs", "newbob_relative_error_threshold=0"], ["relative_error_threshold"]),
        (["learning_rate_control=newbob_multi_epoch", "newbob_relative_error_grow_threshold=-1"], ["grow_threshold"]),
        (["learning_rate_control=newbob", "dynamic_learning_rate=0.1 / epoch"], ["learning_rate", "_control"]),
        (["dynamic_learning_rate=min(learning_rate, 1e-5 * global_train_step)"], []),
        (["learning_rates=[0.1]"], ["learning_rate"]),
        (["optimizer={class: sgd, dampening: 0.5}"], ["dampening"]),
        (["optimizer={class: radam, decoupled_weight_decay: true}"], ["decoupled_weight_decay"]),
        (["optimizer.param_groups=[{match: 'l*'}, {match: 'lstm.*', weight_decay: 0}]"], ["match"]),
        (["save_interval=2", "cleanup_old_models={keep: [1, 2]}"], ["keep"]),
    ],
)
def test_an_option_without_effect_gets_a_warning(project, sets, keys):
    found = warnings(project.run("check", "config.yaml", sets=sets))
    assert len(found) == len(keys), found
    for warning, key in zip(found, keys, strict=True):
        assert f"{key}: " in warning
        assert "[no_effect]" in warning
