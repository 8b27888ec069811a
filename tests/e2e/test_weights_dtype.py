"""Weights that are held in bfloat16 or int8, in inference and where they are frozen."""

import json

import pytest

FROZEN = ("network.embed.trainable=false", "network.lstm.trainable=false", "moving_average_decay=0.9")


def dev_loss(project, *sets):
    return json.loads(project.run("eval", "config.yaml", "--format", "json", sets=sets).stdout)["losses"]["ce"]


@pytest.mark.parametrize("kind", ["bfloat16", "int8"])
def test_a_trained_model_scores_about_the_same_in_a_smaller_type(project, kind):
    project.train()
    exact, rounded = dev_loss(project), dev_loss(project, f"weights_dtype={kind}")
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=2e-3)


@pytest.mark.parametrize("kind", ["bfloat16", "int8"])
def test_a_run_with_frozen_weights_in_a_smaller_type_resumes_to_the_same_bits(project, kind):
    sets = (*FROZEN, f"weights_dtype={kind}")
    project.train(*FROZEN, "model=float32/epoch")
    project.train(*sets, "model=unbroken/epoch")
    project.train(*sets, "num_epochs=1")
    project.train(*sets)
    assert project.outcome() == project.outcome("unbroken")

    rounded, exact = (project.events("epoch", run)[-1]["scores"] for run in ("run", "float32"))
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.01)


def test_an_unknown_type_is_refused(project):
    assert "int8" in project.run("check", "config.yaml", sets=["weights_dtype=int4"], status=2).stderr
