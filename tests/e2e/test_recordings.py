"""Recordings as they really come: cut off, chained, piped, at other rates, and as segments."""

import io
import json
import struct
import zipfile

import numpy as np
import pytest
import soundfile

RATE = 8000
MANIFEST = "train: {class: ManifestDataset, path: all.jsonl, audio: {peak_normalization: false}}\n"
FRONT_END = """
dev: {class: ManifestDataset, path: all.jsonl}
network: {features: {class: log_mel, from: data, out_dim: 4, sampling_rate: 16000}}
outputs: {features: features}
batch_size: 1000000
"""


def recording(seconds, kind="WAV", rate=RATE):
    """A rising tone, so that no two parts are alike."""
    time = np.arange(round(seconds * rate)) / rate
    file = io.BytesIO()
    soundfile.write(file, 0.5 * np.sin(600 * time * time), rate, format=kind)
    return file.getvalue()


def write_manifest(project, *entries):
    project.write("all.jsonl", "".join(json.dumps(entry) + "\n" for entry in entries))


def dump(project, audio, *entries, status=0):
    """The samples of each entry by its tag, and the messages."""
    (project / "a").write_bytes(audio)
    write_manifest(project, *({"audio": "a", **entry} for entry in entries or [{}]))
    project.write("config.yaml", MANIFEST)
    result = project.run("dump-dataset", "config.yaml", "--format", "jsonl", status=status)
    lines = map(json.loads, result.stdout.splitlines())
    return {line["seq_tag"]: np.array(line["data"]).ravel() for line in lines}, result.stderr


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3"])
def test_a_segment_has_the_samples_of_its_place_in_the_file(project, kind):
    entries = [{}, {"offset": 0, "duration": 1, "id": "first"}, {"offset": "4.5", "duration": "0.25"}, {"offset": 4}]
    samples, messages = dump(project, recording(5, kind), *entries, {"offset": 0, "duration": 4.996, "id": "all"})
    assert "warning" not in messages
    assert len(samples["a"]) == 5 * RATE
    for tag, start, end in [("first", 0, 1), ("a@4.5", 4.5, 4.75), ("a@4", 4, 5), ("all", 0, 5)]:
        np.testing.assert_allclose(samples[tag], samples["a"][int(start * RATE) : int(end * RATE)], atol=1e-5)


def test_a_segment_must_lie_in_the_file(project):
    assert "from 2 s on lies beyond the end" in dump(project, recording(1), {"offset": 2}, status=2)[1]
    assert "'offset' must be a number" in dump(project, recording(1), {"offset": "0:01"}, status=2)[1]
    assert "has 0.500 s from the offset on" in dump(project, recording(1), {"offset": 0.5, "duration": 1})[1]


def test_a_duration_is_compared_with_the_recording(project):
    assert dump(project, recording(1.04), {"duration": 1.0})[1] == ""
    samples, messages = dump(project, recording(3), *({"duration": 1, "id": i} for i in range(9)))
    assert len(samples["0"]) == 3 * RATE
    assert messages.count("has 3.000 s, but the entry") == 5
    assert "further cases are not shown" in messages


@pytest.mark.parametrize("kind", ["WAV", "AIFF", "AU", "NIST", "RF64", "W64", "MP3"])
def test_a_recording_that_is_shorter_than_its_header_says_is_reported(project, kind):
    whole = recording(3, kind)
    assert dump(project, whole)[1] == ""
    assert "a: is cut off" in dump(project, whole[: len(whole) * 2 // 3])[1]


def test_an_ogg_file_is_read_to_the_end_of_its_chain(project):
    first, second = recording(1, "OGG"), recording(2, "OGG")
    samples, messages = dump(project, first + second + first, {"duration": 4}, {"offset": 2.5, "duration": 1})
    assert messages == ""
    parts = [soundfile.read(io.BytesIO(link))[0] for link in (first, second, first)]
    np.testing.assert_allclose(samples["a"], np.concatenate(parts), atol=1e-5)
    np.testing.assert_allclose(samples["a@2.5"], samples["a"][20000:28000], atol=1e-5)
    assert "chains Ogg streams of 8000 Hz" in dump(project, first + recording(1, "OGG", 16000), status=2)[1]
    assert "cut off within an Ogg page" in dump(project, second[:-50], status=2)[1]
    long = recording(20, "OGG")
    assert "has no last page" in dump(project, long[: long.rindex(b"OggS")])[1]


def test_an_mp3_file_without_a_length_is_read_to_its_end(project):
    file = io.BytesIO()
    noise = np.random.default_rng(1).uniform(-0.5, 0.5, RATE)
    soundfile.write(file, np.concatenate([noise, np.zeros(3 * RATE)]), RATE, format="MP3")
    whole = file.getvalue()
    samples, messages = dump(project, whole[whole.index(whole[:2], whole.index(b"Xing") + 150) :])
    assert "warning" not in messages
    assert 4 * RATE <= len(samples["a"]) < 4.3 * RATE


def test_a_wav_file_whose_lengths_were_never_filled_in_is_read_whole(project):
    whole = recording(1)
    for riff, data in [(36, 0), (0, 0), (0xFFFFFFFF, 0xFFFFFFFF), (0x7FFFF024, 0x7FFFF000)]:
        samples, messages = dump(
            project, b"RIFF" + struct.pack("<I", riff) + whole[8:40] + struct.pack("<I", data) + whole[44:]
        )
        assert (len(samples["a"]), messages) == (RATE, "")
    assert dump(project, whole + b"LIST\4\0\0\0INFO")[1] == ""
    assert "16000 bytes more than its header states" in dump(project, whole + whole[44:])[1]


def test_what_is_no_recording_is_refused_by_its_name(project):
    assert "but it is an MP4 or M4A file" in dump(project, b"\0\0\0\x20ftypM4A " + bytes(99), status=2)[1]
    assert "it is text" in dump(project, b"one two three\n", status=2)[1]


def test_the_rate_of_a_recording_is_compared_with_the_front_end_and_with_the_others(project):
    for rate in 8000, 16000:
        (project / f"{rate}.wav").write_bytes(recording(1, rate=rate))
    write_manifest(project, {"audio": "16000.wav"}, {"audio": "8000.wav"})
    project.write("config.yaml", FRONT_END)
    assert "'8000.wav' is sampled at 8000 Hz, but config.yaml:3" in project.run("forward", "config.yaml").stderr
    assert "but that of '16000.wav' is 16000" in project.run("dump-dataset", "config.yaml", "--dataset", "dev").stderr

    assert "is sampled at 8000 Hz" in project.run("check", "config.yaml", sets=["dev.audio.sample_rate=8000"]).stderr

    converted = project.run("forward", "config.yaml", sets=["dev.audio={sample_rate: 16000, resample: true}"])
    given = project.run("forward", "config.yaml", "--input", "16000.wav", "8000.wav")
    assert "warning" not in converted.stderr
    assert "is converted from 8000 Hz" in given.stderr
    for result in converted, given:
        assert [len(json.loads(line)["features"]) for line in result.stdout.splitlines()] == [98, 98]


def test_a_recording_may_come_through_a_pipe(project):
    (project / "a.flac").write_bytes(recording(1, "FLAC", 16000))
    project.write("config.yaml", FRONT_END)
    process = project.start("forward", "config.yaml", "--input", "a.flac", "-")
    process.stdin.buffer.write((project / "a.flac").read_bytes())
    from_file, from_pipe = map(json.loads, process.communicate(timeout=600)[0].splitlines())
    assert from_pipe == {**from_file, "seq_tag": "-"}


def test_a_zip_of_texts_alone_needs_no_files(project):
    with zipfile.ZipFile(project / "z.zip", "w") as archive:
        archive.writestr("z.txt", repr([{"seq_name": "s", "text": "b a", "duration": 1.0}]))
    project.write("config.yaml", "train: {class: OggZipDataset, path: z.zip, audio: null, targets: vocab.txt}")
    line = json.loads(project.run("dump-dataset", "config.yaml", "--format", "jsonl").stdout)
    assert (line["seq_tag"], line["classes"]) == ("s", [2, 1])
    refused = project.run("dump-dataset", "config.yaml", sets=["train.audio={features: raw}"], status=2)
    assert "has no 'file'" in refused.stderr
