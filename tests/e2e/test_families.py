"""Every type and variant of pretrained model equals `transformers`, and goes back to its files."""

import json

import numpy as np
import pytest
from conftest import ON_GPU
from tiny_models import CONFIG, PLAIN_STEP, VARIANTS, import_model, loss_of, read_tensors, texts_of, unpack

ON_DEVICE = {"gpt2", "llama-llama3", "qwen2-yarn", "qwen3-window", "t5-gated", "marian", "whisper", "wav2vec2"}
# Its batch norm takes the statistics of the batch in training, and the results are those of evaluation.
OTHER_IN_TRAINING = {"hubert-stable": ["frozen=[positions.norm]"]}


def assert_close(actual, expected, name):
    tolerance = (2e-3 if ON_GPU else 2e-4) * max(1, np.abs(expected).max())
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    "variant", [pytest.param(name, marks=[pytest.mark.device] * (name in ON_DEVICE)) for name in VARIANTS]
)
def test_logits_texts_losses_and_gradients(project, variant):
    expected = import_model(project, variant)
    tensors = read_tensors(project / variant / "expected.safetensors")
    examples, family = expected["examples"], variant.split("-")[0]

    is_language_model, is_ctc = examples == "lines.txt", family in ("wav2vec2", "hubert")
    sets = [
        f"vars.dev={examples}",
        f"outputs.logits={'lm' if is_language_model else 'logits' if is_ctc else 'decoder'}",
    ]
    sets += [] if is_ctc else ["network.search.max_seq_len=8" if family == "whisper" else "vars.max_new_tokens=8"]
    results = [
        json.loads(line) for line in project.run("forward", CONFIG, "--format", "jsonl", sets=sets).stdout.splitlines()
    ]
    assert [result["text"][0]["text"] for result in results] == expected["texts"]
    for index, result in enumerate(results):
        # `transformers` also scores what would follow a language model's end token.
        assert_close(result["logits"], tensors[f"logits.{index}"][: -1 if is_language_model else None], "logits")

    sets = [*PLAIN_STEP, f"vars.train={examples}", "frozen=[]", *OTHER_IN_TRAINING.get(variant, [])]
    log = (
        project.run("train", CONFIG, sets=sets).stderr
        + project.run("export", CONFIG, "--output", "out", sets=sets).stderr
    )
    assert "warning" not in log
    (step,) = project.events("step")
    assert list(step["losses"].values()) == [pytest.approx(expected["loss"], rel=1e-4)]
    before, after = (read_tensors(project / folder / "model.safetensors") for folder in (variant, "out"))
    assert after.keys() == before.keys()
    compared = [name for name in before if name in tensors and "batch_norm" not in name]
    assert len(compared) >= len(before) - 6
    for name in compared:
        assert_close(before[name] - after[name], tensors[name], name)


@pytest.mark.parametrize("variant", ["gpt2", pytest.param("llama", marks=pytest.mark.device), "qwen2"])
def test_prompts_and_chats_are_scored_on_their_answers(project, variant):
    expected = import_model(project, variant)
    assert loss_of(project, CONFIG, "answers.jsonl") == pytest.approx(expected["answers_loss"], rel=1e-4)
    (project / "answers.jsonl").rename(project / "answers.txt")
    assert loss_of(project, CONFIG, "answers.txt") == pytest.approx(expected["answers_loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("variant", "name", "content", "message"),
    [
        ("gpt2", "bad.jsonl", '{"text": "a"}\n\n{"prompt": "a",', "bad.jsonl:3: "),
        ("gpt2", "bad.jsonl", '{"question": "a"}', "bad.jsonl:1: expected a JSON object with `prompt`"),
        ("gpt2", "bad.txt", '{"prompt": "a"}', "bad.txt:1: expected a text under 'completion'"),
        (
            "gpt2",
            "bad.jsonl",
            '{"messages": [{"role": "user", "content": "a"}]}',
            "no message with the role `assistant`",
        ),
        ("t5", "bad.tsv", "a\tb\na b\n", "bad.tsv:2: expected a source, a tab and a target, but the line has 0 tabs"),
    ],
)
def test_a_bad_example_is_named_by_file_and_line(project, variant, name, content, message):
    import_model(project, variant)
    project.write(name, content)
    assert message in project.run("eval", CONFIG, sets=[f"vars.dev={name}"], status=2).stderr


def test_files_as_windows_saves_them(project):
    expected = import_model(project, "t5")
    lines = (project / "pairs.tsv").read_text().splitlines()
    (project / "saved.tsv").write_bytes(("\ufeff" + "\r\n\r\n".join(lines)).encode())
    assert loss_of(project, CONFIG, "saved.tsv") == pytest.approx(expected["loss"], rel=1e-4)
    assert "--set vars.dev=FILE" in project.run("eval", CONFIG, status=2).stderr


@pytest.mark.device
def test_whispers_time_stamps_equal_those_of_transformers(project):
    stamped = import_model(project, "whisper-stamps")["stamped"][0]
    end, first_stamp = 36, 44
    labels, spans = [], []
    for index, label in enumerate(stamped):
        if label < end:
            before = max(stamp for stamp in stamped[:index] if stamp >= first_stamp)
            after = min((stamp for stamp in stamped[index:] if stamp >= first_stamp), default=first_stamp + 50)
            labels.append(label)
            spans.append([before - first_stamp, after - first_stamp])
    sets = ["vars.language=en", "network.search.time_stamps.latest_start=10"]
    command = ["forward", CONFIG, "--input", "0.wav", "--format"]
    found = json.loads(project.run(*command, "jsonl", sets=[*sets, "outputs.spans=search.frames"]).stdout)
    assert (found["text"][0]["labels"], found["spans"]) == (labels, [spans])
    assert project.run(*command, "ctm", sets=sets).stdout.startswith(f"0.wav 1 0.000 0.500 {found['text'][0]['text']} ")


def test_whisper_takes_a_language_a_task_and_short_inputs(project):
    import_model(project, "whisper")

    def prompts(*sets):
        run = project.run(
            "forward", CONFIG, "--input", "0.wav", "--format", "jsonl", sets=["outputs.ids=prompt", *sets]
        )
        return json.loads(run.stdout)["ids"]

    added = json.loads((project / "whisper/tokenizer.json").read_text())["added_tokens"]
    ids = {token["content"].strip("<|>"): token["id"] for token in added}
    assert prompts("vars.language=fr", "vars.task=translate") == [ids["fr"], ids["translate"], ids["notimestamps"]]
    assert (
        "expected null or one of en, de, fr" in project.run("check", CONFIG, sets=["vars.language=xx"], status=2).stderr
    )
    run = project.run(
        "forward", CONFIG, "--input", "0.wav", "--format", "jsonl", sets=["vars.pad=false", "outputs.x=encoder"]
    )
    assert len(json.loads(run.stdout)["x"]) == 8000 // 320
    assert len(texts_of(project, CONFIG, "speech.jsonl", "vars.beam_size=3")) == 2


@pytest.mark.parametrize(
    ("variant", "changes", "message"),
    [
        ("llama", {"rope_parameters": {"rope_type": "longrope"}}, 'rope_type: "longrope" is not supported'),
        ("wav2vec2", {"add_adapter": True}, "add_adapter: true is not supported"),
        ("t5", {"feed_forward_proj": "gated-mish", "dense_act_fn": "mish"}, "feed_forward_proj"),
        ("whisper", {"decoder_ffn_dim": 11}, "in the wrong shape"),
    ],
)
def test_an_unsupported_variant_is_refused_by_name(project, variant, changes, message):
    unpack(project, variant)
    file = project / variant / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    assert message in project.run("import", variant, "--output", "imported", status=2).stderr
    assert not (project / "imported").exists()


def test_dynamic_rotary_positions_refuse_what_they_cannot_compute(project):
    import_model(project, "llama-dynamic")
    project.write("long.txt", "a cat " * 40)
    assert (
        "max_length of the rotary positions, 64"
        in project.run("eval", CONFIG, sets=["vars.dev=long.txt"], status=1).stderr
    )
