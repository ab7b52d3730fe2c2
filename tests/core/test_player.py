"""The player on a runtime of arrays, live and from a saved trace."""

import numpy as np
import pytest

from conformance.harness.core.compare import Array, Tolerance
from conformance.harness.core.failure import Outcome
from conformance.harness.core.player import OnArrays, Player
from conformance.harness.core.saved_trace import save_step, saved_steps
from conformance.harness.core.trace import Call, Check, Edit, Load


def trace():
    expected = [Array(np.array([2.0, 4.0]), "float32"), Array(np.array([-1.0, -2.0]), "float32")]
    check = Check(1, ["double", "negated"], expected, Tolerance.of("float32"), "", "call 1")
    call, bad = Call(0, [np.float32([1, 2])], keeps_inputs="call 1"), Call(0, [], refused="no input")
    return [Load("model.onnx"), call, check, Edit(1, 0, "after a write", inputs=True), bad]


def scribbles(x):
    x *= 2
    return x.copy(), -x / 2


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    ("run", "kind", "facts"),
    [
        (lambda x: (2 * x, -x), None, {}),
        (lambda x: (2 * x, x), "values", {"tensor": "negated", "place": [1], "context": "call 1", "later": False}),
        (lambda x: (2 * x,), "structure", {}),
        (lambda x: (2 * x, -x[:1]), "shape", {"tensor": "negated"}),
        (lambda x: (2 * x, -x.astype("float64")), "dtype", {}),
        (lambda x: (2 * x, x * np.nan), "nonfinite", {"place": [0]}),
        (lambda x: {}[0], "raised", {"exception": "KeyError", "stage": "run"}),
        (scribbles, "memory", {"text": "call 1 wrote to an input"}),
        (lambda *x: (np.float32([2, 4]), np.float32([-1, -2])), "accepted", {"later": True}),
    ],
)
def test_each_kind_of_failure(tmp_path, saved, run, kind, facts):
    steps = trace()
    if saved:
        for place, step in enumerate(steps):
            save_step(tmp_path, place, step)
        steps = [step for step, _ in saved_steps(tmp_path)]
    player, failure = Player(lambda step: OnArrays(run)), None
    try:
        for step in steps:
            player.play(step)
    except Outcome as outcome:
        failure = outcome.failure
    assert (failure and failure.kind) == kind and {name: getattr(failure, name) for name in facts} == facts
    assert kind or player.closest == (0, 32)


def test_a_result_that_is_an_input_shares_its_memory():
    player = Player(lambda step: OnArrays(lambda x: (x, -x)))
    with pytest.raises(Outcome, match="after a write: an input changed too"):
        for step in (Load(""), Call(0, [np.ones(2)]), Edit(1, 1, "harmless"), Edit(1, 0, "after a write", inputs=True)):
            player.play(step)
