"""usage: make_seeds.py FOLDER. Fills one folder for each fuzz target from the files of the other tests."""

import hashlib
import sys
import zipfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
PATTERNS = {
    "literal": ["reference/**/*.py", "reference/**/learning_rates", "reference/**/vocab.json"],
    "pickle": ["**/*.pkl"],
    "checkpoint": ["formats/**/*.pt", "reference/training/resume*/**/*.pt"],
    "safetensors": ["**/*.safetensors"],
}


def seeds_in(file: Path) -> list[bytes]:
    if file.suffix != ".pt":
        return [file.read_bytes()]
    with zipfile.ZipFile(file) as archive:
        return [file.read_bytes(), *(archive.read(name) for name in archive.namelist() if name.endswith("data.pkl"))]


for target, patterns in PATTERNS.items():
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    for pattern in patterns:
        for file in TESTS.glob(pattern):
            for seed in seeds_in(file):
                (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
