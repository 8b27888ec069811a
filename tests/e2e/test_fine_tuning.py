"""LoRA, frozen parameters, gradient checkpointing, new output layers, and exports of any model."""

import json
import re
import shutil

import numpy as np
import pytest
from conftest import ROOT, WORDS
from tiny_models import CONFIG, import_model, loss_of, read_tensors, texts_of

LORA = ["lora={rank: 2, alpha: 4}", "model=run/epoch", "learning_rate=0.05"]
# A Conformer with dropout and batch norm, a Transformer decoder, and a block that is repeated.
DEEP_MODEL = """
include: config.yaml
blocks:
  residual:
    network:
      linear: {class: linear, from: input, out_dim: 8}
      norm:   {class: batch_norm, from: linear}
      drop:   {class: dropout, from: norm, drop_prob: 0.2}
      sum:    {class: combine, from: [input, drop], kind: add}
network:
  encoder: {class: conformer_encoder, from: embed, out_dim: 8, num_heads: 2, num_layers: 2, conv_kernel_size: 3}
  stack:   {class: residual, from: encoder, repeat: 2}
  decoder:
    {class: transformer_decoder, from: previous, encoder: stack, model_dim: 8, num_heads: 2, num_layers: 2,
     layer: {self_att: {relative_bias: {}}}}
losses:
  decoder: {class: cross_entropy, from: decoder, target: next}
  early:   {class: mse, from: stack.0.norm, target: decoder.layers.0}
num_epochs: 1
"""


def weights_in(project, checkpoint):
    project.run("checkpoint", "export", checkpoint, "--output", "weights.safetensors")
    return read_tensors(project / "weights.safetensors")


def dev_loss(project, config, *sets):
    return json.loads(project.run("eval", config, "--format", "json", sets=sets).stdout)["losses"]["ce"]


@pytest.mark.device
@pytest.mark.parametrize("variant", ["llama", "whisper"])
def test_lora_trains_and_saves_only_its_terms_and_an_export_merges_them(project, variant):
    expected = import_model(project, variant)
    examples = expected["examples"]
    assert loss_of(project, CONFIG, examples, *LORA) == pytest.approx(expected["loss"], rel=1e-4)
    assert "warning" not in project.run("train", CONFIG, sets=[*LORA, f"vars.train={examples}"]).stderr
    saved = weights_in(project, "run/epoch.002.pt")
    assert all(name.endswith((".lora_down", ".lora_up")) and ".layers." in name for name in saved)
    assert all(np.abs(values).max() > 0 for values in saved.values())

    trained, texts = loss_of(project, CONFIG, examples, *LORA), texts_of(project, CONFIG, examples, *LORA)
    assert trained < 0.97 * expected["loss"]
    project.run("export", CONFIG, "--output", "out", sets=[*LORA, f"vars.train={examples}"])
    shutil.rmtree(project / "imported")
    shutil.rmtree(project / "run")
    (project / "out").rename(project / "moved")
    assert not (project / "moved" / examples).exists()
    assert loss_of(project, "moved/model.yaml", examples) == pytest.approx(trained, rel=1e-4)
    assert texts_of(project, "moved/model.yaml", examples) == texts
    project.run("import", "moved", "--output", "again")
    assert loss_of(project, "again/model.yaml", examples) == pytest.approx(trained, rel=1e-4)


def test_low_rank_terms_are_not_used_in_another_way_than_they_were_trained(project):
    import_model(project, "llama")
    project.run("train", CONFIG, sets=[*LORA, "vars.train=lines.txt"])

    def log_of(*sets, status):
        return project.run("eval", CONFIG, sets=["vars.dev=lines.txt", *sets], status=status).stderr

    assert "give this config that run's `lora`" in log_of("model=run/epoch", status=2)
    assert "alpha of 2 times the rank, but the config has 8" in log_of(*LORA, "lora.alpha=16", status=2)
    assert "lacks the parameters" in log_of(*LORA, "lora.also_train=[lm.final_layer_norm]", status=2)
    assert "matches no matrix" in log_of(*LORA, "lora.match=['*.q_proj']", status=2)
    project.run("export", CONFIG, "--output", "out", sets=LORA)
    assert "trained on other weights" in log_of(*LORA, "pretrained.filename=out/model.safetensors", status=0)


def test_lora_resumes_exactly_and_trains_beside_int8_weights(project):
    expected = import_model(project, "qwen3")
    sets = [*LORA, "vars.train=lines.txt", "max_seqs=1", "dynamic_learning_rate=null"]
    project.run("train", CONFIG, sets=[*sets, "model=whole/epoch"])
    project.run("train", CONFIG, sets=[*sets, "num_epochs=1"])
    project.run("train", CONFIG, sets=sets)
    assert project.outcome() == project.outcome("whole")
    for name, option in [("int8", "weights_dtype=int8"), ("amp", "torch_amp=bfloat16")]:
        project.run("train", CONFIG, sets=[*sets, option, f"model={name}/epoch"])
        assert loss_of(project, CONFIG, "lines.txt", *LORA, f"model={name}/epoch") < 0.97 * expected["loss"]


def test_lora_on_an_lstm_and_an_embedding_of_an_earlier_run(project):
    project.train("model=first/epoch")
    sets = [
        "import_model_train_epoch1=first/epoch.002.pt",
        "lora={rank: 2, match: [embed, lstm], also_train: ['*.bias']}",
    ]
    assert "warning" not in project.train(*sets).stderr
    factors = {
        f"{name}.lora_{part}"
        for name in ["embed.weight", "lstm.ff_weight", "lstm.rec_weight"]
        for part in ["down", "up"]
    }
    assert weights_in(project, "run/epoch.002.pt").keys() == factors | {"lstm.bias", "logits.bias"}
    trained = dev_loss(project, "config.yaml", *sets)
    assert trained != dev_loss(project, "config.yaml", "model=first/epoch")
    project.run("export", "config.yaml", "--output", "out", sets=sets)
    dev = "dev={class: LmDataset, corpus_file: dev.txt, orth_vocab: out/vocab.txt}"
    assert dev_loss(project, "out/model.yaml", dev) == pytest.approx(trained, rel=1e-5)
    assert "name the matrices here" in project.train("lora={}", status=2).stderr
    assert "untrained_base" in project.train("lora={match: lstm}", "model=random/epoch").stderr


def test_frozen_parameters_and_statistics_stay(project):
    project.train("num_epochs=1", "model=first/epoch")
    project.train("import_model_train_epoch1=first/epoch.001.pt", "frozen=[norm, 'lstm.*_weight']")
    before, after = weights_in(project, "first/epoch.001.pt"), weights_in(project, "run/epoch.002.pt")
    moved = {name for name in before if not np.array_equal(before[name], after[name])}
    assert moved == {"embed.weight", "lstm.bias", "logits.weight", "logits.bias"}
    assert "'lsmt' matches no parameter" in project.train("frozen=[lsmt]", status=2).stderr


@pytest.mark.parametrize("ranks", [pytest.param(1, marks=pytest.mark.device), 2])
def test_gradient_checkpointing_changes_no_result(project, ranks):
    project.write("deep.yaml", DEEP_MODEL)
    sets = [
        "optimizer={class: sgd}",
        # The gradients are added in another order, and large steps would magnify that rounding.
        "learning_rate=1e-4",
        *(["torch_distributed.bucket_cap_mb=0"] if ranks > 1 else []),
    ]
    for name, value in [("kept", "false"), ("recomputed", "true")]:
        own = [f"gradient_checkpointing={value}", f"model={name}/epoch"]
        project.run("train", "deep.yaml", "--nproc", ranks, sets=[*sets, *own])
    for kept, recomputed in zip(project.events("step", "kept"), project.events("step", "recomputed"), strict=True):
        assert recomputed["losses"] == pytest.approx(kept["losses"], rel=1e-5)
        assert recomputed["grad_norm"] == pytest.approx(kept["grad_norm"], rel=1e-4)
    kept, recomputed = (weights_in(project, f"{name}/epoch.001.pt") for name in ["kept", "recomputed"])
    for name in kept:
        np.testing.assert_allclose(recomputed[name], kept[name], atol=1e-5, err_msg=name)


def test_gradient_checkpointing_keeps_a_fraction_of_the_activations(project):
    project.write("long.txt", " ".join(WORDS * (1000 // len(WORDS))))
    decoder = "network.logits={class: transformer_decoder, from: previous, model_dim: 64, num_layers: 12}"

    def kept_megabytes(value):
        sets = [decoder, "train.corpus_file=long.txt", "dev=null", "num_epochs=1", f"model={value}/epoch"]
        log = project.run("train", "config.yaml", "--profile", sets=[*sets, f"gradient_checkpointing={value}"]).stderr
        return sum(map(float, re.findall(r"\d% +\S+ +\S+ +(\S+)  ", log)))

    assert 0 < kept_megabytes("true") < kept_megabytes("false") / 4


def test_gradient_checkpointing_without_layers_says_so(project):
    assert (
        "gradient_checkpointing: has no effect"
        in project.run("check", "config.yaml", sets=["gradient_checkpointing=true"]).stderr
    )


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_sharded_optimizer_gives_the_same_run_and_the_same_files(project, optimizer):
    def train(name, *sets):
        sets = [f"optimizer={optimizer}", "moving_average_decay=0.9", f"model={name}/epoch", *sets]
        project.run("train", "config.yaml", "--nproc", 2, sets=sets)

    train("whole")
    train("sharded", "torch_distributed.shard_optimizer=true", "save_interval_steps=3", "num_epochs=1")
    train("sharded", "torch_distributed.shard_optimizer=true")
    assert project.outcome("sharded") == project.outcome("whole")
    states = [
        project.run("checkpoint", "inspect", f"{name}/epoch.002.opt.pt", "--format", "json").stdout
        for name in ["whole", "sharded"]
    ]
    assert json.loads(states[0])["tensors"] == json.loads(states[1])["tensors"]


def test_a_new_output_layer_for_another_alphabet(project):
    import_model(project, "wav2vec2")
    project.write("letters.txt", "\n".join(["<unk>", "|", *"adeghilnopst", "<blank>"]))
    sets = ["vars.tokens.vocab_file=letters.txt", "vars.blank=14", "model=run/epoch", "vars.train=speech.jsonl"]
    assert "logits.weight is [8, 20] there and [8, 15] here" in project.run("train", CONFIG, sets=sets, status=2).stderr
    sets.append("pretrained.fresh=[logits]")
    log = (
        project.run("train", CONFIG, sets=sets).stderr
        + project.run("export", CONFIG, "--output", "out", sets=sets).stderr
    )
    assert "warning" not in log
    assert read_tensors(project / "out/model.safetensors")["lm_head.weight"].shape == (15, 8)
    config = json.loads((project / "out/config.json").read_text())
    assert (config["vocab_size"], config["pad_token_id"]) == (15, 14)
    assert json.loads((project / "out/vocab.json").read_text())["<blank>"] == 14
    assert loss_of(project, "out/model.yaml", "speech.jsonl") == loss_of(project, CONFIG, "speech.jsonl", *sets)


def test_an_export_says_where_transformers_would_build_another_model(project):
    import_model(project, "gpt2")
    log = project.run(
        "export", CONFIG, "--output", "other", sets=["network.lm.ff.activation=relu", "network.lm.dropout=0.3"]
    ).stderr
    assert log.count("export_differs") == 1
    assert 'network.lm.ff.activation: "gelu_tanh" -> "relu"' in log
    assert (
        "for rtrain alone"
        in project.run("export", CONFIG, "--output", "short", sets=["network.lm.num_layers=1"]).stderr
    )
    assert not (project / "short/config.json").exists()
    assert loss_of(project, "short/model.yaml", "lines.txt") == loss_of(
        project, CONFIG, "lines.txt", "network.lm.num_layers=1"
    )


def test_an_imported_language_model_rescores_lists(project):
    import_model(project, "gpt2")
    project.write("lists.py", '{"a": [(0.0, "the dog ate, then slept."), (0.0, "a cat")]}')
    guide = (ROOT / "docs/guides/fine-tuning.md").read_text()
    project.write(
        "rescore.yaml", guide.split("```yaml\n# rescore.yaml\n")[1].split("```")[0].replace("gpt2/", "imported/")
    )
    sets = ["dev.filename=lists.py", "network.best.scorers.lm.weight=1"]
    best = json.loads(project.run("forward", "rescore.yaml", "--format", "jsonl", sets=sets).stdout)["text"][0]
    assert best["text"] == "a cat"
    project.write("one.txt", "a cat\n")
    assert -best["score"] == pytest.approx(loss_of(project, CONFIG, "one.txt") * (len(best["labels"]) + 1), rel=1e-5)


def test_any_model_is_exported_with_its_vocabulary_and_without_its_corpora(project):
    project.write(
        "with_vars.yaml", 'include: config.yaml\nvars: {text: train.txt, size: 8}\ntrain: {corpus_file: "${text}"}'
    )
    sets = ["network.embed.out_dim=size"]
    project.run("train", "with_vars.yaml", sets=sets)
    expected = project.run("forward", "with_vars.yaml", "--epoch", 1, "--input", "-", stdin="a b c\n", sets=sets).stdout
    project.run("export", "with_vars.yaml", "--epoch", 1, "--output", "out", sets=sets)
    assert {file.name for file in (project / "out").iterdir()} == {"model.yaml", "model.safetensors", "vocab.txt"}
    assert "exists already" in project.run("export", "with_vars.yaml", "--output", "out", status=2).stderr
    shutil.rmtree(project / "run")
    project.write("vocab.txt", "\n".join(reversed(WORDS)))
    assert project.run("forward", "out/model.yaml", "--input", "-", stdin="a b c\n").stdout == expected
    assert "there is no checkpoint" in project.run("export", "config.yaml", "--output", "none", status=2).stderr
    assert not list(project.folder.glob("none*"))


def test_a_crash_of_an_imported_model_names_its_sequence(project):
    import_model(project, "gpt2")
    project.write("long.txt", "a cat\n" + "a cat " * 40)
    project.run("train", CONFIG, sets=[*LORA, "vars.train=long.txt", "max_seq_length=null"], status=1)
    (report,) = project.crash_reports()
    assert report["culprit_seq_tags"] == ["line-1"]
