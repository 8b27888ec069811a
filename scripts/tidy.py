"""Runs clang-tidy in parallel over GCC's compile commands, skipping files that have passed with the same inputs."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout


@cache
def system_include_flags(compiler: str) -> list[str]:
    """Clang must see GCC's standard library and sysroot, but its own intrinsics."""
    listing = output_of(compiler, "-xc++", "-E", "-v", os.devnull)
    folders = listing.partition("<...> search starts here:\n")[2].partition("End of search list")[0].splitlines()
    builtin = Path(output_of(compiler, "-print-file-name=include").strip()).resolve()
    flags = ["-nostdinc", "-isystem", str(clang_headers())]
    library = [Path(folder.strip()).resolve() for folder in folders]
    before = [f"-isystem{folder}" for folder in library[: library.index(builtin)]]
    after = [f"-isystem{folder}" for folder in library[library.index(builtin) + 1 :]]
    return [*before, *flags, *after, f"-idirafter{builtin}"]


def clang_headers() -> Path:
    return Path(output_of("clang-22", "-print-resource-dir").strip()) / "include"


def clang_flags(command: str) -> list[str]:
    """Drops the files, the warnings, which are GCC's business, and the precompiled header, which only GCC can read."""
    compiler, *words = shlex.split(command)
    flags = []
    remaining = iter(words)
    for word in remaining:
        if word in ("-o", "-c", "-include"):
            next(remaining)
        elif not word.startswith("-W"):
            flags.append(word)
    return [*flags, "-w", *system_include_flags(compiler)]


@cache
def direct_includes(file: Path) -> list[Path]:
    names = re.findall(r'^\s*#\s*include "(.+?)"', file.read_text("utf-8"), re.MULTILINE)
    candidates = (folder / name for name in names for folder in (file.parent, ROOT / "src", ROOT / "tests"))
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

    def fingerprint(self, tools: bytes) -> str:
        digest = hashlib.sha256(tools + repr(self).encode())
        for file in sorted(with_includes(self.source)):
            digest.update(file.read_bytes())
        return digest.hexdigest()

    def run(self, stamp: Path) -> bool:
        command = ["clang-tidy", "--quiet", str(self.source), "--", *self.flags]
        done = subprocess.run(command, check=False, text=True, capture_output=True)
        if done.returncode == 0:
            stamp.touch()
        else:
            print(done.stdout or f"{self.source}: {done.stderr}", end="", flush=True)
        return done.returncode == 0


def select_jobs(build: Path, files: set[Path]) -> list[Job]:
    """A header is checked through the files that include it."""
    entries = json.loads((build / "compile_commands.json").read_text("utf-8"))
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries if entry["file"].endswith(".cpp")}
    if unbuilt := sorted(str(file) for file in files - commands.keys() if file.suffix == ".cpp"):
        sys.exit(f"no target builds {', '.join(unbuilt)}")
    return [Job(source, clang_flags(command)) for source, command in commands.items() if with_includes(source) & files]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    settings = (ROOT / ".clang-tidy", ROOT / "environment-lint.yml", args.build / "rtrain-environment.txt")
    tools = b"".join(file.read_bytes() for file in settings)
    stamps = args.build / "tidy-passed"
    stamps.mkdir(exist_ok=True)
    jobs = select_jobs(args.build, {file.resolve() for file in args.files})
    stamped = [(job, stamps / job.fingerprint(tools)) for job in jobs]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = [pool.submit(job.run, stamp) for job, stamp in stamped if not stamp.exists()]
    failed = sum(not result.result() for result in results)
    print(f"clang-tidy: {len(results) - failed} passed, {failed} failed, {len(jobs) - len(results)} unchanged")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
