"""The nodes that a turn has recorded, as a graph of ATen operators that write to nothing."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import compile_context, detect_fake_mode
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import is_fake
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, make_fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true, sym_eq

from conformance.shims.mechanism.patching import attribute
from conformance.shims.python_loops.index import Index
from conformance.shims.python_loops.tracer import Left, args

aten = torch.ops.aten
_NO_DECOMPOSITIONS: dict[Any, Any] = {}  # Given no table at all, newer torches drop `detach`.
_SWITCHES = (
    "grad_enabled",
    "autocast",
    "inference_mode",
    "requires_grad",
    "retain_grad",
    "hook",
    "_nesting",
    "dual_level",
)


def invoke(node: Node, values: dict[Node, Any]) -> Any:
    arguments, options = map_arg((args(node), node.kwargs), values.__getitem__)
    if node.op == "call_method":
        return getattr(arguments[0], str(node.target))(*arguments[1:], **options)
    return node.target(*arguments, **options)  # type: ignore[operator]


def _no_custom_gradient(function: type, *arguments: Any, **options: Any) -> None:
    raise Left(f"it calls {function.__name__}, which has a backward pass of its own")


@contextmanager
def _apart_from_the_trace() -> Iterator[None]:
    """With no compile id, the other shims give ATen's operators alone."""
    with (
        torch._C.DisableTorchFunction(),
        disable_proxy_modes_tracing(),
        torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.PreDispatch)),
        compile_context(None),
        enable_python_dispatcher(),
        attribute(torch.autograd.Function, "apply", classmethod(_no_custom_gradient)),
    ):
        yield


def check_calls(nodes: Sequence[Node]) -> None:
    """Raises for one that `lower` would lose."""
    constant = set[Node]()  # `torch.tensor` ends with a `detach_`
    for node in nodes:
        name = getattr(node.target, "__name__", str(node.target))
        if name.startswith("lift_fresh") or constant.issuperset(node.all_input_nodes):
            constant.add(node)
        if isinstance(node.target, HigherOrderOperator) or node.op == "call_module":
            raise Left(f"it holds a `{name}` of its own")
        if any(word in name for word in _SWITCHES) or ("detach_" in name and node not in constant):
            raise Left(f"it changes how gradients or dtypes are found, by `{name}`")


def lower(
    nodes: Sequence[Node],
    inputs: dict[Node, int],
    examples: Sequence[Any],
    carried: int,
    results: Sequence[Node],
    index: Index,
) -> GraphModule:
    """Takes the `examples`, of which the first `carried` and the index, which is last, differ between turns.

    Gives the `results`, and then what each tensor that it took holds in the end.
    """

    def turn(*arguments: Any) -> list[Any]:
        values = {node: arguments[at] for node, at in inputs.items()}
        for node in nodes:
            values[node] = invoke(node, values)
        return [*(values[node] for node in results), *(each for each in arguments if isinstance(each, Tensor))]

    def fresh(at: int, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if at < carried:
            return torch.empty(x.shape, dtype=x.dtype, device=x.device)
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)

    with _apart_from_the_trace(), detect_fake_mode(examples):  # type: ignore[union-attr]
        blanks = [fresh(at, x) for at, x in enumerate(examples)]
        try:
            module = make_fx(dispatch_functionalize(turn, FunctionalTensorMode()), _NO_DECOMPOSITIONS)(*blanks)
        except (RuntimeError, AssertionError) as error:
            raise Left(f"one turn cannot be traced alone ({str(error).splitlines()[0]})") from error
    _simplify(module.graph, index)
    for node in module.graph.nodes:
        _check(module, node, index)
    return module


def _simplify(graph: Graph, index: Index) -> None:
    """Leaves nothing that depends on a layout, nor `copy`, which has no derivative."""
    for node in list(graph.nodes):
        same = None
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
        elif node.target is aten.copy.default:
            old, new = args(node)[:2]
            with graph.inserting_before(node):
                shape = [_size(graph, old, dim) for dim in range(old.meta["val"].dim())]
                same = graph.call_function(_filled, (new, shape, old.meta["val"].dtype, old.meta["val"].device))
            same.meta = node.meta
        elif node.target is aten.slice_scatter.default and _is_one_step(node, index):
            whole, part, dim, start = args(node)[:4]
            index.require_not_negative(start.meta["val"], "it writes to a slice that may count from the end")
            with graph.inserting_before(node):
                row = graph.call_function(aten.squeeze.dim, (part, dim))
            row.meta["val"] = part.meta["val"].squeeze(dim)
            node.target, node.args = aten.select_scatter.default, (whole, row, dim, start)
        elif node.target in (aten.slice.Tensor, aten.slice_scatter.default, aten.alias.default):
            whole, part = args(node)[0], args(node)[1] if node.target is aten.slice_scatter.default else node
            if _is_all(node) and statically_known_true(sym_eq(*(tuple(x.meta["val"].shape) for x in (whole, part)))):
                same = whole if part is node else part
        if same is not None or node.target is aten._assert_tensor_metadata.default:
            node.replace_all_uses_with(same)
            graph.erase_node(node)
    for node in reversed(graph.nodes):
        if node.op == "call_function" and not node.users and node.meta.get("val") is not None and not _is_random(node):
            graph.erase_node(node)


def _is_one_step(node: Node, index: Index) -> bool:
    """Whether it is `out[t : t + 1] = ...`."""
    ends = [each.meta["val"] for each in args(node)[3:5] if isinstance(each, Node)]
    return len(ends) == 2 and index.is_in(ends[0]) and statically_known_true(ends[1] - ends[0] == 1)


def _is_all(node: Node) -> bool:
    """Whether a slice has no bound that could move."""
    return not any(isinstance(each, Node) for each in args(node)[2:])


def _size(graph: Graph, tensor: Any, dim: int) -> Any:
    """Taken from an input where one has it, so that a tensor that is overwritten is not also read."""
    if isinstance(size := tensor.meta["val"].shape[dim], int):
        return size
    known = [
        (x, at) for x in graph.find_nodes(op="placeholder") for at, _ in enumerate(getattr(x.meta["val"], "shape", ()))
    ]
    source = next(((x, at) for x, at in known if statically_known_true(x.meta["val"].shape[at] == size)), (tensor, dim))
    node = graph.call_function(aten.sym_size.int, source)
    node.meta["val"] = size
    return node


def _filled(source: Tensor, shape: list[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return source.to(device, dtype).expand(shape)


def _is_random(node: Node) -> bool:
    if "dropout_p" in (
        names := [each.name for each in getattr(getattr(node.target, "_schema", None), "arguments", ())]
    ):
        return bool((dict(zip(names, args(node), strict=False)) | node.kwargs).get("dropout_p"))  # attention
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _check(module: GraphModule, node: Node, index: Index) -> None:
    value, target = node.meta.get("val"), node.target
    if node.op == "get_attr" and is_fake(operator.attrgetter(str(target))(module)):
        raise Left("it reads a tensor in a way that is not recorded, such as by `.data`")
    if _is_random(node):
        raise Left("it draws random numbers")
    if isinstance(target, OpOverload) and (value is None or target._schema.is_mutable or "as_strided" in target.name()):
        raise Left(f"it calls {target}, which depends on memory or has an effect")
    if isinstance(value, Tensor | torch.SymInt | torch.SymFloat | torch.SymBool) and free_unbacked_symbols(value):
        raise Left("it reads a number or a size from a tensor's values")
    parts = value if isinstance(value, list | tuple) else [value]
    if any(index.is_in(size) for part in parts for size in getattr(part, "shape", ())):
        raise Left("the shape of a tensor depends on the index")
