"""A model finds its data keys in the config, and opens no corpus that it does not read."""

import json
import math
import pickle
import struct
import wave

import pytest
from conftest import WORDS

VOCAB = "{vocab_file: vocab.txt}"
LINES = f"{{class: LmDataset, corpus_file: gone.txt, orth_vocab: {VOCAB}}}"
NO_DATASETS = ["train=!delete", "dev=!delete"]
INPUT = "a b c\nk\n"


def forward(project, *sets, **options):
    return project.run("forward", "config.yaml", "--input", "-", stdin=INPUT, sets=sets, **options)


def test_extern_data_stands_in_for_the_datasets(project):
    project.train("num_epochs=1")
    sets = [*NO_DATASETS, f"extern_data={{data: {{vocab: {VOCAB}}}}}"]
    assert forward(project, *sets).stdout == forward(project).stdout
    assert "labels(12) [T]" in project.run("check", "config.yaml", sets=sets).stdout
    assert "no dataset 'dev'" in project.run("forward", "config.yaml", sets=sets, status=2).stderr
    assert "no dataset and no extern_data" in forward(project, *NO_DATASETS, status=2).stderr


def test_forward_from_input_opens_no_corpus(project):
    project.train("num_epochs=1")
    expected = forward(project).stdout
    assert len(expected.splitlines()) == 2
    (project / "train.txt").unlink()
    (project / "dev.txt").unlink()
    (project / "source.vocab.pkl").write_bytes(pickle.dumps({word: i for i, word in enumerate(WORDS)}))
    for dataset in [
        LINES,
        f"{{class: TextWindowsDataset, corpus_file: gone.txt, window: 4, orth_vocab: {VOCAB}}}",
        f"{{class: TextDictDataset, filename: gone.py, vocab: {VOCAB}}}",
        "{class: TranslationDataset, path: ., file_postfix: gone, source_only: true}",
        f"{{class: MetaDataset, datasets: {{a: {LINES}}}, data_map: {{data: [a, data]}}}}",
        f"{{class: CombinedDataset, datasets: {{a: {LINES}}}, data_map: {{a: {{data: data}}}}}}",
        f"{{class: ConcatDataset, datasets: [{LINES}, {LINES}]}}",
        f"{{class: ConcatSeqsDataset, seq_list_file: gone.txt, dataset: {LINES}}}",
        f"{{class: MultiProcDataset, dataset: {{class: VariableDataset, dataset: {LINES}}}}}",
        f"{{class: DistributeFilesDataset, files: [gone.txt], dataset: {LINES}}}",
    ]:
        assert forward(project, f"dev={dataset}").stdout == expected, dataset
    assert "did you mean" in forward(project, "dev.orth_vocab.seq_postfx=[0]", status=2).stderr

    # Only an HDF file itself knows its keys, unless extern_data has them.
    hdf = "dev={class: HDFDataset, files: [gone.hdf]}"
    assert "gone.hdf" in forward(project, hdf, status=2).stderr
    assert forward(project, hdf, f"extern_data={{data: {{vocab: {VOCAB}}}}}").stdout == expected


def test_targets_that_a_test_set_lacks_come_from_the_rest_of_the_config(project):
    pairs = f"train={{class: MetaDataset, datasets: {{a: {LINES}}}, data_map: {{data: [a, data], classes: [a, data]}}}}"
    project.train("num_epochs=1")
    expected = project.run("forward", "config.yaml").stdout
    for sets in [pairs], ["train=!delete", "extern_data={classes: {dim: 12, sparse: true}}"]:
        assert project.run("forward", "config.yaml", sets=[*sets, "network.next.from=classes"]).stdout == expected
    stderr = project.run("eval", "config.yaml", sets=[pairs, "network.next.from=classes"], status=2).stderr
    assert "needs the data key 'classes', but dev has only data" in stderr


def test_a_mistake_in_the_network_opens_no_other_dataset(project):
    sets = ["train={class: HDFDataset, files: [gone.hdf]}"]
    assert "gone.hdf" not in project.run("eval", "config.yaml", sets=[*sets, "network.lstm.out_dim=0"], status=2).stderr
    stderr = project.run("eval", "config.yaml", sets=[*sets, "network.lstm.from=embd"], status=2).stderr
    assert "did you mean 'embed'" in stderr
    assert "gone.hdf" in stderr


def test_recordings_need_only_audio_options(project):
    with wave.open(str(project / "a.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(struct.pack("<400h", *(int(9000 * math.sin(i / 9)) for i in range(400))))
    project.write(
        "config.yaml",
        "network: {out: {class: dropout, from: data, drop_prob: 0}}\noutputs: {out: out}\nbatch_size: 1000\n",
    )
    audio = "{features: raw, sample_rate: 8000}"
    declared = f"extern_data={{data: {{audio: {audio}}}}}"
    manifest = f"dev={{class: ManifestDataset, path: gone.jsonl, audio: {audio}}}"
    zipped = f"dev={{class: OggZipDataset, path: gone.zip, targets: null, audio: {audio}}}"
    command = ["forward", "config.yaml", "--input", "a.wav"]
    results = {
        project.run(*command, sets=sets).stdout for sets in ([declared], [manifest], [zipped], [zipped, declared])
    }
    assert [len(json.loads(result)["out"]) for result in results] == [200]
    assert (
        "make them equal"
        in project.run(*command, sets=[declared, manifest, "dev.audio.preemphasis=0.9"], status=2).stderr
    )


@pytest.mark.parametrize(
    ("entry", "status", "text"),
    [
        ("{dim: 40}", 0, "float [T, 40]"),
        ("{shape: [3, 5]}", 0, "float [3, 5]"),
        ("{dim: 7, dtype: int32}", 0, "labels(7) [T]"),
        ("{dim: 7, sparse: true, shape: []}", 0, "labels(7) []"),
        ("{sparse: true}", 2, "needs vocab, audio or dim"),
        ("{dim: 4, shape: [null, 5]}", 2, "states dim 4"),
        ("{shape: [null, null]}", 2, "only the first axis"),
        ("{vocab: Utf8ByteTargets, audio: {}}", 2, "remove vocab or audio"),
        ("{audio: {sample_rat: 8000}}", 2, "did you mean 'sample_rate'"),
    ],
)
def test_check_shows_what_an_entry_declares(project, entry, status, text):
    network = "network: {out: {class: linear, from: y, out_dim: 2}}"
    project.write("config.yaml", f"extern_data: {{x: {entry}, y: {{dim: 1}}}}\n{network}\n")
    result = project.run("check", "config.yaml", status=status)
    assert text in result.stdout + result.stderr
