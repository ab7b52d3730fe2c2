"""Fault: the legacy ONNX exporter silently ignores `padding_value` and `total_length`, does not trim to the longest
sequence, gives lengths as int32, accepts bad ones, and cannot pack without unpacking.

Cause: it translates neither packing nor unpacking. It marks them, and later cancels each pair of marks.
Fix: translate both, and pad packed data for the native node alone. This needs opset 15.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from conformance.shims import Claim, Shim
from conformance.shims.kernels import onnx_packing
from conformance.shims.mechanism.patching import attribute

_OPSET = 15
_MENDED = "sorted,unsorted,stacked,padding-value,trimmed,total-length,lengths,final-state,as-result"


@cache
def _exporter(name: str) -> Any:
    moved = "torch.onnx._internal.torchscript_exporter"
    return import_module(f"{moved if find_spec(moved) else 'torch.onnx'}.{name}")


def _builder(g: Any) -> onnx_packing.Op:
    def op(name: str, *inputs: Any, **attributes: Any) -> Any:
        values = [
            value if isinstance(value, torch.Value) else g.op("Constant", value_t=torch.from_numpy(np.array(value)))
            for value in inputs
        ]
        return g.op(name, *values, **{f"{key}_i": value for key, value in attributes.items()})

    return op


def _time_first(op: onnx_packing.Op, x: Any, batch_first: Any) -> Any:
    helper = _exporter("symbolic_helper")
    if not helper._get_const(batch_first, "i", "batch_first"):
        return x
    return op("Transpose", x, perm=[1, 0, *range(2, helper._get_tensor_rank(x) or 3)])


def pack(g: Any, x: Any, lengths: Any, batch_first: Any) -> Any:
    op = _builder(g)
    return onnx_packing.pack(op, _time_first(op, x, batch_first), lengths)


def pad(g: Any, data: Any, batch_sizes: Any, batch_first: Any, value: Any, total_length: Any) -> Any:
    op = _builder(g)
    padded = onnx_packing.pad(op, data, batch_sizes, total_length, value)
    return _time_first(op, padded, batch_first), onnx_packing.lengths_of(op, batch_sizes)


def _around(stock: Callable[..., Any]) -> Callable[..., Any]:
    def generic_rnn(g: Any, variant: str, x: Any, *args: Any, batch_sizes: Any = None, **kwargs: Any) -> Any:
        if batch_sizes is None or g.opset < _OPSET:
            return stock(g, variant, x, *args, batch_sizes=batch_sizes, **kwargs)
        return onnx_packing.through_padding(
            _builder(g), x, batch_sizes, lambda padded, n: stock(g, variant, padded, *args, batch_sizes=n, **kwargs)
        )

    return generic_rnn


@contextmanager
def patch() -> Iterator[None]:
    symbolics = {"aten::_pack_padded_sequence": pack, "aten::_pad_packed_sequence": pad}
    opset9 = _exporter("symbolic_opset9")
    registry = opset9.registration.registry
    with attribute(opset9, "_generic_rnn", _around(opset9._generic_rnn)):
        for name, symbolic in symbolics.items():
            registry.register(name, _OPSET, symbolic, custom=True)
        try:
            yield
        finally:
            for name in symbolics:
                registry.unregister(name, _OPSET)


shim = Shim(
    name="onnx-legacy",
    fault="the legacy ONNX exporter silently mistranslates packed sequences",
    patch=patch,
    claims=[Claim(f"rnn/{{packed/{{{_MENDED}}},inputs/lengths}}-{{tanh,relu,gru,lstm}}", "onnx-legacy")],
    has_fault=lambda: "PadPacked" in inspect.getsource(_exporter("symbolic_opset9")),
)
