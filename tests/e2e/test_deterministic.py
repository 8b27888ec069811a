"""With `deterministic: true` a resumed run repeats bit for bit, on the CPU and on a GPU, or the error says why not."""

import pytest
from conftest import DEVICE, ON_GPU, ON_STAND_IN
from test_cuda import joint  # noqa: F401
from test_memory import TIGHT, hungry  # noqa: F401
from test_resume import kill_repeatedly

pytestmark = pytest.mark.device

EXACT = ("deterministic=true", f"device={DEVICE or 'cpu'}")
NO_GRAPHS = pytest.mark.skipif(ON_STAND_IN or not ON_GPU, reason="this needs a real GPU")
THREADS = {"OMP_NUM_THREADS": "1" if ON_GPU else "2", "OMP_WAIT_POLICY": "passive"}


@pytest.mark.parametrize(
    "sets",
    [
        pytest.param(["torch_amp=bfloat16", "optimizer=!delete", "optimizer=adamw"], id="bfloat16"),
        pytest.param([], id="float32", marks=pytest.mark.skipif(ON_STAND_IN, reason="the emulator is slow")),
        pytest.param(["cuda.graphs=true"], id="graphs", marks=NO_GRAPHS),
        pytest.param(["cuda.graphs=true", "torch_amp=bfloat16"], id="bfloat16-graphs", marks=NO_GRAPHS),
    ],
)
def test_a_killed_run_goes_on_to_the_same_bits(joint, sets):  # noqa: F811
    sets = [*EXACT, "vars.drop=0.2", "metrics=!delete", "learning_rate=1e-3", *sets]
    joint.train(*sets, "model=unbroken/epoch", env=THREADS)
    assert kill_repeatedly(joint, *sets, "save_interval_steps=1", env=THREADS) > 0
    assert joint.outcome() == joint.outcome("unbroken")


@pytest.mark.skipif(not ON_GPU, reason="every operation repeats on the CPU")
def test_a_node_that_cannot_repeat_is_named(joint):  # noqa: F811
    stderr = joint.train(*EXACT, env={"RTRAIN_PLAIN": "1"}, status=2).stderr
    assert "deterministic: the node 'losses.ctc' cannot repeat bit for bit" in stderr
    assert not joint.crash_reports()


def test_a_batch_that_does_not_fit_is_not_split(hungry):  # noqa: F811
    stderr = hungry.train(*EXACT, status=1, **TIGHT).stderr
    assert "a deterministic run splits no batch" in stderr
    assert "splitting" not in stderr
