"""Times CTranslate2 on one job, given as JSON on standard input. It reads some settings only when a process starts."""

import json
import sys
import time

import ctranslate2


def main() -> None:
    job = json.load(sys.stdin)
    translator = ctranslate2.Translator(job["model"], **job["translator"])
    translator.translate_batch(job["sources"][:1] * job["translator"]["inter_threads"], **job["search"])
    start = time.monotonic()
    results = translator.translate_batch(job["sources"][1:], **job["search"])
    json.dump({"seconds": time.monotonic() - start, "pieces": [result.hypotheses[0] for result in results]}, sys.stdout)


if __name__ == "__main__":
    main()
