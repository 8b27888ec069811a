"""PyTorch modules and functions inside the graph."""

import importlib.util
import json
import signal
from pathlib import Path

import pytest
from conftest import ON_STAND_IN, RTRAIN, WORDS, wait_until
from test_resume import kill_repeatedly, unbroken

if not (Path(RTRAIN).parent / "parts/librtrain_python.so").exists():
    pytest.skip("rtrain was built without the Python part", allow_module_level=True)

MODULES = """
import random

import torch
from torch import nn


class Mixer(nn.Module):
    def __init__(self, size, dropout=0.0, fails_at=None, activation="relu"):
        super().__init__()
        print("this is no result")
        self.inner = nn.Linear(size, size)
        self.again = self.inner
        self.norm = nn.BatchNorm1d(size)
        self.fixed = nn.Parameter(torch.ones(size), requires_grad=False)
        self.dropout = nn.Dropout(dropout)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("scale", torch.tensor(0.5), persistent=False)
        self.activation, self.fails_at = getattr(torch, activation), fails_at

    def forward(self, x, lengths):
        if self.fails_at and (lengths == self.fails_at).any():
            raise ValueError("I do not like this length")
        noise = random.random() * self.dropout.p if self.training else 0
        y = self.norm(self.activation(self.inner(x)).transpose(1, 2)).transpose(1, 2)
        return self.dropout(self.again(y) * self.fixed * self.scale) + noise + self.mask[0]


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient


def focal_loss(logits, lengths, labels, _, gamma):
    log_probs = Twice.apply(logits).log_softmax(1).gather(1, labels[:, None])
    return -((1 - log_probs.exp()) ** gamma * log_probs).sum(), lengths.sum()


def halve(x, lengths):
    return x[:, ::2], (lengths + 1) // 2


def total(x, lengths):
    return x.sum(1)


def type_of_product(x, lengths):
    return torch.full_like(x, (x.float() @ x.float().transpose(1, 2)).element_size())


def forget_lengths(x, lengths):
    return x[:, ::2]


def reverse(data, rng, most=3):
    return {"data": data["data"][::-1], "draw": rng.integers(most), "odd": (data["data"] % 2)[:, None]}


def refuse(data, rng):
    return {"data": data["data"] * 1.5}
"""

MIXER = "network.norm={class: python, from: lstm, module: 'mine.py:Mixer', arguments: {size: 8, dropout: 0.2}}"
FOCAL = """losses.ce={class: python, from: [logits, next], module: 'mine.py:focal_loss', layout: packed,
    arguments: {gamma: 2}}"""


@pytest.fixture
def mine(project):
    project.write("mine.py", MODULES)
    return project


def node(name, more=""):
    return f"network.mine={{class: python, from: lstm, module: 'mine.py:{name}', {more}}}"


def test_steps_equal_those_of_a_plain_pytorch_loop(mine):
    import torch

    network = """network={lstm: !delete , norm: !delete , drop: !delete , embed: {out_dim: dim(data)},
        logits: {class: python, from: embed, module: 'mine.py:Mixer',
                 arguments: {size: dim(data), activation: tanh}}}"""
    sets = [network, FOCAL, "optimizer={class: sgd}", "train.seq_ordering=default", "max_seqs=20", "learning_rate=0.01"]
    mine.train(*sets, "num_epochs=2")
    first, second = (torch.load(mine / f"run/epoch.00{epoch}.pt", weights_only=True)["model"] for epoch in (1, 2))

    spec = importlib.util.spec_from_file_location("mine", mine / "mine.py")
    code = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(code)
    mixer, embedding = code.Mixer(len(WORDS), activation="tanh"), first.pop("embed.weight").requires_grad_()
    mixer.load_state_dict({name.removeprefix("logits."): value for name, value in first.items()})
    optimizer = torch.optim.SGD([embedding, *mixer.parameters()], lr=0.01)
    lines = [[WORDS.index(word) for word in line.split()] for line in (mine / "train.txt").read_text().splitlines()]
    for batch, step in zip((lines[:20], lines[20:]), mine.events("step")[2:], strict=True):
        lengths = torch.tensor([len(line) + 1 for line in batch])
        x = torch.nn.utils.rnn.pad_sequence([embedding[[0, *line]] for line in batch], batch_first=True)
        logits = mixer(x, lengths)[torch.arange(x.shape[1]) < lengths[:, None]]
        loss, count = code.focal_loss(logits, lengths, torch.tensor([w for line in batch for w in [*line, 0]]), None, 2)
        assert step["losses"]["ce"] == pytest.approx((loss / count).item(), rel=1e-5)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    expected = {"embed.weight": embedding, **{f"logits.{name}": value for name, value in mixer.state_dict().items()}}
    torch.testing.assert_close(second, expected, check_dtype=False)
    assert second["logits.norm.num_batches_tracked"] == 4


def test_a_killed_run_resumes_to_the_same_bits(mine):
    sets = [MIXER, "save_interval_steps=3", "num_epochs=4"]
    expected = unbroken(mine, *sets)
    assert kill_repeatedly(mine, *sets) > 0
    assert mine.outcome() == expected
    mine.train(*sets, "random_seed=1", "model=other/epoch", "num_epochs=1")
    assert mine.outcome("other")[0][0] != expected[0][0]


def test_two_ranks_train_one_module(mine):
    mine.run("train", "config.yaml", "--nproc", 2, sets=[MIXER])
    first, second = (epoch["scores"]["dev_loss_ce"] for epoch in mine.events("epoch"))
    assert second < first


@pytest.mark.device
@pytest.mark.parametrize("amp", ["null", "bfloat16"])
def test_a_module_trains_and_runs_in_both_precisions(mine, amp):
    if ON_STAND_IN:
        # This PyTorch has no CUDA of its own to start.
        mine.write("mine.py", MODULES + "\ntorch.cuda._lazy_init = lambda: None\n")
    sets = [MIXER, FOCAL, f"torch_amp={amp}", node("type_of_product"), "outputs={bytes: mine}"]
    mine.train(*sets)
    first, second = (epoch["scores"]["train_loss_ce"] for epoch in mine.events("epoch"))
    assert second < first
    lines = mine.run("forward", "config.yaml", sets=sets).stdout.splitlines()
    assert {json.loads(line)["bytes"][0][0] for line in lines} == {4 if amp == "null" else 2}


def test_an_exception_gives_a_report_with_the_sequence_and_the_traceback(mine):
    mine.write("train.txt", "a b\n" * 5 + "a b c d e\n" + "c\n" * 3)
    failed = mine.train(MIXER, "network.norm.arguments.fails_at=6", status=1)
    (report,) = mine.crash_reports()
    assert (report["node"], report["culprit_seq_tags"]) == ("norm", ["line-5"])
    assert "ValueError: I do not like this length" in failed.stderr
    assert 'mine.py", line 23, in forward' in (report["folder"] / "report.txt").read_text()
    assert "--allow-code" in mine.run("replay", report["folder"], status=2).stderr
    assert "line-5" in mine.run("replay", report["folder"], "--allow-code", status=1).stderr


def test_an_interrupt_still_saves_and_stops(mine):
    process = mine.start("train", "config.yaml", sets=[MIXER, "num_epochs=9999"])
    wait_until(lambda: mine.events("step"), process)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130


def test_a_function_may_change_the_lengths_or_drop_the_time_axis(mine):
    mine.train("num_epochs=1")
    sets = [
        node("halve", "stride: 2, trial_length: 40"),
        node("total").replace("mine=", "total="),
        "outputs={x: lstm, y: mine, z: total}",
    ]
    for line in map(json.loads, mine.run("forward", "config.yaml", sets=sets).stdout.splitlines()):
        assert line["y"] == line["x"][::2]
        assert line["z"] == pytest.approx([sum(column) for column in zip(*line["x"], strict=True)], abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (node("forget_lengths"), "it must return (y, lengths)"),
        (node("total", "num_labels: 3"), "is for a module that returns labels"),
        (node("Mixer", "arguments: {sise: 8}"), "unexpected keyword argument 'sise'"),
        (node("Mixer", "arguments: {size: 7}"), "in a trial call with sequences of 211 frames"),
        (node("Nothing"), "has no attribute 'Nothing'"),
        (node("Mixer").replace("mine.py", "gone.py"), "there is no file"),
        (node("Mixer").replace("mine.py:", ""), "expected FILE.py:NAME"),
    ],
)
def test_a_mistake_is_named_at_its_place_in_the_config(mine, change, message):
    error = mine.run("check", "config.yaml", sets=[change], status=2).stderr
    assert "network.mine." in error
    assert message in error


def test_a_function_maps_the_sequences_of_a_dataset(mine):
    member = "dataset: {class: LmDataset, corpus_file: train.txt, orth_vocab: vocab.txt}"
    outputs = "{data: {}, draw: {dim: 99, sparse: true, has_time: false}, odd: {dim: 1, dtype: float32}}"
    mapped = f"train={{class: PostprocessingDataset, {member}, map_seq: 'mine.py:reverse', "
    mapped += f"arguments: {{most: 99}}, map_outputs: {outputs}}}"

    def dump(*sets, epoch=1, status=0):
        result = mine.run(
            "dump-dataset", "config.yaml", "--format", "jsonl", "--epoch", epoch, sets=sets, status=status
        )
        return result.stderr if status else list(map(json.loads, result.stdout.splitlines()))

    found = dump(mapped)
    for entry, line in zip(found, (mine / "train.txt").read_text().splitlines(), strict=True):
        assert entry["data"] == [WORDS.index(word) for word in reversed(line.split())]
        assert entry["odd"] == [[label % 2] for label in reversed(entry["data"])]
    assert len({entry["draw"] for entry in found}) > 20
    assert dump(mapped, "loader_threads=3") == found != dump(mapped, epoch=2)
    mine.train(mapped, FOCAL, "loader_threads=2")
    assert "sequence 'line-0': TypeError" in dump(
        f"train={{class: PostprocessingDataset, {member}, map_seq: 'mine.py:refuse'}}", status=2
    )
