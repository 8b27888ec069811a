"""Follows the README and the guides on tiny data, and checks the links of all pages.

A block whose first line is a comment with a file's name is saved as that file. Blocks marked `sh`, and the lines after
`$ ` in those marked `console`, are run. One marked `bash` needs what a test does not have, such as a GPU or a network.
"""

import os
import re
import subprocess

import pytest
import small_corpora
from conftest import ROOT, RTRAIN
from small_corpora import DIGITS, spoken, texts, write
from tiny_models import unpack

GUIDES = [ROOT / "README.md", *sorted((ROOT / "docs/guides").iterdir())]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# `import` takes a folder of this name before it asks the hub.
STAND_INS = {
    "openai/whisper-tiny": "whisper",
    "facebook/wav2vec2-base-960h": "wav2vec2",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
    "distilbert/distilgpt2": "gpt2",
    "google-t5/t5-small": "t5",
}


def steps_of(page):
    """Pairs of a file's name, or None for commands, and the text."""
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        if named := re.match(r"# (\S+\.(yaml|py))\n", text):
            yield named[1], text
        elif language == "sh":
            yield None, text
        elif language == "console":
            yield None, "\n".join(re.findall(r"^\$ (.*)", text, re.MULTILINE))


def add_the_readers_files(project):
    small_corpora.for_recipes(project)
    small_corpora.recordings(project / "recordings")
    small_corpora.parallel_text(project / "corpus")
    write(project / "talk.wav", spoken("one two", 16000))
    write(
        project / "words.arpa",
        ["\\data\\", "ngram 1=12", "\\1-grams:", *(f"-1 {word}" for word in ["<s>", "</s>", *DIGITS]), "\\end\\"],
    )
    for part, count in small_corpora.PARTS.items():
        write(project / f"text/{part}.txt", texts(10 * count, part))
    write(project / "chats.jsonl", [f'{{"prompt": "{word}", "completion": " {word}"}}' for word in DIGITS])
    write(project / "letters.txt", ["<pad>", "<unk>", "|", *"abcdefghijklmnopqrstuvwxyz"])
    write(project / "nbest.py", ['{"a": [(-1.0, "one two"), (-2.0, "one too")]}'])
    for name, variant in STAND_INS.items():
        unpack(project, variant)
        (project / name).parent.mkdir()
        (project / variant).rename(project / name)
    # The data is there already.
    write(project / "scripts/get-data", ["#!/bin/sh", 'test -d "data/$1"'])
    (project / "scripts/get-data").chmod(0o755)
    (project / "build").mkdir()
    (project / "build/rtrain").symlink_to(RTRAIN)


@pytest.mark.parametrize("page", [page for page in GUIDES if any(steps_of(page))], ids=lambda page: page.stem)
def test_a_guide_can_be_followed(project, page):
    add_the_readers_files(project)
    environment = os.environ | {
        "PATH": f"{project / 'build'}:{os.environ['PATH']}",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    for name, text in steps_of(page):
        if name:
            project.write(name, text)
            continue
        command = ["bash", "-exc", text]
        done = subprocess.run(command, cwd=project.folder, env=environment, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr.decode(errors="replace")


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
