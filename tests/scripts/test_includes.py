"""The folders of src are layers: each includes only itself and earlier ones."""

import re
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "src"
WITHOUT_LIBTORCH = ["base", "config", "formats", "data", "metrics", "runlog", "report", "kernels"]
WITH_LIBTORCH = ["ops", "graph", "nn", "search", "distributed", "optim", "checkpoint", "runtime", "diagnostics"]
ORDER = [*WITHOUT_LIBTORCH, *WITH_LIBTORCH, "inference", "training", "pretrained", "cli"]
# The public headers, and the optional parts.
ORDER += ["rtrain", "arrow", "python"]


def includes():
    """The folder, the file and the included name, for every #include."""
    for file in sorted(file for file in SOURCES.rglob("*") if file.suffix in (".h", ".cpp", ".cuh", ".cu")):
        name = file.relative_to(SOURCES)
        for included in re.findall(r'^#\s*include ["<](.+?)[">]', file.read_text("utf-8"), re.MULTILINE):
            yield name.parts[0], str(name), included


def test_every_folder_has_its_place():
    assert {folder for folder, _, _ in includes()} == set(ORDER)


def test_includes_go_one_way():
    later = {folder: tuple(f"{name}/" for name in ORDER[index + 1 :]) for index, folder in enumerate(ORDER)}
    assert [(file, included) for folder, file, included in includes() if included.startswith(later[folder])] == []


def test_libtorch_is_included_in_parts_and_only_by_the_folders_that_link_it():
    found = [entry for entry in includes() if entry[2].startswith(("ATen/", "c10/", "torch/"))]
    assert found
    assert [file for folder, file, name in found if folder in WITHOUT_LIBTORCH or name == "torch/torch.h"] == []


def test_the_python_part_reaches_the_core_only_as_a_plug_in_does():
    inner = tuple(f"{name}/" for name in ORDER if name not in ("rtrain", "python"))
    assert [(file, name) for folder, file, name in includes() if folder == "python" and name.startswith(inner)] == []


def test_no_two_headers_define_a_type_of_one_name():
    """The linker would take either's functions for both."""
    homes = {}
    for header in sorted(SOURCES.rglob("*.h")):
        namespace = ""
        for line in header.read_text().splitlines():
            if opened := re.match(r"namespace (\S+) \{", line):
                namespace = opened[1]
            elif defined := re.match(r"(?:class|struct|enum class) (\w+)(?: final)?(?: : .*)? \{", line):
                homes.setdefault(f"{namespace}::{defined[1]}", []).append(header.name)
    assert len(homes) > 100
    assert {name: headers for name, headers in homes.items() if len(headers) > 1} == {}
