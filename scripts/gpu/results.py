"""results.json and failures.log. A stage replaces its own entries, and keeps those of the others."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .jobs import Outcome


@dataclass
class Findings:
    outcomes: list[Outcome]
    benchmarks: list[dict[str, Any]] = field(default_factory=list)
    kernels: list[dict[str, Any]] = field(default_factory=list)


class Results:
    def __init__(self, folder: Path, host: dict[str, Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.file, self.log = folder / "results.json", folder / "failures.log"
        earlier = json.loads(self.file.read_text()) if self.file.exists() else {}
        # Figures from another GPU or PyTorch must not stand beside these.
        if earlier.get("host") != host or "seconds" not in earlier:
            earlier = {"host": host, "seconds": {}, "benchmarks": [], "kernels": [], "jobs": {}}
            self.log.write_text("")
        self.content: dict[str, Any] = earlier

    def replace(self, stage: str, findings: Findings, seconds: float) -> None:
        content, prefix = self.content, f"{stage}: "
        content["seconds"][stage] = round(seconds, 1)
        for key, rows in (("benchmarks", findings.benchmarks), ("kernels", findings.kernels)):
            content[key] = [row for row in content[key] if row["stage"] != stage]
            content[key] += [{"stage": stage, **row} for row in rows]
        content["jobs"] = {name: verdict for name, verdict in content["jobs"].items() if not name.startswith(prefix)}
        content["jobs"] |= {prefix + outcome.name: outcome.verdict for outcome in findings.outcomes}
        self.file.write_text(json.dumps(content, indent=1) + "\n")

        sections = re.split(r"(?m)^(?=#### )", self.log.read_text() if self.log.exists() else "")
        sections = [section for section in sections if not section.startswith(f"#### {prefix}")]
        sections += [f"#### {prefix}{o.name}\n{o.output}\n" for o in findings.outcomes if o.is_failure]
        self.log.write_text("".join(sections))
