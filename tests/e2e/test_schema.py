"""`rtrain schema`."""

import json
import re

from conftest import ROOT

# Other types have `at` and `find` too, so for these the variable's name decides.
READERS = "get|has|maybe|at_least|between|choice|choice_in_any_case|strings|paths?|child|child_or_empty"
OPTION_READ = re.compile(rf'(?:\.(?:{READERS})|(?:options|root)_?(?:\(\))?\.(?:at|find))(?:<[\w:<>]+>)?\(\s*"(\w+)"')

# What only looks like an option: the name of a buffer of a CUDA graph, of arrays in an HDF file, and of XML elements.
NOT_OPTIONS = {"result", "seqTags", "streams", "corpus", "orth"}


def offered_keys(rule):
    if isinstance(rule, dict):
        return set(rule.get("properties", {})).union(*map(offered_keys, rule.values()))
    return set().union(*map(offered_keys, rule)) if isinstance(rule, list) else set()


def test_the_schema_has_the_options_that_the_source_reads(project):
    sources = [*(ROOT / "src").rglob("*.cpp"), *(ROOT / "src").rglob("*.h")]
    read = {key for file in sources for key in OPTION_READ.findall(file.read_text())}
    assert len(read) > 100
    missing = read - NOT_OPTIONS - offered_keys(json.loads(project.run("schema").stdout))
    assert not missing, "run scripts/make-schema; if that does not add them, no test reaches these options"


def options_of(schema, family, name):
    cases = schema["definitions"][family]["allOf"]
    return next(case["then"]["properties"] for case in cases if case["if"]["properties"]["class"].get("const") == name)


def test_each_class_is_offered_its_own_options(project):
    schema = json.loads(project.run("schema").stdout)
    assert "adamw" in schema["definitions"]["sgd"]["properties"]["class"]["examples"]
    assert "dampening" in options_of(schema, "sgd", "sgd")
    assert "dampening" not in options_of(schema, "sgd", "adamw")
    assert "encoder" in options_of(schema, "linear", "transformer_decoder")
    assert "encoder" not in options_of(schema, "linear", "linear")


def test_only_a_block_is_offered_repeat(project):
    nodes = json.loads(project.run("schema").stdout)["definitions"]["linear"]
    (block,) = (case for case in nodes["allOf"] if "repeat" in case["then"]["properties"])
    assert block["if"]["properties"]["class"] == {"not": {"enum": nodes["properties"]["class"]["examples"]}}
    assert "repeat" not in nodes["properties"]


def test_the_config_of_rare_options_is_valid(project):
    assert "decoder" in project.run("check", ROOT / "tests/config/rare_options.yaml").stdout
