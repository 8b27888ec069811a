"""One corpus in every format. Lhotse and PyArrow wrote the files in tests/fixtures/corpora."""

import csv
import gzip
import json
import shutil
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pytest
import soundfile
from conftest import ROOT, RTRAIN

RATE = 8000
SEGMENTS = [
    ("first", "left", 0.0, 0.125, 'say "één", twice'),
    ("second", "left", 0.25, 0.5, "a <b> & c"),
    ("third", "right", 0.0625, 0.25, "the end"),
]
needs_arrow = pytest.mark.skipif(
    not (Path(RTRAIN).parent / "parts/librtrain_arrow.so").exists(), reason="no Arrow part"
)


def samples_of(project, recording, start=0.0, end=0.5):
    return soundfile.read(project / f"{recording}.wav", dtype="float32")[0][int(start * RATE) : int(end * RATE)]


@pytest.fixture
def corpus(project):
    shutil.copytree(ROOT / "tests/fixtures/corpora", project.folder, dirs_exist_ok=True)
    nemo = [{"audio_filepath": f"{r}.wav", "offset": s, "duration": e - s, "text": t} for _, r, s, e, t in SEGMENTS]
    project.write("nemo.json", "".join(json.dumps(entry) + "\n" for entry in nemo))

    (project / "voice/clips").mkdir(parents=True)
    (project / "plain").mkdir()
    for name, recording, start, end, text in SEGMENTS:
        for folder in "voice/clips", "plain":
            soundfile.write(project / f"{folder}/{name}.wav", samples_of(project, recording, start, end), RATE, "FLOAT")
        project.write(f"plain/{name}.txt", f"\ufeff{text}\r\n")
    rows = [f"x\t{name}.wav\t{text}\t" for name, *_, text in SEGMENTS]
    project.write("voice/train.tsv", "\ufeff" + "\r\n".join(["client_id\tpath\tsentence\tage", *rows]))
    with (project / "table.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [(name, f"{r}.wav", s, e - s, text) for name, r, s, e, text in SEGMENTS]
        csv.writer(file).writerows([("id", "audio", "offset", "duration", "text"), rows[0], (), *rows[1:]])

    def recording_element(name):
        segments = (
            f'<segment name="{n}" start="{s}" end="{e}"><orth>\n {escape(t)} </orth></segment>\n'
            for n, r, s, e, t in SEGMENTS
            if r == name
        )
        return f'<recording name="{name}" audio="{name}.wav">\n{"".join(segments)}</recording>'

    head = '<?xml version="1.0" encoding="ISO-8859-1"?>\n<corpus name="c">'
    project.write("more.xml", f"{head}{recording_element('right')}</corpus>")
    xml = f'{head}<subcorpus name="s">{recording_element("left")}</subcorpus><include file="more.xml"/></corpus>'
    (project / "bliss.xml.gz").write_bytes(gzip.compress(xml.encode("latin-1")))
    return project


def dump(project, dataset, *args, status=0):
    project.write("config.yaml", f"train: {{{dataset}}}\n")
    result = project.run("dump-dataset", "config.yaml", "--format", "jsonl", *args, status=status)
    return list(map(json.loads, result.stdout.splitlines())) if status == 0 else result.stderr


def dump_audio(project, dataset, audio="", **options):
    return dump(
        project, f"{dataset}, audio: {{peak_normalization: false, {audio}}}, targets: Utf8ByteTargets", **options
    )


NAMES = [name for name, *_ in SEGMENTS]


@pytest.mark.parametrize(
    ("dataset", "tags"),
    [
        ("class: ManifestDataset, path: nemo.json", ["left.wav", "left.wav@0.25", "right.wav@0.0625"]),
        ("class: ManifestDataset, path: voice/train.tsv", [f"{name}.wav" for name in NAMES]),
        ("class: ManifestDataset, path: plain", NAMES),
        ("class: KaldiDataset, path: kaldi, audio_folder: .", NAMES),
        ("class: LhotseDataset, path: cuts.jsonl.gz", NAMES),
        ("class: LhotseDataset, path: whole.jsonl.gz, sequences: supervisions", NAMES),
        ("class: BlissDataset, path: bliss.xml.gz", ["c/s/left/first", "c/s/left/second", "c/right/third"]),
        pytest.param("class: ManifestDataset, path: table.csv", NAMES, marks=needs_arrow),
        pytest.param("class: ParquetDataset, path: hub.parquet, cache_megabytes: 0", NAMES, marks=needs_arrow),
    ],
)
def test_every_format_gives_the_same_samples_and_texts(corpus, dataset, tags):
    found = dump_audio(corpus, dataset)
    assert [entry["seq_tag"] for entry in found] == tags
    for entry, (_, recording, start, end, text) in zip(found, SEGMENTS, strict=True):
        assert bytes(entry["classes"]).decode() == text
        np.testing.assert_array_equal(np.float32(entry["data"]).ravel(), samples_of(corpus, recording, start, end))
    by_length = dump_audio(corpus, f"{dataset}, seq_ordering: sorted")
    assert [entry["seq_tag"] for entry in by_length] == [tags[0], tags[2], tags[1]]


@needs_arrow
def test_a_table_may_be_as_a_spreadsheet_saves_it(corpus):
    corpus.write("SHEET.CSV", "Path, Sentence, Name\r\nleft.wav, a b, x\r\n,,\r\n")
    dataset = "class: ManifestDataset, path: SHEET.CSV, tag_key: Name"
    assert [(entry["seq_tag"], entry["raw"]) for entry in dump(corpus, dataset)] == [("x", "a b")]
    corpus.write("SHEET.CSV", "path;sentence\nleft.wav;a, b\n")
    assert "with commas between" in dump(corpus, dataset, status=2)
    corpus.write("sheet.tsv", '"path"\t"sentence"\n')
    assert "quotes are ordinary text" in dump(corpus, "class: ManifestDataset, path: sheet.tsv", status=2)


def texts_of(entries, key):
    return [bytes(entry[key]).decode() for entry in entries]


def test_texts_come_from_bliss_from_two_files_and_from_tabs(corpus):
    texts = [text for *_, text in SEGMENTS]
    assert (
        texts_of(dump(corpus, "class: LmDataset, corpus_file: bliss.xml.gz, orth_vocab: Utf8ByteTargets"), "data")
        == texts
    )
    assert texts_of(dump_audio(corpus, "class: LhotseDataset, path: whole.jsonl.gz"), "classes")[0] == " ".join(
        texts[:2]
    )
    corpus.write("en", "\r\n".join(texts))
    corpus.write("de", "\n".join(NAMES) + "\n")
    corpus.write("both", "\n\n".join(f"{text}\t{name}" for text, name in zip(texts, NAMES, strict=True)))
    for files in "source: en, target: de", "source: both":
        found = dump(corpus, f"class: ParallelTextDataset, {files}, vocab: Utf8ByteTargets")
        assert (texts_of(found, "data"), texts_of(found, "classes")) == (texts, NAMES)
    assert "must pair up" in dump(
        corpus, "class: ParallelTextDataset, source: en, target: both, vocab: Utf8ByteTargets", status=2
    )


@needs_arrow
def test_parquet_has_text_columns_and_names_what_is_missing(corpus):
    columns = "data: {column: translation.en, vocab: Utf8ByteTargets}, "
    columns += "classes: {column: translation.de, vocab: Utf8ByteTargets}"
    found = dump(corpus, f"class: ParquetDataset, path: [hub.parquet, hub.parquet], columns: {{{columns}}}")
    assert texts_of(found, "classes") == NAMES * 2
    assert "has no column 'words', only id" in dump_audio(
        corpus, "class: ParquetDataset, path: hub.parquet, text_key: words", status=2
    )
    (corpus / "cut.parquet").write_bytes((corpus / "hub.parquet").read_bytes()[:-99])
    assert "cut.parquet: " in dump_audio(corpus, "class: ParquetDataset, path: cut.parquet", status=2)


KALDI = "class: KaldiDataset, path: kaldi, audio_folder: ."
CUT = json.loads(gzip.decompress((ROOT / "tests/fixtures/corpora/cuts.jsonl.gz").read_bytes()).splitlines()[0])
PIPED = {**CUT["recording"], "sources": [{"type": "command", "channels": [0], "source": "touch ran"}]}


@pytest.mark.parametrize(
    ("file", "content", "dataset", "message"),
    [
        ("kaldi/wav.scp", "left left.wav\nright touch ran |", KALDI, "wav.scp:2: this is a command"),
        ("kaldi/wav.scp", "left left.wav", KALDI, "segments:3: the recording 'right' is not in"),
        (
            "kaldi/segments",
            "\nfirst left 0.25 2",
            KALDI,
            "segments:2: the segment from 0.25 s to 2.000 s lies beyond the end",
        ),
        ("kaldi/segments", "first left 0.3 0.2", KALDI, "segments:1: a segment cannot run from"),
        ("kaldi/segments", "first left 0 -1", KALDI, "text:2: 'second' is not in"),
        ("kaldi/text", "first a\nfirst b", KALDI, "text:2: 'first' already stands in line 1"),
        (
            "x",
            json.dumps({**CUT, "recording": PIPED}),
            "class: LhotseDataset, path: x",
            "x:1: the recording's source is of the type command",
        ),
        (
            "x",
            json.dumps({**CUT, "type": "MixedCut"}),
            "class: LhotseDataset, path: x",
            "x:1: only cuts of the type MonoCut",
        ),
        (
            "x",
            json.dumps({**CUT, "duration": 0.01}),
            "class: LhotseDataset, path: x",
            "x:1: the supervision 'first' reaches beyond",
        ),
        ("x", '<corpus name="c">\n<recording>\n</corpus>', "class: BlissDataset, path: x", "x:3: this is no valid XML"),
        ("x", '<corpus name="c"><include file="x"/></corpus>', "class: BlissDataset, path: x", "include itself"),
        (
            "x",
            '<corpus>\n<recording audio="left.wav">\n<segment start="7"><orth/></segment></recording></corpus>',
            "class: BlissDataset, path: x",
            "x:3: the segment from 7 s on",
        ),
        ("x.tsv", "path\tsentence\n\ngone.wav\ta", "class: ManifestDataset, path: x.tsv", "x.tsv:3: there is no file"),
        ("plain/extra.wav", "", "class: ManifestDataset, path: plain", "extra.wav: has no transcript"),
        pytest.param(
            "x.csv",
            'audio,text\nleft.wav,"a\nb"\n\ngone.wav,c',
            "class: ManifestDataset, path: x.csv",
            "x.csv:5: there is no file",
            marks=needs_arrow,
        ),
        pytest.param(
            "x.csv",
            "audio,text\nleft.wav,a, b\n",
            "class: ManifestDataset, path: x.csv",
            "x.csv:2: has 3 columns",
            marks=needs_arrow,
        ),
        pytest.param(
            "x.csv",
            'audio,text\nleft.wav,"a\nright.wav,b\n',
            "class: ManifestDataset, path: x.csv",
            "x.csv:2: a quote is never closed",
            marks=needs_arrow,
        ),
        pytest.param(
            "x.csv",
            "audio;text\nleft.wav;a\n",
            "class: ManifestDataset, path: x.csv",
            "needs commas",
            marks=needs_arrow,
        ),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(corpus, file, content, dataset, message):
    corpus.write(file, content)
    assert message in dump_audio(corpus, dataset, status=2)
    assert not (corpus / "ran").exists()


def test_a_channel_is_picked_by_the_entry_or_by_the_config(corpus):
    left, right = samples_of(corpus, "left"), samples_of(corpus, "right")
    soundfile.write(corpus / "both.wav", np.stack([left, right], 1), RATE, "FLOAT")
    corpus.write(
        "x.jsonl", '{"audio": "both.wav", "text": "", "channel": 0, "id": 1}\n{"audio": "both.wav", "text": ""}'
    )
    found = dump_audio(corpus, "class: ManifestDataset, path: x.jsonl", "channel: 1")
    np.testing.assert_array_equal([np.float32(entry["data"]).ravel() for entry in found], [left, right])
    assert "has no channel 2" in dump_audio(corpus, "class: ManifestDataset, path: x.jsonl", "channel: 2", status=2)


def test_noise_is_added_at_its_ratio_and_a_room_keeps_the_direct_sound_in_place(corpus):
    dataset, dry = "class: KaldiDataset, path: kaldi, audio_folder: .", samples_of(corpus, "left", 0.25)
    corpus.write("noises.txt", "right.wav\r\n")
    noise = "noise: {path: noises.txt, snr: {min: 10, max: 10}, probability: 1}"
    added = np.ravel(dump_audio(corpus, dataset, noise)[1]["data"]) - dry
    assert 10 * np.log10(np.sum(dry**2) / np.sum(added**2)) == pytest.approx(10, abs=0.01)
    assert dump_audio(corpus, dataset, noise) == dump_audio(corpus, dataset, noise)

    (corpus / "rooms").mkdir()
    response = [0, 0.1, 0.8, 0, 0, -0.4]
    soundfile.write(corpus / "rooms/hall.wav", response, RATE, "FLOAT")
    wet = np.convolve(dry, response)[2 : 2 + len(dry)]
    found = dump_audio(corpus, dataset, "reverb: {path: rooms, probability: 1}")[1]["data"]
    np.testing.assert_allclose(np.ravel(found), wet * np.linalg.norm(dry) / np.linalg.norm(wet), atol=1e-5)
