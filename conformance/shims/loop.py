"""Fault: graph size and compile time grow with the length, and the length can never be dynamic.

Cause: the decompositions loop over the steps in Python, so tracing records each step and fixes their number.
Fix: record a layer as one loop. For `torch.compile` that is one operator with a hand-written backward pass, which
runs on PyTorch's kernels, or in inference one for all layers. For a graph that is saved it is `scan`, so that the
file needs PyTorch alone. What they cannot follow, such as a `torch.func` transform, is unrolled as before. So is a
saved graph of fixed length, but for AOTInductor's: anyone may differentiate it later, and `scan` has only a first,
backward derivative. For that reason an export fixes a length of `Dim.AUTO`, as stock PyTorch does. And a back end that
is not PyTorch's own gets steps too. If the length is marked as dynamic, it gets ATen's whole RNN operator in
inference, and otherwise `scan`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import DispatchKey
from torch._decomp import decompositions
from torch._higher_order_ops.scan import scan_op
from torch._inductor.virtualized import V
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from conformance.shims import Claim, Shim
from conformance.shims.kernels.graph_edits import DENSE_RNNS, after_export
from conformance.shims.kernels.inference_op import traced_inference
from conformance.shims.kernels.layer_op import rnn_layer
from conformance.shims.kernels.layer_operands import operands
from conformance.shims.kernels.layer_scan import scan_layer, step_by_step
from conformance.shims.kernels.length_barrier import add_barriers, remove_barriers
from conformance.shims.kernels.tracing import (
    autocast_dtype,
    check_sizes,
    graph_leaves_the_process,
    in_foreign_back_end,
    in_torch_compile,
    is_exported,
    may_be_fixed,
    needs_gradient,
    needs_pytorch_alone,
    result_dtypes,
    suits_our_operators,
)
from conformance.shims.kernels.whole_operators import can_stay_whole, leave_whole
from conformance.shims.mechanism.patching import attribute, decomposition, python_kernel, together
from conformance.shims.mechanism.probes import traced_operators

_stock_rnn, _stock_cell, _stock_lstm = (
    decompositions.one_layer_rnn,
    decompositions.rnn_cell,
    decompositions.one_layer_lstm,
)
_stock_module = ExportedProgram.module


def _rolls(x: Tensor, *others: Tensor) -> bool:
    length = x.shape[0]
    if V.aot_compilation is True:
        needed = True
    elif is_concrete_int(length):
        needed = not graph_leaves_the_process() and not in_foreign_back_end()
    else:
        needed = not (may_be_fixed(length) and (is_exported(x) or in_foreign_back_end()))
    return needed and suits_our_operators(x, *others)


def _stays_whole(operator: Any, x: Tensor, *others: Any) -> bool:
    batch_first = others[-1]
    return can_stay_whole(operator, x, *others) and not may_be_fixed(x.shape[1 if batch_first else 0])


def _only_infers(x: Tensor, hx: Any, params: Sequence[Tensor], *options: Any) -> bool:
    """Whether `traced_inference` serves. Eager's kernel would round half types at each step."""
    _, _, dropout, train, _, _ = options
    tensors = [x, *([hx] if isinstance(hx, Tensor) else hx), *params]
    return (
        in_torch_compile()
        and not (needs_gradient(tensors) or (train and dropout) or autocast_dtype(x))
        and x.dtype in (torch.float32, torch.float64)
        and all(tensor.is_cpu and tensor.dtype == x.dtype for tensor in tensors)
        and suits_our_operators(*tensors)
        and not in_foreign_back_end()
    )


@contextmanager
def _as_one_operator(operator: Any) -> Iterator[None]:
    with (
        decomposition(operator, partial(leave_whole, operator), partial(_stays_whole, operator)),
        decomposition(operator, partial(traced_inference, operator.overloadpacket.__name__), _only_infers),
    ):
        yield


def _laid_out(x: Tensor) -> Tensor:
    """A saved graph has no guard on strides, so it copies even an example that was contiguous. ONNX has none."""
    copied = graph_leaves_the_process() and not torch.onnx.is_in_onnx_export()
    return x.clone(memory_format=torch.contiguous_format) if copied else x


def _layer(
    kind: str, x: Tensor, state: Sequence[Tensor], params: Sequence[Tensor], has_biases: bool, reverse: bool
) -> list[Tensor]:
    """The output and the final states."""
    check_sizes(x, state)
    dtypes, scans = result_dtypes(kind, x, state, len(params) % 2 == 1), needs_pytorch_alone()
    with torch._C._DisableAutocast():
        given = operands(kind, _laid_out(x), state, params, has_biases)
        output, last = scan_layer(kind, given, reverse) if scans else rnn_layer(kind, *given, reverse)[:2]
    # The gradient of a selection is as large as the whole output, so the operator gives the last h where it can.
    results: list[Any] = [output, output.select(0, 0 if reverse else -1) if scans or kind == "lstm" else last, last]
    return [result.to(dtype) for result, dtype in zip(results, dtypes, strict=False)]


def one_layer_rnn(
    x: Tensor, hidden: Tensor, params: Sequence[Tensor], has_biases: bool, hidden_fn: Any, reverse: bool = False
) -> Any:
    kind = "gru" if hidden_fn is decompositions.gru_cell else getattr(hidden_fn, "kind", None)
    if kind in ("gru", "tanh", "relu") and _rolls(x, hidden, *params):
        return _layer(kind, x, [hidden], params, has_biases, reverse)
    return _stock_rnn(_laid_out(x), hidden, params, has_biases, hidden_fn, reverse)


def rnn_cell(nonlinearity: Callable[..., Tensor]) -> Any:
    step: Any = _stock_cell(nonlinearity)
    step.kind = nonlinearity.__name__
    return step


def one_layer_lstm(
    x: Tensor, hidden: Sequence[Tensor], params: Sequence[Tensor], has_biases: bool, reverse: bool = False
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    if not _rolls(x, *hidden, *params):
        return _stock_lstm(_laid_out(x), hidden, params, has_biases, reverse)
    output, h, c = _layer("lstm", x, hidden, params, has_biases, reverse)
    return output, (h, c)


def module(program: ExportedProgram, *arguments: Any, **options: Any) -> GraphModule:
    return remove_barriers(_stock_module(program, *arguments, **options))


def patch() -> AbstractContextManager[None]:
    return together(
        *(attribute(decompositions, f.__name__, f) for f in (one_layer_rnn, rnn_cell, one_layer_lstm)),
        *map(_as_one_operator, DENSE_RNNS),
        python_kernel(scan_op, DispatchKey.Autograd, partial(step_by_step, scan_op.py_kernels[DispatchKey.Autograd])),
        after_export(add_barriers),
        attribute(ExportedProgram, "module", module),
    )


shim = Shim(
    name="loop",
    fault="RNNs are unrolled, so graphs grow with the length and the length cannot be dynamic",
    patch=patch,
    claims=[
        Claim("rnn/dynamic/*", ["compile", "inductor", "export", "export-strict", "export-core", "aoti"]),
        Claim("guards/{recompiles/lengths,tracing/unrolling}-*", ["compile", "inductor"]),
        Claim("rnn/options/strided-*", "export-core"),
        Claim("rnn/state/unaliased-*", ["inductor", "aoti"]),
        Claim("meta/kernels/symbolic-dense-*", "eager"),
    ],
    # Alone, it would lead programs into the faults of these.
    needs=["dropout", "onednn", "inductor-loops", "kept-state"],
    has_fault=lambda: len(traced_operators(nn.GRU(2, 2), 3)) > len(traced_operators(nn.GRU(2, 2), 2)),
)
