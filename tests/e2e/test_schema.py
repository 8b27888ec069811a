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


def options_of(schema, family, name):
    cases = schema["definitions"][family]["allOf"]
    return next(case["then"]["properties"] for case in cases if case["if"]["properties"]["class"]["const"] == name)


def test_each_class_is_offered_its_own_options(project):
    schema = json.loads(project.run("schema").stdout)
    assert "adamw" in schema["definitions"]["sgd"]["properties"]["class"]["examples"]
    assert "dampening" in options_of(schema, "sgd", "sgd")
    assert "dampening" not in options_of(schema, "sgd", "adamw")
    assert "encoder" in options_of(schema, "linear", "transformer_decoder")
    assert "encoder" not in options_of(schema, "linear", "linear")
