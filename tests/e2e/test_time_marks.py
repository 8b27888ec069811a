"""Time marks, alignments and long recordings, with a model without weights that hears four tones as four labels."""

import json
import os
import random
import re

import numpy as np
import pytest
from small_corpora import as_wav, write

RATE = 8000
PITCHES = {"a": 324, "b": 799, "<": 1494, " ": 2511}
TONE, GAP = 0.08, 0.04
MODEL = """
vars:
  audio: {sample_rate: 8000, resample: true, peak_normalization: false}
  letters: {class: CharacterTargets, labels: [a, b, <, " "]}
extern_data: {data: {audio: "${audio}"}, classes: {vocab: "${letters}"}}
network:
  bands:   {class: log_mel, from: data, out_dim: 4, sampling_rate: 8000}
  pooled:  {class: pool, from: bands, mode: max, pool_size: 2}
  loudest: {class: reduce, from: pooled, mode: max, axis: feature}
  zero:    {class: combine, from: [loudest, 0], kind: mul}
  blank:   {class: combine, from: [zero, 1.5], kind: add}
  joined:  {class: concat, from: [pooled, blank]}
  logits:  {class: combine, from: [joined, 5], kind: mul}
  best:    {class: ctc_search, from: logits, vocab_of: classes}
  aligned: {class: ctc_align, from: logits, target: classes}
outputs: {words: best}
batch_size: 10000000
"""
DEV = "dev={class: ManifestDataset, path: all.jsonl, audio: '${audio}', targets: '${letters}'}"
ALIGN = "outputs.words=aligned"


def speak(project, name, words, pause=0.3, rate=RATE):
    """Writes a recording, and gives each word with its start and end."""
    time = np.arange(round(TONE * rate)) / rate
    parts, marks = [], []
    for word in words:
        parts.append(np.zeros(round(pause * rate)))
        start = sum(map(len, parts)) / rate
        for letter in word + " ":
            parts += [0.5 * np.sin(np.pi * time / TONE) ** 2 * np.sin(2 * np.pi * PITCHES[letter] * time)]
            parts += [np.zeros(round(GAP * rate))]
        marks.append((word, start, start + len(word) * (TONE + GAP) - GAP))
    write(project / name, as_wav(np.concatenate(parts), rate))
    return marks


def some_words(count):
    rng = random.Random(count)
    return ["".join(rng.choices("ab", k=rng.randint(1, 4))) for _ in range(count)]


@pytest.fixture
def tones(project):
    project.write("config.yaml", MODEL)
    return project


def forward(project, *args, **options):
    return project.run("forward", "config.yaml", *args, **options)


def check_ctm(text, marks, tag, offset=0.0):
    lines = [line.split() for line in text.splitlines()]
    assert [(line[0], line[1], line[4]) for line in lines] == [(tag, "1", word) for word, _, _ in marks]
    for line, (_, start, end) in zip(lines, marks, strict=True):
        assert float(line[2]) == pytest.approx(offset + start, abs=0.035)
        assert float(line[2]) + float(line[3]) == pytest.approx(offset + end, abs=0.035)
        assert 0.3 < float(line[5]) <= 1


@pytest.mark.device
@pytest.mark.parametrize(
    "sets",
    [
        [],
        ["network.best.beam_size=3"],
        ["network.best.synchronous=label"],
        ["network.best.words={lexicon: words.txt, unknown_score: -1}"],
        ["network.aligned.target=best", ALIGN],
        [
            "network.again={class: rerank, from: best, weights: {best.score: 1}, vocab_of: classes}",
            "outputs.words=again",
        ],
    ],
)
def test_every_ctc_search_gives_words_their_times(tones, sets):
    marks = speak(tones, "my talk.wav", ["ab", "b", "aab"], rate=16000)
    tones.write("words.txt", "ab a b\nb b\n")
    check_ctm(forward(tones, "--input", "my talk.wav", "--format", "ctm", sets=sets).stdout, marks, "my_talk.wav")


def test_a_segment_has_the_name_and_the_times_of_its_recording(tones):
    marks = speak(tones, "talk.wav", ["ab", "b", "aab", "a"])
    cut = marks[2][1] - 0.2
    entries = [
        {"id": "late", "offset": cut, "text": "aab a"},
        {"id": "early", "offset": 0, "duration": cut, "text": "ab b"},
    ]
    tones.write("all.jsonl", "".join(json.dumps({"audio": "talk.wav", **entry}) + "\n" for entry in entries))
    for sets in [DEV], [DEV, ALIGN]:
        check_ctm(forward(tones, "--format", "ctm", sets=sets).stdout, marks, "talk.wav")
    check_ctm(forward(tones, "--format", "ctm", "--input", "all.jsonl", sets=[ALIGN]).stdout, marks, "talk.wav")
    perturbed = [DEV, "vars.audio.speed_perturbation=[0.9]"]
    assert "time marks wrong" in forward(tones, "--format", "ctm", sets=perturbed, status=2).stderr


@pytest.mark.device
def test_a_target_that_does_not_fit_is_named_and_the_rest_go_on(tones):
    marks = speak(tones, "talk.wav", ["ab"])
    entries = [{"id": "long", "text": "ab" * 99}, {"id": "fine", "text": "ab"}]
    tones.write("all.jsonl", "".join(json.dumps({"audio": "talk.wav", **entry}) + "\n" for entry in entries))
    result = forward(tones, "--format", "ctm", sets=[DEV, ALIGN])
    assert "'long': its 198 labels have no alignment with its 32 frames" in result.stderr
    check_ctm(result.stdout, marks, "fine")


def test_an_alignment_is_a_target_for_another_loss(tones):
    speak(tones, "talk.wav", ["ab", "b"])
    tones.write("all.jsonl", json.dumps({"audio": "talk.wav", "text": "ab b "}))
    sets = [DEV, "losses.wrong={class: frame_error, from: logits, target: aligned}"]
    assert tones.run("eval", "config.yaml", sets=sets).stdout == "dev_loss_wrong 0\n"


def test_features_need_their_frame_rate(project):
    rows = [[9 * (label == best) for label in range(3)] for best in (2, 0, 0, 2, 1)]
    project.write(
        "config.yaml",
        json.dumps(
            {
                "dev": {"class": "StaticDataset", "data": [{"data": [[float(x) for x in row] for row in rows]}]},
                "extern_data": {"classes": {"vocab": {"labels": ["yes", "no"]}}},
                "batch_size": 9,
                "outputs": {"words": "best"},
                "network": {"best": {"class": "ctc_search", "from": "data", "vocab_of": "classes"}},
            }
        ),
    )
    assert "--frame-rate" in forward(project, "--format", "ctm", status=2).stderr
    lines = forward(project, "--format", "ctm", "--frame-rate", 100).stdout
    assert lines == "seq-0 1 0.010 0.020 yes 1.000\nseq-0 1 0.040 0.010 no 1.000\n"


def test_subtitles_have_short_lines_and_keep_text_as_text(tones):
    words = [*some_words(40), "<b"]
    marks = speak(tones, "talk.wav", words, pause=0.02)
    cues = [
        cue.split("\n") for cue in forward(tones, "--input", "talk.wav", "--format", "srt").stdout.strip().split("\n\n")
    ]
    assert [cue[0] for cue in cues] == [str(number + 1) for number in range(len(cues))]
    assert " ".join(line for cue in cues for line in cue[2:]).split() == words
    assert {len(cue) - 2 for cue in cues} <= {1, 2}
    assert max(len(line) for cue in cues for line in cue[2:]) <= 42
    times = [
        float(s) + 60 * int(m)
        for cue in cues
        for m, s in re.findall(r"00:(\d\d):(\d\d\.\d{3})", cue[1].replace(",", "."))
    ]
    assert len(times) == 2 * len(cues) >= 6
    assert times == sorted(times)

    vtt = forward(tones, "--input", "talk.wav", "--format", "vtt").stdout
    assert vtt.startswith("WEBVTT\n\n00:00:00.0")
    assert vtt.endswith("&lt;b\n\n")

    grid = forward(tones, "--input", "talk.wav", "--format", "textgrid").stdout
    intervals = re.findall(r'xmin = (.*)\n *xmax = (.*)\n *text = "(.*)"', grid)
    assert f"intervals: size = {len(intervals)}\n" in grid
    assert [start for start, _, _ in intervals[1:]] == [end for _, end, _ in intervals[:-1]]
    assert [(text, float(start)) for start, _, text in intervals if text] == [
        (word, pytest.approx(start, abs=0.035)) for word, start, _ in marks
    ]


def test_a_folder_of_recordings_gives_a_folder_of_subtitles(tones):
    speak(tones, "talks/one.wav", ["a"])
    speak(tones, "talks/more/two.wav", ["b"])
    assert forward(tones, "--input", "talks").stdout.split() == ["b", "a"]
    assert "name a folder" in forward(tones, "--input", "talks", "--format", "srt", status=2).stderr
    forward(tones, "--input", "talks", "--format", "srt", "--output", "subtitles/")
    assert (tones / "subtitles/more/two.srt").read_text().endswith("\nb\n\n")
    assert (tones / "subtitles/one.srt").read_text().endswith("\na\n\n")


@pytest.mark.parametrize("pause", [0.02, 0.7, 9])
def test_windows_give_the_words_and_times_of_the_whole_recording(tones, pause):
    words = some_words(8 if pause == 9 else 90)
    marks = speak(tones, "long.wav", words, pause)
    tones.write("all.jsonl", json.dumps({"id": "long.wav", "audio": "long.wav", "text": " ".join(words)}))
    tones.write("words.txt", "".join(f"{word} {' '.join(word)}\n" for word in set(words)))
    for name, sets in (
        ("long.wav", []),
        ("long.wav", ["network.best.words={lexicon: words.txt}"]),
        ("all.jsonl", [ALIGN]),
    ):
        check_ctm(
            forward(tones, "--input", name, "--format", "ctm", "--window", 7, sets=sets).stdout, marks, "long.wav"
        )
    assert forward(tones, "--input", "long.wav").stdout == " ".join(words) + "\n"
    with (
        (tones / "long.wav").open("rb") as pipe,
        tones.start("forward", "config.yaml", "--input", "-", stdin=pipe) as run,
    ):
        assert run.stdout.read().split() == words


def test_windows_also_join_a_text_without_spaces(tones):
    word = "".join(some_words(150))
    speak(tones, "long.wav", [word])
    assert forward(tones, "--input", "long.wav", "--window", 5).stdout == word + "\n"


def test_a_text_that_is_too_long_for_a_long_recording_is_named(tones):
    speak(tones, "long.wav", some_words(20))
    tones.write("all.jsonl", json.dumps({"audio": "long.wav", "text": "ab" * 999}))
    result = forward(tones, "--input", "all.jsonl", "--format", "ctm", "--window", 5, sets=[ALIGN])
    assert result.stdout == ""
    assert "of its 1998 labels fit into its frames" in result.stderr


def test_memory_does_not_grow_with_the_recording(tones):
    def peak_megabytes(words):
        speak(tones, "long.wav", ["ab"] * words, pause=30)
        with tones.start("forward", "config.yaml", "--input", "long.wav") as process:
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0, process.stderr.read()
        return usage.ru_maxrss >> 10

    # The samples of the longer one alone are 58 MB.
    assert peak_megabytes(60) < peak_megabytes(3) + 15
