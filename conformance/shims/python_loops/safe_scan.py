"""PyTorch's `scan`, in a form that keeps clear of its faults. A saved program meets them where no shim is on.

- Its backward pass needs every result to be a float that requires a gradient. So other dtypes pass as floats, and each
  result depends on a carried zero.
- It drops tangents, and its second derivative is wrong. As in `layer_scan`, `aten.copy` makes these raise.
- Without `inductor-loops`, Inductor gets its gradients wrong. But the scan is given its length as a number, for which
  `torch.compile` refuses it unless that shim is on.
- In training, its arguments and results may come to share memory, which compiling refuses. `patch` copies those.
- An export drops a `no_grad` that holds a scan. So the scan gets one of its own, and its results are copied outside it.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import SymInt, Tensor
from torch._higher_order_ops.scan import ScanAutogradImpl, scan_op
from torch._subclasses.fake_tensor import is_fake
from torch.fx import GraphModule, Node
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from conformance.shims.kernels.tracing import graph_leaves_the_process, in_foreign_back_end, may_be_fixed
from conformance.shims.mechanism.patching import attribute, together
from conformance.shims.python_loops.tracer import args, memory

aten = torch.ops.aten
#: From what is carried, a row of each scanned tensor and the constants, to what is carried next and what is emitted.
Turn = Callable[[Sequence[Tensor], Sequence[Tensor], Sequence[Any]], list[Tensor]]
Results = tuple[Sequence[Tensor], Sequence[Tensor]]
_NUMBERS = (SymInt, torch.SymFloat)
_HALF = 2**32


def _unshare_results(module: GraphModule) -> None:
    graph = module.graph
    output, inputs = graph.output_node(), [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
    taken, results = {memory(x) for x in inputs if isinstance(x, Tensor)}, list(args(output)[0])
    for at, node in enumerate(results):
        if isinstance(node, Node) and isinstance(value := node.meta.get("val"), Tensor):
            if memory(value) in taken:
                with graph.inserting_before(output):
                    results[at] = graph.call_function(aten.clone.default, (node,))
                results[at].meta.update(node.meta)
            taken.add(memory(value))
    output.args = (tuple(results),)
    module.recompile()


def patch() -> AbstractContextManager[None]:
    stock, stock_backward = ScanAutogradImpl.__init__, ScanAutogradImpl.call_backward

    def init(self: Any, halves: Any, *others: Any, **options: Any) -> None:
        stock(self, halves, *others, **options)
        _unshare_results(halves.fw_gm)
        _unshare_results(halves.bw_gm)

    def backward(self: Any, *gradients: Any) -> Any:
        return stock_backward(self, *map(_own, gradients[: len(self.init)]), *gradients[len(self.init) :])

    return together(
        attribute(ScanAutogradImpl, "__init__", init), attribute(ScanAutogradImpl, "call_backward", backward)
    )


def _own(x: Any) -> Any:
    """A scan's arguments and results must not share memory with one another."""
    return x.clone(memory_format=torch.contiguous_format) if isinstance(x, Tensor) else x


def _as_floats(x: Tensor) -> Tensor:
    if x.is_floating_point() or x.is_complex():
        return x
    return x.float() if x.dtype == torch.bool else torch.stack([x.long() // _HALF, x.long() % _HALF], -1).double()


def _from_floats(x: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return x.to(dtype)
    return (x.select(-1, 0).long() * _HALF + x.select(-1, 1).long()).to(dtype)


def _symbols(sizes: Sequence[Any]) -> dict[Any, SymInt]:
    """Inductor can size a loop's results only from symbols that the loop is given."""
    found = {
        each: size.node.shape_env
        for size in sizes
        if isinstance(size, _NUMBERS)
        for each in size.node.expr.free_symbols
    }
    return {each: found[each].create_symintnode(each, hint=None) for each in sorted(found, key=str)}


def _computed(number: Any, sizes: dict[Any, Any]) -> Any:
    return sympy_interp(PythonReferenceAnalysis, sizes, number.node.expr) if isinstance(number, _NUMBERS) else number


def _unrolled(turn: Turn, carried: Sequence[Tensor], scanned: list[Tensor], constant: list[Any]) -> Results:
    steps = []
    for rows in zip(*(x.unbind() for x in scanned), strict=True):
        results = turn(carried, rows, constant)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    return carried, [torch.stack(each) for each in zip(*steps, strict=True)]


def _scan(turn: Turn, carried: list[Tensor], scanned: list[Tensor], constant: list[Any]) -> Results:
    """Its backward pass takes no size such as `2 * batch`, so the body computes these from the symbols."""
    width, end = len(carried), len(carried) + len(scanned)
    tensors = [x for x in constant if isinstance(x, Tensor)]
    symbols = _symbols([size for x in (*carried, *scanned, *constant) for size in getattr(x, "shape", [x])])

    def combine(*given: Any) -> list[Tensor]:
        own, sizes = iter(given[end:]), dict(zip(symbols, given[end + len(tensors) :], strict=True))
        constants = [next(own) if isinstance(x, Tensor) else _computed(x, sizes) for x in constant]
        return [_own(x) for x in turn(given[:width], given[width:end], constants)]

    others = (*map(_own, tensors), *symbols.values())
    results = scan_op(combine, [*map(_own, carried)], [*map(_own, scanned)], others)
    return results[:width], results[width:]


def scan(
    turn: Turn, carried: list[Tensor], scanned: list[Tensor], constant: list[Any], emitted: list[torch.dtype]
) -> Results:
    """What is carried in the end, and what was emitted, by turn. A back end that may know only ATen gets each turn."""
    if not is_fake(scanned[0]) or (in_foreign_back_end() and may_be_fixed(scanned[0].shape[0])):
        return _unrolled(turn, carried, scanned, constant)
    tensors = [x for x in (*carried, *scanned, *constant) if isinstance(x, Tensor)]
    is_saved = graph_leaves_the_process() and not torch.onnx.is_in_onnx_export()
    is_trained = (
        torch.is_grad_enabled() and any(x.requires_grad for x in tensors) and not torch.onnx.is_in_onnx_export()
    )
    if carried and not (is_saved or is_trained):
        return _scan(
            turn, *([x.detach() if isinstance(x, Tensor) else x for x in each] for each in (carried, scanned, constant))
        )
    for x in tensors if is_saved else ():
        aten._assert_tensor_metadata(aten.copy(x, x), dtype=x.dtype)
    dtypes = [x.dtype for x in carried]

    def in_floats(given: Sequence[Tensor], rows: Sequence[Tensor], constant: Sequence[Any]) -> list[Tensor]:
        zero, *given = given
        results = [_as_floats(x) for x in turn(list(map(_from_floats, given, dtypes)), rows, constant)]
        tied = [x - zero.sum() if at >= len(given) or x.dtype != dtypes[at] else x for at, x in enumerate(results)]
        # The backward pass of `as_strided` copies.
        return [
            zero.as_strided([1], [1]) if is_saved else zero,
            *(new.to(x.dtype) for new, x in zip(tied, results, strict=True)),
        ]

    zero = scanned[0].new_zeros(1, dtype=torch.float32)
    is_frozen = is_saved and not torch.is_grad_enabled()
    with torch.no_grad() if is_frozen else nullcontext():
        (_, *last), rows = _scan(in_floats, [zero, *map(_as_floats, carried)], scanned, constant)
    if is_frozen:
        last, rows = [*map(_own, last)], [*map(_own, rows)]
    return list(map(_from_floats, last, dtypes)), list(map(_from_floats, rows, emitted))
