"""Small options that no other test is about. Each is shown to do what the reference says."""

import json
import zipfile

import pytest
from small_corpora import spoken


def dumped(project, dataset):
    project.write("data.yaml", f"train: {dataset}")
    return list(map(json.loads, project.run("dump-dataset", "data.yaml", "--format", "jsonl").stdout.splitlines()))


def losses_with(project, name, *sets):
    project.train("num_epochs=1", f"model={name}/epoch", *sets)
    return [step["losses"]["ce"] for step in project.events("step", name)]


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ("random_seed=42", "random_seed=1"),
        ("optimizer=nadam", "optimizer.momentum_decay=0.5"),
        ("optimizer=muon", "optimizer.ns_steps=1"),
        (
            "network.lstm={class: conformer_encoder, from: embed, out_dim: 8, num_layers: 1}",
            "network.lstm.encoder_layer.self_att.pos_emb_dropout=0.5",
        ),
    ],
)
def test_an_option_changes_the_run(project, base, change):
    assert losses_with(project, "changed", base, change) != losses_with(project, "plain", base)


def test_threads_verbosity_and_the_scored_sets(project):
    sets = ["num_threads=3", "log_verbosity=5", "eval={class: LmDataset, corpus_file: dev.txt, orth_vocab: vocab.txt}"]
    log = project.train(*sets, "score_datasets=[eval]", "num_epochs=1").stderr
    assert "3 threads" in log
    assert log.count("step ") >= 10
    assert sorted(project.events("epoch")[0]["scores"]) == ["eval_loss_ce", "train_loss_ce"]


@pytest.mark.parametrize("kind", ["batch_size", "packed_batch_size"])
def test_training_and_scoring_have_batch_sizes_of_their_own(project, kind):
    sets = ["batch_size=null", "max_seqs=0", f"{kind}_train=1", f"{kind}_dev=1000"]
    for dataset, count in ("train", 40), ("dev", 1):
        listed = project.run("dump-dataset", "config.yaml", "--batches", "--dataset", dataset, sets=sets).stdout
        assert listed.count("batch ") == count


def test_returnns_hints_are_accepted_and_change_nothing(project):
    hints = ["train.use_cache_manager=true", "train.cache_byte_size=9", "train.estimated_num_seqs=1"]
    hints += ["extern_data.data={dim: 12, sparse: true, available_for_inference: false}"]
    assert losses_with(project, "hinted", *hints) == losses_with(project, "plain")


def test_a_dataset_is_left_out_unless_its_condition_holds(project):
    project.train("dev.only_if=false", "num_epochs=1")
    assert list(project.events("epoch")[0]["scores"]) == ["train_loss_ce"]


def test_joined_sequences_may_have_another_delimiter(project):
    project.write("two.txt", "a\nb c\n")
    project.write("joins.txt", "line-1+line-0\n")
    inner = "{class: LmDataset, corpus_file: two.txt, orth_vocab: vocab.txt}"
    joined = f"{{class: ConcatSeqsDataset, dataset: {inner}, seq_list_file: joins.txt, seq_tag_delim: +}}"
    assert dumped(project, joined) == [{"seq_tag": "line-1+line-0", "data": [2, 3, 1]}]


def test_recordings_may_have_other_names_in_a_zip_or_a_manifest(project):
    (project / "a.wav").write_bytes(spoken("one", 3000))
    with zipfile.ZipFile(project / "flat.zip", "w") as archive:
        archive.write(project / "a.wav", "a.wav")
        archive.writestr("flat.txt", repr([{"file": "a.wav", "text": "one", "duration": 1 / 3}]))
    options = "audio: {features: raw}, targets: null, zip_audio_files_have_name_as_prefix: false"
    (zipped,) = dumped(project, f"{{class: OggZipDataset, path: flat.zip, {options}}}")
    project.write("list.jsonl", '{"sound": "a.wav", "text": "one"}')
    (listed,) = dumped(project, "{class: ManifestDataset, path: list.jsonl, audio_key: sound}")
    assert len(zipped["data"]) == 1000
    assert listed["data"] == zipped["data"]


def test_a_chat_is_written_in_its_stated_form(project):
    messages = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    project.write("chat.jsonl", json.dumps({"messages": messages}))
    chat = "{start: ^, header: '{role}:', end: ., separator: /, default_system: s, before_last_answer: ~x}"
    vocab = "{class: Utf8ByteTargets, bos_label: 0, eos_label: 0}"
    (entry,) = dumped(project, f"{{class: PromptDataset, path: chat.jsonl, vocab: {vocab}, chat: {chat}}}")
    assert (bytes(entry["data"]), bytes(entry["classes"])) == (b"^system:s./user:q./assistant:~x", b"a.")
