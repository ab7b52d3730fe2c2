"""Fault: the legacy ONNX exporter silently ignores `padding_value` and `total_length`, does not trim to the longest
sequence, gives lengths as int32, accepts bad ones, and cannot pack without unpacking. Its files forget a kept state.

Cause: it translates neither packing nor unpacking. It marks them, and later cancels each pair of marks.
Fix: translate both, and give the native node the padded batch with its lengths. This needs opset 15.
A state becomes an input and an output.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
import torch

from conformance.shims import Claim, Shim
from conformance.shims.kernels import onnx_packing, onnx_streaming
from conformance.shims.kernels.onnx_state import METADATA
from conformance.shims.mechanism.patching import attribute

_OPSET = 15
_MENDED = "sorted,unsorted,stacked,padding-value,trimmed,total-length,lengths,final-state,as-result"


@cache
def _exporter(name: str) -> Any:
    moved = "torch.onnx._internal.torchscript_exporter"
    return import_module(f"{moved if find_spec(moved) else 'torch.onnx'}.{name}")


class _Builder:
    #: For the graph being translated, by the number of each value.
    noted: ClassVar[dict[int, dict[str, Any]]] = {}

    def __init__(self, g: Any) -> None:
        self.g = g

    def __call__(self, name: str, *inputs: Any, **attributes: Any) -> Any:
        values = [value if isinstance(value, torch.Value) else self._constant(value) for value in inputs]
        return self.g.op(name, *values, **{f"{key}_i": value for key, value in attributes.items()})

    def _constant(self, value: Any) -> Any:
        return self.g.op("Constant", value_t=torch.from_numpy(np.array(value)))

    def notes(self, value: Any) -> dict[str, Any]:
        return self.noted.setdefault(value.unique(), {})


def _translate(stock: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with attribute(_Builder, "noted", {}):
        return stock(*arguments, **options)


def _time_first(op: onnx_packing.Op, x: Any, batch_first: Any) -> Any:
    helper = _exporter("symbolic_helper")
    if not helper._get_const(batch_first, "i", "batch_first"):
        return x
    return op("Transpose", x, perm=[1, 0, *range(2, helper._get_tensor_rank(x) or 3)])


def pack(g: Any, x: Any, lengths: Any, batch_first: Any) -> Any:
    op = _Builder(g)
    return onnx_packing.pack(op, _time_first(op, x, batch_first), lengths)


def _is_length_of(size: Any, vector: Any) -> bool:
    if size.node().kind() != "onnx::Gather" or (shape := size.node().inputsAt(0).node()).kind() != "onnx::Shape":
        return False
    return bool(shape.input().unique() == vector.unique())


def pad(g: Any, data: Any, batch_sizes: Any, batch_first: Any, value: Any, total_length: Any) -> Any:
    op = _Builder(g)
    length = None if _is_length_of(total_length, batch_sizes) else total_length
    padded = onnx_packing.pad(op, data, batch_sizes, length, _exporter("symbolic_helper")._maybe_get_const(value, "f"))
    return _time_first(op, padded, batch_first), op("Identity", onnx_packing.lengths_of(op, batch_sizes))


def _around(stock: Callable[..., Any]) -> Callable[..., Any]:
    def generic_rnn(g: Any, variant: str, x: Any, *args: Any, batch_sizes: Any = None, **kwargs: Any) -> Any:
        if batch_sizes is None or g.opset < _OPSET:
            return stock(g, variant, x, *args, batch_sizes=batch_sizes, **kwargs)
        return onnx_packing.through_padding(
            _Builder(g), x, batch_sizes, lambda padded, n: stock(g, variant, padded, *args, batch_sizes=n, **kwargs)
        )

    return generic_rnn


def _export(stock: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    bound = inspect.signature(stock).bind(*arguments, **options)
    bound.apply_defaults()
    given, utils, files = bound.arguments, _exporter("utils"), _exporter("onnx_proto_utils")
    if not isinstance(model := given["model"], torch.nn.Module):
        return stock(**given)
    args = utils._decide_input_format(model, given["args"])
    args = (args,) if isinstance(args, torch.Tensor) else tuple(args)
    with utils.select_model_mode_for_export(model, given["training"]):
        stateless = onnx_streaming.legacy_without_state(model, args)
        named = stateless and onnx_streaming.legacy_options(stateless, args, given)
    if not stateless or not named:
        return stock(**given)
    import onnx

    stateless.training, write = model.training, files._export_file
    described = onnx.ModelProto(metadata_props=[{"key": METADATA, "value": stateless.description()}])
    # Protocol buffers that follow each other are read as one.
    with attribute(files, "_export_file", lambda proto, *rest: write(proto + described.SerializeToString(), *rest)):
        return stock(**{**given, **named, "model": stateless, "args": (args, stateless.start)})


@contextmanager
def patch() -> Iterator[None]:
    symbolics = {"aten::_pack_padded_sequence": pack, "aten::_pad_packed_sequence": pad}
    opset9, utils = _exporter("symbolic_opset9"), _exporter("utils")
    registry = opset9.registration.registry
    with (
        attribute(opset9, "_generic_rnn", _around(opset9._generic_rnn)),
        attribute(utils, "_export", partial(_export, utils._export)),
        attribute(utils, "_optimize_graph", partial(_translate, utils._optimize_graph)),
    ):
        for name, symbolic in symbolics.items():
            registry.register(name, _OPSET, symbolic, custom=True)
        try:
            yield
        finally:
            for name in symbolics:
                registry.unregister(name, _OPSET)


shim = Shim(
    name="onnx-legacy",
    fault="the legacy ONNX exporter silently mistranslates packed sequences, and forgets a kept state",
    patch=patch,
    claims=[
        Claim(f"rnn/{{packed/{{{_MENDED}}},inputs/lengths}}-{{tanh,relu,gru,lstm}}", "onnx-legacy"),
        Claim("rnn/state/streamed-*", "onnx-legacy"),
    ],
    has_fault=lambda: "PadPacked" in inspect.getsource(_exporter("symbolic_opset9")),
)
