"""A whole RNN as one operator for inference under `torch.compile`. It calls eager's kernel, or `small_layers`.

A small RNN takes hardly longer than the calls around it, so there are as few of those as can be: one for all layers,
none for a state of zeros, and no Python for autograd.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._functorch._aot_autograd.functional_utils import from_fun
from torch._higher_order_ops.utils import autograd_not_implemented
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

from conformance.shims.kernels.small_layers import MAX_BATCH, is_small, run_small
from conformance.shims.kernels.tracing import as_no_view, check_sizes, in_inductor

aten = torch.ops.aten
_NAME = "rnn_conformance::rnn_inference"


def _state_sizes(name: str, x: Tensor, params: Sequence[Tensor], count: int) -> list[tuple[int, int, int]]:
    batch, (gates, width) = x.shape[1], params[1].shape
    return [(count, batch, width), (count, batch, gates // 4)] if name == "lstm" else [(count, batch, width)]


def _run(name: str, x: Tensor, state: list[Tensor], params: list[Tensor], *options: Any) -> list[Tensor]:
    has_biases, layers, ways, small = options
    if small and x.shape[1] <= MAX_BATCH:
        return run_small(name, x, state, params, has_biases, layers, ways)
    state = state or [x.new_zeros(size) for size in _state_sizes(name, x, params, layers * ways)]
    hx = state if name == "lstm" else state[0]
    with torch._C._DisableAutocast():
        results = getattr(torch, name)(x, hx, params, has_biases, layers, 0.0, False, ways == 2, False)
    return [result.contiguous() for result in results]


def _fake(name: str, x: Tensor, state: list[Tensor], params: list[Tensor], *options: Any) -> list[Tensor]:
    _, layers, ways, _ = options
    sizes = _state_sizes(name, x, params, layers * ways)
    return [x.new_empty(*x.shape[:2], sizes[0][2] * ways), *map(x.new_empty, sizes)]


torch.library.define(
    _NAME,
    "(str name, Tensor x, Tensor[] state, Tensor[] params, bool biases, int layers, int ways, bool small) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
torch.library.impl(_NAME, "cpu", _run)
torch.library.register_fake(_NAME, _fake)
rnn_inference = torch.ops.rnn_conformance.rnn_inference.default
rnn_inference.py_impl(DispatchKey.Autograd)(autograd_not_implemented(rnn_inference, deferred_error=False))


def _is_zeros(tensor: Tensor) -> bool:
    """Whether the graph makes it so. That graph is functional: a tensor that has been written to is another node."""
    mode = get_proxy_mode()
    inner: Any = from_fun(tensor)
    if not (slot := mode and get_proxy_slot(inner, mode.tracer, None)):
        return False
    node = slot.proxy.node
    return node.target is aten.zeros.default or (node.target is aten.full.default and node.args[1] == 0)


def traced_inference(name: str, x: Tensor, hx: Any, params: Sequence[Tensor], *options: Any) -> tuple[Tensor, ...]:
    """The decomposition of the ATen operator `name`, without dropout."""
    has_biases, layers, _, _, bidirectional, batch_first = options
    ways = 1 + bidirectional
    x, state = x.transpose(0, 1) if batch_first else x, list(hx) if name == "lstm" else [hx]
    check_sizes(x, [part[0] for part in state])
    for part, size in zip(state, _state_sizes(name, x, params, layers * ways), strict=True):
        # oneDNN would read past the end
        torch._check(part.shape[::2] == size[::2], lambda: "The hidden state's size does not fit the weights")
    torch._check(x.shape[2] == params[0].shape[1], lambda: "The input's size does not fit the weights")
    given = [] if all(map(_is_zeros, state)) else state
    small = in_inductor() and is_small(name, x, params, has_biases, layers, ways)  # no other needs a C++ compiler
    output, *finals = rnn_inference(name, x, given, list(params), has_biases, layers, ways, small)
    return as_no_view(output.transpose(0, 1)) if batch_first else output, *finals
