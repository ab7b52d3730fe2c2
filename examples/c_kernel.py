"""A kernel in C as a target.

cc -O2 -shared -fPIC examples/kernel.c -o examples/kernel.so -lm
rnn-conformance run --target examples/c_kernel.py:target --profile float32-inference
"""

import ctypes
from pathlib import Path
from typing import Any

import numpy as np

from conformance import kernel_target

KINDS = ["tanh", "relu", "gru", "lstm"]
library = ctypes.CDLL(str(Path(__file__).with_name("kernel.so")))


def layer(kind: str, x: np.ndarray, state: Any, weights: dict[str, Any], lengths: Any, reverse: bool) -> Any:
    state = tuple(part.copy() for part in state)  # the caller's must stay as it is
    h, c = state[0], state[-1]
    output = np.zeros((len(x), *h.shape), np.float32)
    named = [weights[name] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")]
    pointers = [None if each is None else each.ctypes for each in (x, h, c, *named, lengths, output)]
    if library.layer(KINDS.index(kind), reverse, *x.shape, c.shape[1], h.shape[1], *pointers):
        raise MemoryError
    return output, state


target = kernel_target("c", layer, dtypes=["f32"])
