"""Quick looks at how this torch traces an RNN, for a shim's `has_fault`."""

import warnings
from collections.abc import Callable

import torch
from torch import nn
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx


def traced_operators(rnn: nn.RNNBase, length: int) -> list[str]:
    """The ATen operators that a compiler gets for a module with input size 2."""
    with enable_python_dispatcher(), torch.no_grad():
        graph = make_fx(lambda x: rnn(x))(torch.zeros(length, 2, 2)).graph
    return [str(node.target) for node in graph.nodes if node.op == "call_function"]


def raises(attempt: Callable[[], object]) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            attempt()
        except Exception:
            return True
    return False
