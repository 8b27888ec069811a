"""Every recipe of configs/ takes a few steps on a tiny corpus, and then runs its search."""

import math

import pytest
import small_corpora
from conftest import ROOT

SMALL = ["vars.width=64", "vars.layers=1"]


def prepare(project, recipe):
    """Gives the values of --set that make it small."""
    small_corpora.for_recipes(project)
    subwords = ["vocab", f"configs/{recipe}.yaml", "--type", "unigram", "--size", "40", "--output"]
    if recipe.startswith("librispeech"):
        small_corpora.librispeech(project / "data/LibriSpeech")
        project.run(*subwords, "data/LibriSpeech/pieces.model")
        return SMALL
    if recipe == "gpt2":
        small_corpora.running_text(project / "data/text")
        return [*SMALL, "vars.context=8", "accum_grad_multiple_step=1", "silence_warnings=[dropped_characters]"]
    if recipe.startswith("multi30k"):
        project.run(*subwords, "data/multi30k/bpe8k.model")
    return ["train.num_windows=24"] if recipe == "shakespeare" else []


@pytest.mark.parametrize("recipe", sorted(file.stem for file in (ROOT / "configs").iterdir()))
def test_a_recipe_trains(project, recipe):
    sets = [*prepare(project, recipe), "num_epochs=2"]
    log = project.run("train", f"configs/{recipe}.yaml", sets=sets).stderr
    assert "warning" not in log
    first, last = (epoch["scores"] for epoch in project.events("epoch", f"runs/{recipe}"))
    assert all(map(math.isfinite, last.values()))
    assert all(last[name] != first[name] for name in last if name.startswith("dev_loss"))
    assert project.run("forward", f"configs/{recipe}.yaml", sets=sets).stdout
