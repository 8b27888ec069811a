import argparse
import sys
import tempfile
from pathlib import Path

from . import cmudict, digits, multi30k, shakespeare
from .files import DataError, Source

CORPORA = {
    "cmudict": cmudict.prepare,
    "digits": digits.prepare,
    "multi30k": multi30k.prepare,
    "shakespeare": shakespeare.prepare,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="get-data",
        description="Prepares a recipe's corpus from its publisher's files.",
        epilog="\n\n".join(f"{name}: {prepare.__doc__}" for name, prepare in CORPORA.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("corpus", choices=CORPORA)
    parser.add_argument("folder", type=Path, nargs="?", help="where to put it (default: data/CORPUS)")
    parser.add_argument(
        "--from", dest="local", type=Path, metavar="FOLDER", help="look for the files here and download nothing"
    )
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    folder: Path = args.folder or Path("data", args.corpus)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # A failure must not leave half a corpus behind.
        with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as partial:
            CORPORA[args.corpus](Source(args.local), Path(partial))
            for file in list(Path(partial).iterdir()):
                file.replace(folder / file.name)
    except (DataError, OSError) as error:
        print(f"get-data: {error}", file=sys.stderr)
        return 2 if isinstance(error, DataError) else 1
    print(f"{args.corpus} is ready in {folder}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
