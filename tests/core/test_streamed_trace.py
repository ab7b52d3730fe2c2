"""A bug report's trace of an ONNX file that keeps a state."""

import numpy as np

from conformance.harness.core.player import OnArrays
from conformance.harness.core.trace import Call


def test_each_call_is_fed_the_state_that_the_last_one_gave():
    runtime, call = OnArrays(lambda x, total: [10 * total, total + x], states=1), Call(0, [np.ones(1), np.full(1, 2.0)])
    assert [np.concatenate(runtime.call(call)).tolist() for _ in range(3)] == [[20], [30], [40]]
