"""Runs clang-tidy in parallel over GCC's compile commands, skipping files that have passed with the same inputs."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STAND_IN = ROOT / "tests/stand_in"
INCLUDE_FOLDERS = (ROOT / "src", ROOT / "tests", STAND_IN / "emulator/include")
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rtrain/tidy-passed"

# Parsing these takes most of a file's time. A file gets only those precompiled that it includes anyway, so that a
# missing include is still an error here, although the build's precompiled header and unity files hide it.
SLOW_HEADERS = ("ATen/core/Tensor.h", "catch2/catch_test_macros.hpp", "filesystem", "fmt/format.h")
MIN_FILES_TO_PRECOMPILE = 3


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout


@cache
def system_include_flags(compiler: str) -> list[str]:
    """Clang must see GCC's standard library and sysroot, but its own intrinsics."""
    listing = output_of(compiler, "-xc++", "-E", "-v", os.devnull)
    folders = listing.partition("<...> search starts here:\n")[2].partition("End of search list")[0].splitlines()
    builtin = Path(output_of(compiler, "-print-file-name=include").strip()).resolve()
    flags = ["-nostdinc", f"-isystem{clang_headers()}"]
    library = [Path(folder.strip()).resolve() for folder in folders]
    before = [f"-isystem{folder}" for folder in library[: library.index(builtin)]]
    after = [f"-isystem{folder}" for folder in library[library.index(builtin) + 1 :]]
    return [*before, *flags, *after, f"-idirafter{builtin}"]


@cache
def clang_headers() -> Path:
    return Path(output_of("clang-22", "-print-resource-dir").strip()) / "include"


def clang_flags(command: str) -> list[str]:
    """One word for each flag. Drops the files, and what is GCC's business: optimization, warnings and sanitizers."""
    compiler, *words = shlex.split(command)
    flags = []
    remaining = iter(words)
    for word in remaining:
        if word in ("-o", "-c", "-x"):
            next(remaining)
        elif word == "-isystem":
            flags.append(word + next(remaining))
        elif not word.startswith(("-W", "-O", "-fsanitize", "-fno-sanitize")):
            flags.append(word)
    return [*flags, "-w", *system_include_flags(compiler)]


@cache
def text_of(file: Path) -> str:
    return file.read_text("utf-8")


@cache
def direct_includes(file: Path) -> list[Path]:
    names = re.findall(r'^\s*#\s*include ["<](.+?)[">]', text_of(file), re.MULTILINE)
    candidates = (folder / name for name in names for folder in (file.parent, *INCLUDE_FOLDERS))
    return [candidate.resolve() for candidate in candidates if candidate.is_file()]


def with_includes(file: Path) -> set[Path]:
    found, waiting = {file}, [file]
    while waiting:
        new = set(direct_includes(waiting.pop())) - found
        found |= new
        waiting += new
    return found


@dataclass
class Job:
    source: Path
    flags: list[str]
    precompiled: list[str] = field(default_factory=list)

    def text(self) -> str:
        """The source and all of the project's headers that it includes."""
        return "\n".join(text_of(file) for file in sorted(with_includes(self.source)))

    def stamp(self, tools: str, folders: list[Path]) -> Path:
        """The file that says that this job has passed. Its name does not depend on where `folders` are."""
        command = shlex.join([str(self.source), *self.flags])
        for folder in folders:
            command = command.replace(f"{folder}/", "/")
        return PASSED / hashlib.sha256((tools + command + self.text()).encode()).hexdigest()

    def run(self, stamp: Path) -> bool:
        command = ["clang-tidy", "--quiet", str(self.source), "--", "-xc++", *self.flags, *self.precompiled]
        done = subprocess.run(command, check=False, text=True, capture_output=True)
        if done.returncode == 0:
            stamp.touch()
        else:
            print(done.stdout or f"{self.source}: {done.stderr}", end="", flush=True)
        return done.returncode == 0


def select_jobs(build: Path, files: set[Path]) -> list[Job]:
    """A header is checked through the files that include it, and a kernel as the emulator's build compiles it.

    With a LibTorch for CUDA there is no such build, so the kernels and the stand-in are left out.
    """
    entries = json.loads((build / "compile_commands.json").read_text("utf-8"))
    by_gcc = [entry for entry in entries if Path(shlex.split(entry["command"])[0]).name == "g++"]
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in by_gcc}
    sources = {file for file in files if file.suffix == ".cpp" and not file.is_relative_to(STAND_IN)}
    if unbuilt := sorted(map(str, sources - commands.keys())):
        sys.exit(f"no target builds {', '.join(unbuilt)}")
    return [Job(source, clang_flags(command)) for source, command in commands.items() if with_includes(source) & files]


def precompile(header: Path, names: tuple[str, ...], jobs: list[Job]) -> None:
    """Clang lets the user of a precompiled header add macros and include folders, so the shared flags suffice."""
    if "ATen/core/Tensor.h" in names:
        # It defines a macro CHECK, which must come before the one of Catch2.
        names = ("c10/util/Logging.h", *names)
    header.write_text("".join(f"#include <{name}>\n" for name in names))
    flags = [flag for flag in jobs[0].flags if all(flag in job.flags for job in jobs)]
    result = f"{header}.pch"
    command = ["clang-22", "-xc++-header", "-fpch-instantiate-templates", *flags, str(header), "-o", result]
    subprocess.run(command, check=True)
    for job in jobs:
        job.precompiled = ["-include-pch", result]


def precompile_slow_headers(jobs: list[Job], folder: Path, pool: ThreadPoolExecutor) -> None:
    groups = defaultdict(list)
    for job in jobs:
        included = re.findall(r"^#include <(.+?)>", job.text(), re.MULTILINE)
        language = tuple(flag for flag in job.flags if flag.startswith(("-f", "-m", "-std", "-pthread")))
        groups[tuple(name for name in SLOW_HEADERS if name in included), language].append(job)
    started = [
        pool.submit(precompile, folder / f"{index}.h", names, group)
        for index, ((names, _), group) in enumerate(groups.items())
        if names and len(group) >= MIN_FILES_TO_PRECOMPILE
    ]
    for future in started:
        future.result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="configured without unity files and precompiled headers")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    _, environment, *packages = text_of(args.build / "rtrain-environment.txt").splitlines()
    tools = "".join([*packages, *map(text_of, (ROOT / ".clang-tidy", ROOT / "environment-lint.yml", Path(__file__)))])
    folders = [clang_headers().parent, Path(environment), Path(environment).resolve(), args.build.resolve(), ROOT]
    jobs = select_jobs(args.build, {file.resolve() for file in args.files})
    stamped = [(job, job.stamp(tools, folders)) for job in jobs]
    waiting = [(job, stamp) for job, stamp in stamped if not stamp.exists()]
    PASSED.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        precompile_slow_headers([job for job, _ in waiting], Path(folder), pool)
        results = [pool.submit(job.run, stamp) for job, stamp in waiting]
    failed = sum(not result.result() for result in results)
    print(f"clang-tidy: {len(results) - failed} passed, {failed} failed, {len(jobs) - len(results)} unchanged")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
