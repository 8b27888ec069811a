"""What rtrain says of corpora that do not pair up, of options without effect, and of files of another kind."""

import bz2
import gzip
import io
import json
import lzma
import re
import subprocess
import tarfile

import pytest
from conftest import ROOT


def lines(files, **options):
    return {"class": "LmDataset", "corpus_file": files, "orth_vocab": "vocab.txt", **options}


def joined(source, target, **options):
    data_map = {"data": ["s", "data"], "classes": ["t", "data"]}
    return {"class": "MetaDataset", "datasets": {"s": source, "t": target}, "data_map": data_map, **options}


def in_a_row(*members):
    return {"class": "ConcatDataset", "datasets": members}


def dump(project, dataset, *args, status=0, stdin="", **config):
    project.write("config.yaml", json.dumps({"train": dataset, **config}))
    result = project.run("dump-dataset", "config.yaml", "--format", "jsonl", *args, status=status, stdin=stdin)
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


@pytest.fixture
def corpus(project):
    """Files with one word a line, which their names spell."""
    for name in ["ab", "cde", "fg", "hij"]:
        project.write(name, "\n".join(name) + "\n")
    return project


def test_concatenations_pair_up_part_by_part(corpus):
    source = in_a_row(lines("ab"), lines("cde"))
    pairs, messages = dump(corpus, joined(source, in_a_row(lines("fg"), lines("hij"))))
    assert [pair["data"] + pair["classes"] for pair in pairs] == [[1, 6], [2, 7], [3, 8], [4, 9], [5, 10]]
    assert messages == ""
    swapped = joined(source, in_a_row(lines("hij"), lines("fg")))
    assert "file 1 of 's' has 2 lines, but that of 't' has 3" in dump(corpus, swapped, status=2)[1]


def test_line_counts_are_compared_in_both_directions_and_file_by_file(corpus):
    assert "'t' has no sequence 'line-2'" in dump(corpus, joined(lines("cde"), lines("ab")), status=2)[1]
    assert "leaves out 1 of the 3 sequences, such as 'line-2'" in dump(corpus, joined(lines("ab"), lines("cde")))[1]
    assert "paired across files" in dump(corpus, joined(lines(["ab", "cde"]), lines(["hij", "fg"])))[1]


def test_repeated_tags_pair_up_in_their_order_with_a_warning(corpus):
    corpus.write("tags", "x\nx\n")
    pairs, messages = dump(corpus, joined(lines("ab", seq_list_file="tags"), lines("fg", seq_list_file="tags")))
    assert [pair["data"] + pair["classes"] for pair in pairs] == [[1, 6], [2, 7]]
    assert "the member 't' repeats 1 tags, such as 'x'" in messages


def test_an_evaluation_set_says_what_it_leaves_out_once(project):
    project.write("tags", "line-1\nline-2\nline-99\n")
    messages = project.train("dev.partition_epoch=2").stderr
    assert messages.count("dev: partition_epoch or a filter leaves out") == 1
    assert "leaves out 3 of the 7 sequences" in messages
    messages = project.run("eval", "config.yaml", sets=["dev.seq_list_filter_file=tags"]).stderr
    assert "leaves out 5 of the 7 sequences" in messages
    assert "the corpus lacks 1 of its 3 tags, such as 'line-99'" in messages


def test_vocabularies_are_compared_by_their_labels(corpus):
    def having(*labels):
        return lines("ab", orth_vocab={"labels": labels})

    moved = "gives the label 'b' the id 0, but"
    assert moved in dump(corpus, in_a_row(having("a", "b"), having("b", "a")), status=2)[1]
    assert moved in dump(corpus, having("a", "b"), "--dataset", "dev", dev=having("b", "a"), status=2)[1]
    declared = {"data": {"vocab": {"labels": ["b", "a"]}}}
    assert moved in dump(corpus, having("a", "b"), extern_data=declared, status=2)[1]
    assert "differ in 1 of 3 labels" in dump(corpus, in_a_row(having("a", "b", "</s>"), having("a", "b", "<eos>")))[1]


@pytest.mark.parametrize(
    ("vocabulary", "warning"),
    [
        ("UNK\na \n\tb\n", None),
        (json.dumps(["UNK", "a", "b"], indent=2), None),
        ("UNK\na\nb\nc 12\n", "as 'c 12' does"),
        ("UNK\na\nb\n\nc\n", "vocab.txt:4: the empty line counts as a label"),
    ],
)
def test_slips_in_a_vocabulary_file_are_mended_or_named(corpus, vocabulary, warning):
    corpus.write("vocab.txt", vocabulary)
    sequences, messages = dump(corpus, lines("ab"))
    assert [sequence["data"] for sequence in sequences] == [[1], [2]]
    assert warning in messages if warning else messages == ""


def windows(**vocabulary):
    pieces = {"class": "SentencePieces", "model_file": str(ROOT / "tests/formats/fixtures/bpe.model"), **vocabulary}
    return {"class": "TextWindowsDataset", "corpus_file": "cde", "window": 2, "orth_vocab": pieces}


@pytest.mark.parametrize(
    ("dataset", "key"),
    [
        (lines("ab", tag_prefix="x", seq_list_file="fg"), "train.tag_prefix"),
        (lines("ab", fixed_random_seed=1), "train.fixed_random_seed"),
        (joined(lines("ab", partition_epoch=2), lines("fg")), "train.datasets.s.partition_epoch"),
        (joined(lines("ab"), lines("fg"), data_map={"data": ["s", "data"]}), "train.datasets.t"),
        (
            {"class": "VariableDataset", "from_epoch": {1: lines("ab"), 3: lines("fg")}, "period": 2},
            "train.from_epoch.3",
        ),
        (windows(enable_sampling=True), "train.orth_vocab"),
    ],
)
def test_an_option_without_effect_gets_one_warning_that_can_be_silenced(corpus, dataset, key):
    (warning,) = dump(corpus, dataset)[1].splitlines()
    assert f" {key}: " in warning
    assert warning.endswith("silence_warnings: [no_effect])")
    assert dump(corpus, dataset, silence_warnings=["no_effect"])[1] == ""


def test_an_unknown_warning_cannot_be_silenced(corpus):
    assert "did you mean 'no_effect'" in dump(corpus, lines("ab"), silence_warnings=["no_efect"], status=2)[1]


def test_every_warning_is_listed_and_explained():
    listed = set(re.findall(r'"(\w+)",', (ROOT / "src/base/notice.cpp").read_text()))
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*.cpp"))
    assert set(re.findall(r'warn_(?:once|first_time|few_times)\(\s*"(\w+)"', source)) <= listed
    table = (ROOT / "docs/reference/config.md").read_text().split("## Warnings")[1].split("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)) == listed


def tar_of_text():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return file.getvalue()


KINDS = {
    "xz": lzma.compress(b"a\n"),
    "bzip2": bz2.compress(b"a\n"),
    "zstd": b"\x28\xb5\x2f\xfd\x04\x58\x11\0\0a\n",
    "Parquet": b"PAR1\x15\x04\x15\x80\0PAR1",
    "UTF-16": "a b\nc\n".encode("utf-16-le"),
    "tar archive": tar_of_text(),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    "HDF5": (ROOT / "tests/formats/fixtures/kinds.hdf").read_bytes()[512:],
    "PyTorch checkpoint": (ROOT / "tests/formats/fixtures/kinds.pt").read_bytes(),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_of_another_kind_is_refused_by_its_name(corpus, kind):
    (corpus / "x").write_bytes(KINDS[kind])
    assert kind in dump(corpus, lines("x"), status=2)[1]


@pytest.mark.parametrize(
    "dataset",
    [
        lines("x.gz"),
        lines("ab", orth_vocab="x"),
        lines("ab", orth_vocab={"class": "SentencePieces", "model_file": "x"}),
        {"class": "TextDictDataset", "filename": "x", "vocab": "vocab.txt"},
        {"class": "HDFDataset", "files": "x"},
        {"class": "OggZipDataset", "path": "x", "audio": None, "targets": None},
        {"class": "ManifestDataset", "path": "x"},
    ],
)
def test_every_reader_names_a_file_of_another_kind(corpus, dataset):
    for name in "x", "x.gz":
        (corpus / name).write_bytes(KINDS["Parquet"])
    assert "it is a Parquet table" in dump(corpus, dataset, status=2)[1]


def test_a_config_of_another_kind_is_refused_by_its_name(project):
    (project / "a.yaml").write_bytes("a: 1".encode("utf-16"))
    project.write("b.py", "batch_size = 5000\n")
    assert "it is UTF-16" in project.run("check", "a.yaml", status=2).stderr
    assert "it is Python" in project.run("check", "b.py", status=2).stderr


def test_text_may_start_like_another_kind(corpus):
    corpus.write("x", "BZh PAR1\n")
    assert dump(corpus, lines("x", orth_vocab="Utf8ByteTargets"))[0][0]["data"] == list(b"BZh PAR1")


def test_an_endless_line_is_refused_before_its_end(corpus):
    corpus.write("config.yaml", json.dumps({"train": lines("/dev/stdin")}))
    with subprocess.Popen(["cat", "/dev/zero"], stdout=subprocess.PIPE) as endless:
        process = corpus.start("dump-dataset", "config.yaml", stdin=endless.stdout, limits=[f"--fsize={100 << 20}"])
        assert "longer than the limit of 64 MiB" in process.communicate(timeout=600)[1]
        endless.kill()
    (corpus / "v.gz").write_bytes(gzip.compress(bytes(65 << 20), 1))
    assert "v.gz:1: the line is longer" in dump(corpus, lines("ab", orth_vocab="v.gz"), status=2)[1]


def test_a_dumped_text_dict_has_the_texts_as_they_were_written(corpus):
    corpus.write("config.yaml", json.dumps({"train": lines("ab", orth_vocab={"labels": ["UNK", "a"]})}))
    text = corpus.run("dump-dataset", "config.yaml", "--format", "text_dict").stdout
    assert text == "{\n'line-0': 'a',\n'line-1': 'b',\n}\n"


def test_a_tag_stays_text_in_messages(corpus):
    corpus.write("x.py", repr({"\x1b[31m\x9b\nerror: made up": "unheard"}))
    dataset = {"class": "TextDictDataset", "filename": "x.py", "item_format": "single", "vocab": "vocab.txt"}
    (message,) = dump(corpus, dataset, status=2)[1].splitlines()
    assert r"'\x1b[31m\x9b\x0aerror: made up'" in message
