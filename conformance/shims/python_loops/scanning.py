"""A turn's graph as one `scan`.

What is the same in every turn is computed before the scan. So is the index, as a vector, each row that it picks,
and such a row's product with a weight. The scan has as many turns as the loop, and idles through those that were
traced one by one. So it is never empty, and no tensor has a length such as n - 1, which PyTorch assumes not to be 1.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.fx import GraphModule, Node, map_arg

from conformance.shims.python_loops.index import Index
from conformance.shims.python_loops.safe_scan import scan
from conformance.shims.python_loops.tracer import Left, args
from conformance.shims.python_loops.turn import invoke

aten = torch.ops.aten
_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.neg, operator.truediv, operator.pow)},
    **{f: f for f in (operator.floordiv, operator.mod)},
    torch.sym_float: lambda x: x,
    torch.sym_sum: sum,
    torch.sym_min: lambda one, other: one - (one - other).clamp(min=0),
    torch.sym_max: lambda one, other: one + (other - one).clamp(min=0),
}
_ELEMENTWISE = {
    getattr(aten, name) for name in ["add", "sub", "rsub", "mul", "div", "pow", "eq", "ne", "lt", "le", "gt", "ge"]
}
_PICKS = (aten.select.int, aten.slice.Tensor)
_FILLS = (aten.full.default, aten.scalar_tensor.default)


class Scan:
    """`module` is from `lower`, whose results begin with the next values of the `carried` first inputs."""

    def __init__(self, module: GraphModule, carried: int, results: int, index: Index) -> None:
        self.module, self.first = module, index.first
        *self.inputs, self.index = module.graph.find_nodes(op="placeholder")
        outputs = args(module.graph.output_node())[0]
        tensors = [node for node in self.inputs if isinstance(node.meta["val"], Tensor)]
        #: The inputs that are written in place, with what they then hold.
        self.written = {old: new for old, new in zip(tensors, outputs[results:], strict=True) if old is not new}
        if any(node in self.written for node in self.inputs[:carried]):
            raise Left("it writes in place to a tensor that an earlier turn made")
        #: Those of them that get one row a turn, and are never read. They need not be carried.
        self.filled = {old: new for old, new in self.written.items() if _only_fills(old, new, index)}
        self.carried = dict(zip(self.inputs[:carried], outputs, strict=False))
        self.carried |= {old: new for old, new in self.written.items() if old not in self.filled}
        self.finals, self.gathered = self.inputs[:carried], list(outputs[carried:results])
        self.emitted = [*self.gathered, *(args(new)[1] for new in self.filled.values())]
        self.before: list[Node] = []
        self.numbers, self.rows, self.inside = [self.index], list[Node](), list[Node]()
        for node in module.graph.nodes:
            if node.op in ("call_function", "get_attr") and node not in self.filled.values():
                self._stage(node, index).append(node)
        read = [each for node in self.inside for each in node.all_input_nodes] + [*self.carried.values(), *self.emitted]
        outer = [node for node in dict.fromkeys(read) if node not in self.inside and node not in self.carried]
        self.scanned = [node for node in outer if node in self.numbers or node in self.rows]
        self.constant = [node for node in outer if node not in self.scanned]

    def _stage(self, node: Node, index: Index) -> list[Node]:
        given, target = node.all_input_nodes, node.target
        varying = [each for each in given if each in self.inside or each in self.rows or each in self.carried]
        if _is_linear(node) and varying == [args(node)[-2]] and varying[0] in self.rows:
            return self.rows
        if not any(each in self.numbers for each in given):
            is_size = target is aten.sym_size.int and given[0] in self.carried
            return self.inside if varying and not is_size else self.before
        if target is operator.pow and isinstance(node.meta["val"], SymInt) and args(node)[1] != 2:
            raise Left("a power of whole numbers with its index may not fit in 64 bits; use a float, such as `2.0**t`")
        if target in _ARITHMETIC and not varying:
            return self.numbers
        if target is aten.slice.Tensor:
            source, dim, start, stop = map_arg(args(node)[:4], lambda each: each.meta["val"])
            reason = "it takes a slice that may reach past the end"
            if args(node)[4:] not in ((), (1,)) or start is None or stop is None:
                raise Left("it takes a slice with a step or an open end at its index")
            index.require_not_negative(start, reason)
            index.require_not_negative(source.shape[dim] - stop, reason)
            if not isinstance(node.meta["val"].shape[dim], int) and node.meta["val"].shape[dim].node.expr.free_symbols:
                raise Left("it takes a slice of a dynamic width at its index")
        if target in _PICKS:
            return self.inside if varying else self.rows
        sizes = args(node)[0] if target is aten.full.default else ()
        if (
            target in _FILLS and not any(size in self.numbers for size in sizes)
        ) or target is aten.select_scatter.default:
            return self.inside
        if getattr(target, "overloadpacket", None) in _ELEMENTWISE and len(args(node)) == 2 and not node.kwargs:
            return self.inside
        raise Left(f"it gives its index to {getattr(target, '__name__', target)}")

    def run(self, count: Any, *arguments: Any) -> tuple[Tensor, ...]:
        """The last value of each that is carried, and each gathered one by turn. Writes to inputs as the loop did."""
        values = dict(zip(self.inputs, arguments, strict=True))
        with torch._C._DisableAutocast():  # the graph has its casts
            for node in self.before:
                values[node] = getattr(self.module, str(node.target)) if node.op == "get_attr" else invoke(node, values)
            turns = torch.arange(count, device=next(x.device for x in arguments if isinstance(x, Tensor)))
            # An ONNX file has no guards. This raises in it if the loop is shorter than what was traced before the scan.
            live = turns > turns.index_select(0, turns.new_full([1], self.first - 1))
            values[self.index] = turns.clamp(min=self.first)
            for node in self.numbers[1:]:
                values[node] = _for_all_turns(node, values)
            for node in self.rows:
                values[node] = _picked(node, values, live) if node.target in _PICKS else _product(node, values)
            last, emitted = scan(
                self._turn,
                [values[node] for node in self.carried],
                [live, *(values[node] for node in self.scanned)],
                [values[node] for node in self.constant],
                [node.meta["val"].dtype for node in self.emitted],
            )
            learning = self._with_gradient(values)
            ends = {old: x if old in learning else x.detach() for old, x in zip(self.carried, last, strict=True)}
            emitted = [x if node in learning else x.detach() for node, x in zip(self.emitted, emitted, strict=True)]
            for (old, new), rows in zip(self.filled.items(), emitted[len(self.gathered) :], strict=True):
                ends[old] = _with_rows(values[old], args(new)[2], values[args(new)[3]], rows, live)
            for old in self.written:
                values[old].copy_(ends[old])
        return (*(ends[node] for node in self.finals), *emitted[: len(self.gathered)])

    def _with_gradient(self, values: dict[Node, Any]) -> set[Node]:
        """What needs one in any turn, as a scan gives one to all its results. An export cannot tell in advance."""
        nodes = self.module.graph.nodes
        if torch.compiler.is_exporting():
            return set(nodes)
        found, count = {node for node in self.inputs if getattr(values[node], "requires_grad", False)}, 0
        while len(found) > count:
            count = len(found)
            found.update(node for node in nodes if _has_gradient(node) and not found.isdisjoint(node.all_input_nodes))
            found.update(old for old, new in self.carried.items() if new in found)
        return found

    def _turn(self, carried: Sequence[Tensor], rows: Sequence[Tensor], constant: Sequence[Any]) -> list[Tensor]:
        live, *rows = rows
        values = dict(zip([*self.carried, *self.scanned, *self.constant], [*carried, *rows, *constant], strict=True))
        for node in self.inside:
            indexed = any(each in self.numbers for each in node.all_input_nodes)
            values[node] = _with_index(node, values, live) if indexed else invoke(node, values)
        kept = [_where(live, values[new], values[old]) for old, new in self.carried.items()]
        return [*kept, *(values[node] for node in self.emitted)]


def _has_gradient(node: Node) -> bool:
    """If what it takes has one."""
    value, name = node.meta.get("val"), getattr(node.target, "__name__", "")
    is_real = isinstance(value, list | tuple) or (
        isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())
    )
    return is_real and not (name.startswith(("detach.", "new_")) or "_like." in name)


def _is_linear(node: Node) -> bool:
    if node.target not in (aten.addmm.default, aten.mm.default) or node.kwargs:
        return False
    return args(node)[-1] is not args(node)[-2] and all(bias.meta["val"].dim() == 1 for bias in args(node)[:-2])


def _only_fills(old: Node, new: Node, index: Index) -> bool:
    if new.target is not aten.select_scatter.default or args(new)[0] is not old or not isinstance(args(new)[3], Node):
        return False
    reads = [user for user in old.users if user is not new and user.target is not aten.sym_size.int]
    outputs = list(args(new.graph.output_node())[0])
    return not reads and len(new.users) == outputs.count(new) == 1 and index.is_distinct(args(new)[3].meta["val"])


def _for_all_turns(node: Node, values: dict[Node, Any]) -> Any:
    """Arithmetic on the index, as wide as Python's."""
    wide = torch.float64 if isinstance(node.meta["val"], torch.SymFloat) else torch.int64
    if node.target is torch.sym_sum:
        return sum(map_arg(args(node)[0] if len(args(node)) == 1 else args(node), values.__getitem__))
    operands = map_arg(args(node), values.__getitem__)
    return _ARITHMETIC[node.target](*(x.to(wide) if isinstance(x, Tensor) else x for x in operands))


def _where(live: Tensor, new: Tensor, old: Tensor) -> Tensor:
    return (live & new) | (~live & old) if new.dtype == torch.bool else torch.where(live, new, old)  # for ONNX Runtime


def _position(index: Tensor, size: Any, live: Tensor) -> Tensor:
    """Counted from the start. An idle turn gets one that exists."""
    index = torch.where(index < 0, index + size, index)
    return torch.where(live | ((index >= 0) & (index < size)), index, 0)


def _picked(node: Node, values: dict[Node, Any], live: Tensor) -> Tensor:
    """What a selection or a slice gives in each turn, along a new first dimension."""
    source, dim, start = map_arg(args(node)[:3], values.__getitem__)
    source = source.movedim(dim, 0)
    if node.target is aten.select.int:
        return source.index_select(0, _position(start, source.shape[0], live))
    width = int(node.meta["val"].shape[dim])
    rows = [source.index_select(0, _position(start + step, source.shape[0], live)) for step in range(width)]
    return torch.stack(rows, dim % source.dim() + 1)


def _product(node: Node, values: dict[Node, Any]) -> Tensor:
    *bias, rows, weight = map_arg(args(node), values.__getitem__)
    return torch.nn.functional.linear(rows, weight.T, *bias)


def _with_rows(tensor: Tensor, dim: int, index: Tensor, rows: Tensor, live: Tensor) -> Tensor:
    """Idle turns write to a row past the end."""
    tensor, size = tensor.movedim(dim, 0), tensor.shape[dim]
    longer = torch.cat([tensor, tensor.new_zeros(1, *tensor.shape[1:])])
    index = torch.where(live, _position(index, size, live), size)
    return longer.index_put((index,), rows).narrow(0, 0, size).movedim(0, dim)


def _with_index(node: Node, values: dict[Node, Any], live: Tensor) -> Tensor:
    """An operator that took the index as a number, and now gets it as a tensor."""
    arguments, like = map_arg(args(node), values.__getitem__), node.meta["val"]
    if node.target in _PICKS:
        one = values | {args(node)[2]: arguments[2].reshape(1)}
        return _picked(node, one, live).squeeze(0)
    if node.target is aten.select_scatter.default:
        tensor, row, dim, index = arguments
        index = _position(index, tensor.shape[dim], live).reshape(1)
        return tensor.movedim(dim, 0).index_put((index,), row.unsqueeze(0)).movedim(0, dim)
    if node.target in _FILLS:
        return arguments[-1].to(like.device, like.dtype).expand(arguments[0] if len(arguments) > 1 else ())
    dtype = torch.result_type(
        *(
            1.0 if isinstance(x := each.meta["val"], torch.SymFloat) else 1 if isinstance(x, SymInt) else values[each]
            for each in args(node)
        )
    )
    if like.is_floating_point():  # as in eager, a number is not rounded to a half
        dtype = torch.promote_types(dtype, torch.float32)
    return node.target.overloadpacket(*(each.to(dtype) for each in arguments)).to(like.dtype)  # type: ignore[union-attr]
