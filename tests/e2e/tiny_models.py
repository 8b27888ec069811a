"""The tiny models of scripts/peer/make_tiny_models.py, with what `transformers` computes for them."""

import json
import struct
import zipfile

import numpy as np
from conftest import ROOT

ARCHIVE = zipfile.ZipFile(ROOT / "tests/fixtures/tiny_models.zip")
VARIANTS = sorted({name.split("/")[0] for name in ARCHIVE.namelist() if "/" in name})
CONFIG = "imported/model.yaml"
# One step that subtracts the gradient.
PLAIN_STEP = ["optimizer={class: sgd}", "learning_rate=1", "dynamic_learning_rate=null", "gradient_clip_global_norm=0"]
PLAIN_STEP += ["num_epochs=1", "model=run/epoch"]


def unpack(project, variant):
    """Gives the expected results."""
    names = [name for name in ARCHIVE.namelist() if name.split("/")[0] == variant or "/" not in name]
    ARCHIVE.extractall(project.folder, names)
    return json.loads((project / variant / "expected.json").read_text())


def import_model(project, variant):
    expected = unpack(project, variant)
    assert "warning" not in project.run("import", variant, "--output", "imported").stderr
    return expected


def read_tensors(file):
    content = file.read_bytes()
    (size,) = struct.unpack("<Q", content[:8])
    header = json.loads(content[8 : 8 + size])
    header.pop("__metadata__", None)
    types = {"F32": "<f4", "I64": "<i8"}
    values = content[8 + size :]
    return {
        name: np.frombuffer(values[slice(*entry["data_offsets"])], types[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
    }


def loss_of(project, config, examples, *sets):
    run = project.run("eval", config, "--format", "json", sets=[f"vars.dev={examples}", "metrics=null", *sets])
    (loss,) = json.loads(run.stdout)["losses"].values()
    return loss


def texts_of(project, config, examples, *sets):
    run = project.run("forward", config, "--format", "jsonl", sets=[f"vars.dev={examples}", *sets])
    return [json.loads(line)["text"][0]["text"] for line in run.stdout.splitlines()]
