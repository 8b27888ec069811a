"""`rtrain schema`."""

import json
import re

from conftest import ROOT

OPTION_READ = re.compile(r'\b(?:options|root)_?(?:\(\))?\.(?!error|where)\w+(?:<[\w:<>]+>)?\(\s*"(\w+)"')

# Two keys of an optimizer file, and an option that only the user's own blocks have.
NOT_OFFERED = {"lr", "params", "repeat"}


def offered_keys(rule):
    if isinstance(rule, dict):
        return set(rule.get("properties", {})).union(*map(offered_keys, rule.values()))
    return set().union(*map(offered_keys, rule)) if isinstance(rule, list) else set()


def test_the_schema_has_the_options_that_the_source_reads(project):
    read = {key for file in (ROOT / "src").rglob("*.cpp") for key in OPTION_READ.findall(file.read_text())}
    assert len(read) > 100
    missing = read - NOT_OFFERED - offered_keys(json.loads(project.run("schema").stdout))
    assert not missing, "run scripts/make-schema; if that does not add them, no test reaches these options"
