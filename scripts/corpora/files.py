"""Reading the publishers' files and writing our own."""

import gzip
import http.client
import sys
import urllib.request
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


class DataError(Exception):
    """A file is missing or is not what its publisher gives."""


def download(url: str) -> bytes:
    print(f"Downloading {url}", file=sys.stderr)
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return bytes(response.read())
    except (OSError, http.client.HTTPException) as error:
        raise OSError(f"cannot download {url}: {error}; fetch it some other way and use --from FOLDER") from None


@dataclass
class Source:
    """The publisher's site, or a local folder with the same files anywhere below it."""

    local: Path | None

    def find(self, pattern: str) -> list[Path]:
        if self.local is None or not self.local.is_dir():
            raise DataError(f"{self.local} is not a folder")
        return sorted(file for file in self.local.rglob(pattern) if file.is_file())

    def text(self, url: str) -> str:
        """The file that `url` ends in, with plain line ends and no byte order mark."""
        name = url.rpartition("/")[2]
        data = download(url) if self.local is None else self.only(name).read_bytes()
        try:
            return data.decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError as error:
            raise DataError(f"{name}: byte {error.start} is not UTF-8") from None

    def only(self, name: str) -> Path:
        files = self.find(name)
        if len(files) != 1:
            raise DataError(f"expected one file named {name} under {self.local}, found {len(files)}")
        return files[0]


def write_text(file: Path, text: str) -> None:
    data = text.encode()
    file.write_bytes(gzip.compress(data, mtime=0) if file.suffix == ".gz" else data)


def write_lines(file: Path, lines: Iterable[str]) -> None:
    write_text(file, "".join(f"{line}\n" for line in lines))
