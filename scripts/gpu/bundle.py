"""Packs the sources with what they need from a conda environment, for a host without a network."""

import importlib.util
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOP = Path("rtrain-gpu-check")
LIMIT = 40 << 20
STRIP = "x86_64-conda-linux-gnu-strip"

# cpptrace's CMake package asks for zstd. The libraries need a newer libstdc++ than most hosts have.
PACKAGES = "catch2 cli11 cpptrace fmt hdf5 indicators libsentencepiece libsndfile libstdcxx libzip muparser rapidjson "
PACKAGES += "soxr utfcpp yaml-cpp zlib zstd cpr inja libcurl libutf8proc nlohmann_json pcre2 eigen pugixml"
WANTED = re.compile(r"include/|(lib|share)/cmake/|lib/[^/]*\.so")
# CMake finds HDF5 and zstd without their own packages, which insist on tools. OpenMP must be the one of PyTorch.
UNWANTED = re.compile(r"lib/cmake/(hdf5|zstd)/|lib/lib(hdf5_|pcre2-(16|32|posix)|soxr-lsr|gomp|omp)|.*\.py$")
PYTEST = ["pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments"]


def package_files(environment: Path) -> Iterator[Path]:
    records = (json.loads(file.read_text()) for file in (environment / "conda-meta").glob("*.json"))
    files = {record["name"]: record["files"] for record in records}
    for package in PACKAGES.split():
        yield from (environment / name for name in files[package] if WANTED.match(name) and not UNWANTED.match(name))


def needed_libraries(environment: Path, libraries: list[Path]) -> Iterator[Path]:
    listing = subprocess.run(["ldd", *libraries], check=True, capture_output=True, text=True).stdout
    for found in re.findall(r"=> (/.*) \(0x", listing):
        library = Path(found).parent.resolve() / Path(found).name
        if library.is_relative_to(environment) and not UNWANTED.match(str(library.relative_to(environment))):
            yield library
            yield library.resolve()


def contents(environment: Path) -> dict[Path, Path]:
    """Each file by its name in the bundle."""
    listing = subprocess.run(
        ["git", "ls-files", "-coz", "--exclude-standard"], cwd=ROOT, check=True, stdout=subprocess.PIPE
    )
    files = {Path(name): ROOT / name for name in listing.stdout.decode().split("\0") if (ROOT / name).is_file()}
    own = list(package_files(environment))
    for file in [*own, *needed_libraries(environment, [file for file in own if file.parent == environment / "lib"])]:
        files["libraries" / file.relative_to(environment)] = file
    for name in PYTEST:
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin, f"{environment} lacks {name}"
        origin = Path(spec.origin)
        top = origin.parent.parent if spec.submodule_search_locations else origin.parent
        for file in origin.parent.rglob("*.py") if spec.submodule_search_locations else [origin]:
            files["libraries/python" / file.relative_to(top)] = file
    return files


def without_debug_symbols(file: Path, scratch: Path) -> Path:
    """They are most of libstdc++, and would be a seventh of the bundle."""
    if file.is_symlink() or not file.name.startswith("libstdc++.so"):
        return file
    subprocess.run([STRIP, "--strip-debug", "-o", scratch / file.name, file], check=True)
    return scratch / file.name


def main() -> None:
    environment, bundle = (Path(argument).resolve() for argument in sys.argv[1:])
    bundle.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(bundle, "w:gz", compresslevel=6) as archive, tempfile.TemporaryDirectory() as scratch:
        for name, file in sorted(contents(environment).items()):
            archive.add(without_debug_symbols(file, Path(scratch)), str(TOP / name))
    size = bundle.stat().st_size
    print(f"{bundle}: {size / (1 << 20):.1f} MiB")
    if size >= LIMIT:
        sys.exit(f"error: that is more than {LIMIT >> 20} MiB; does the checkout hold files that git should ignore?")


if __name__ == "__main__":
    main()
