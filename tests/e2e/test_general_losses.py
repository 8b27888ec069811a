"""The losses `value` and `kl_divergence`, targets that are distributions, distillation and consistency."""

import json
import math

import pytest

STUDENT = """
include: [config.yaml]
network:
  lstm: {out_dim: 16}
  teacher.embed:  {class: embedding, from: previous, out_dim: 8}
  teacher.lstm:   {class: lstm, from: teacher.embed, out_dim: 8}
  teacher.norm:   {class: batch_norm, from: teacher.lstm, eval_mode: true}
  teacher.drop:   {class: dropout, from: teacher.norm, drop_prob: 0.2, eval_mode: true}
  teacher.logits: {class: linear, from: teacher.drop, out_dim: dim(data)}
frozen: [teacher]
preload_from_files:
  teacher: {filename: run/epoch.006.pt, prefix: teacher., init_for_train: true}
losses:
  ce: {as_error: true}
  kl: {class: kl_divergence, from: logits, target: teacher.logits, target_type: logits, temperature: 2}
  teacher: {class: cross_entropy, from: teacher.logits, target: next, as_error: true}
model: student/epoch
"""


@pytest.mark.device
def test_a_student_learns_from_a_frozen_teacher(project):
    for name in "train.txt", "dev.txt":
        project.write(name, "a b c d\nk j i\n" * 20)
    project.train("num_epochs=6")
    teacher = project.events("epoch")[-1]["scores"]["dev_loss_ce"]
    project.write("student.yaml", STUDENT)
    project.run("train", "student.yaml", sets=["num_epochs=6"])
    first, *_, last = (epoch["scores"] for epoch in project.events("epoch", "student"))
    # The student never sees a label.
    assert last["dev_loss_ce"] < 2 * teacher < first["dev_loss_ce"] / 2
    assert last["dev_loss_kl"] < first["dev_loss_kl"] / 5
    # The teacher has not moved, and drops nothing out.
    assert [last["train_loss_teacher"], last["dev_loss_teacher"]] == pytest.approx([teacher] * 2, rel=1e-3)


def losses_of(project, status=0, target=(0.25, 0.75, 0.0), **losses):
    data = [{"data": [[0.0, math.log(2), math.log(5)]] * 2, "wanted": [list(target)] * 2}]
    project.write(
        "config.yaml",
        json.dumps(
            {
                "dev": {"class": "StaticDataset", "data": data},
                "losses": losses,
                "batch_size": 9,
                "network": {"same": {"class": "identity", "from": "data"}},
            }
        ),
    )
    result = project.run("eval", "config.yaml", "--format", "json", status=status)
    return result.stderr if status else json.loads(result.stdout)["losses"]


def test_the_losses_have_their_textbook_values(project):
    pair = {"from": "data", "target": "wanted"}
    found = losses_of(
        project,
        ce={"class": "cross_entropy", **pair},
        kl={"class": "kl_divergence", **pair, "train_target": True},
        value={"class": "value", "from": "data"},
    )
    cross_entropy = -0.25 * math.log(1 / 8) - 0.75 * math.log(2 / 8)
    entropy = -0.25 * math.log(0.25) - 0.75 * math.log(0.75)
    assert found == pytest.approx({"ce": cross_entropy, "kl": cross_entropy - entropy, "value": math.log(10)})


def test_logits_are_not_taken_for_probabilities(project):
    loss = {"class": "kl_divergence", "from": "data", "target": "wanted"}
    assert "say `target_type: logits`" in losses_of(project, 1, (3.0, -2.0, 0.0), kl=loss)
    assert "needs `target_type: logits`" in losses_of(project, 2, kl={**loss, "temperature": 2})


def first_steps(project, name, *sets):
    project.train("num_epochs=1", f"model={name}/epoch", *sets)
    return [number for step in project.events("step", name)[:3] for number in (step["losses"]["ce"], step["grad_norm"])]


@pytest.mark.device
def test_consistency_compares_two_passes_that_differ_only_by_dropout(project):
    consistent, still = "losses.ce.consistency=50", "network.drop.drop_prob=0"
    same_passes = first_steps(project, "a", consistent, still)
    assert same_passes == pytest.approx(first_steps(project, "b", still), rel=1e-3)

    strong = first_steps(project, "c", consistent)
    weak = first_steps(project, "d", "losses.ce.consistency=1e-6")
    assert strong[0] == pytest.approx(weak[0], rel=1e-5)
    assert strong[1] > 2 * weak[1]
    # A second reader makes the loss take the logits in place of the hidden state.
    reader = "losses.error={class: frame_error, from: logits, target: next}"
    assert first_steps(project, "e", consistent, reader) == pytest.approx(strong, rel=1e-3)
