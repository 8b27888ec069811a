from pathlib import Path

from .files import Source, write_text

URL = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"


def prepare(source: Source, folder: Path) -> None:
    """Tiny Shakespeare (public domain), from github.com/karpathy/char-rnn. Reads input.txt."""
    write_text(folder / "input.txt.gz", source.text(URL))
