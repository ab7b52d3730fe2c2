"""The conditions on the sizes of its inputs under which a traced program computes what its model does.

They are the branches that the model's own code took on sizes, the declared bounds, and the guards of PyTorch's
operators. Of those last, some only choose a kernel or a layout, which an ONNX file does not have.
"""

import inspect
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import sympy
import torch
from torch._export.non_strict_utils import _flatten_dynamic_shapes
from torch._guards import ShapeGuard
from torch.export import ExportedProgram
from torch.export.exported_program import _convert_guards_to_code
from torch.export.graph_signature import InputKind
from torch.fx.experimental.symbolic_shapes import ShapeEnv, canonicalize_bool_expr
from torch.utils import _pytree as pytree
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod

from conformance.shims.mechanism.patching import attribute

_HUGE = 2**31 - 1  # from which on a bound is about integers, not about a model
_PLUMBING = ("torch", "torch.fx.experimental.sym_node", "torch.fx.experimental.symbolic_shapes", __name__)
#: The operators whose guards choose among ways to one result.
_CHOOSING = re.compile(r"conv(\dd|_transpose|olution)|max_pool\dd|.*batch_norm|matmul|linear|scaled_dot|contiguous")


@dataclass
class _Seen:
    branches: list[Any] = field(default_factory=list)
    choices: set[Any] = field(default_factory=set)


_seen: WeakKeyDictionary[ShapeEnv, _Seen] = WeakKeyDictionary()


def _recorded(sizes: ShapeEnv) -> list[Any]:
    return [each.expr for each in (*sizes.guards, *sizes.deferred_runtime_asserts.get(None, ()))]


def _model_asks() -> bool:
    """Code that belongs to no module is a program's check of its own inputs."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if (module := frame.f_globals.get("__name__", "")) not in _PLUMBING:
            in_dynamo = module.startswith("torch._dynamo.variables.") and frame.f_code.co_name == "evaluate_expr"
            return in_dynamo or (bool(module) and not module.startswith(("torch.", "conformance.shims.")))
    return False


def _operator_chooses() -> bool:
    """Whether such an operator is being traced, as a call of the model's or as the node of a graph."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        called = frame.f_code.co_name
        if called in ("__torch_function__", "__torch_dispatch__", "run_node"):
            names = frame.f_locals
            operator = names.get("func") or getattr(names.get("n") or names.get("node"), "target", None)
            if _CHOOSING.match(getattr(operator, "__name__", "")):
                return True
    return False


def _evaluate(stock: Callable[..., Any]) -> Callable[..., Any]:
    def evaluate(sizes: ShapeEnv, node: Any, *arguments: Any, **options: Any) -> Any:
        if not (torch.compiler.is_exporting() or torch.onnx.is_in_onnx_export()):
            return stock(sizes, node, *arguments, **options)
        asked, before, seen = node.expr, _recorded(sizes), _seen.setdefault(sizes, _Seen())
        answer = stock(sizes, node, *arguments, **options)
        if asked.free_symbols and _model_asks():
            is_bool = node.pytype is bool
            seen.branches.append((asked if answer else sympy.Not(asked)) if is_bool else sympy.Eq(asked, answer))
        elif len(after := _recorded(sizes)) > len(before) and _operator_chooses():
            seen.choices.update(set(after) - set(before))
        return answer

    return evaluate


def watching_branches() -> AbstractContextManager[None]:
    """A branch leaves no guard if the trace knew its outcome, as `torch.export` does that no size is 1."""
    return attribute(ShapeEnv, "evaluate_sym_node", _evaluate(ShapeEnv.evaluate_sym_node))


def guard_branches(program: ExportedProgram) -> None:
    """Gives a guard to each branch that left none. A program that is made from this one shares them."""
    sizes = [size for value in _inputs(program).values() for _, size in _sizes(value)]
    if sizes and (seen := _seen.get(traced := sizes[0].shape_env)):
        symbols, known = {each for size in sizes for each in size._expr.free_symbols}, _recorded(traced)
        for branch in dict.fromkeys(seen.branches):
            if branch not in known and branch.free_symbols <= symbols:
                traced.guards.append(ShapeGuard(branch, traced._get_sloc(), False))
        program._guards_code = _convert_guards_to_code(program.graph_module)


def allows(program: ExportedProgram, others: Mapping[int, Any]) -> bool:
    """Whether its guards allow these tensors in place of its example's, by whose ids they go."""
    pairs = zip(pytree.tree_leaves(program.example_inputs), _inputs(program).values(), strict=True)
    sizes = [(size, others[id(x)].shape[axis]) for x, value in pairs if id(x) in others for axis, size in _sizes(value)]
    values, traced = {size.expr: sympy.Integer(n) for size, n in sizes}, sizes[0][0].shape_env
    return all(traced.replace(guard.expr).xreplace(values) != sympy.false for guard in traced.guards)


def _inputs(program: ExportedProgram) -> dict[str, Any]:
    """The fake value of each, by the name of its node."""
    nodes = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return {node.name: node.meta.get("val") for node, spec in nodes if spec.kind == InputKind.USER_INPUT}


def _sizes(value: Any) -> Iterator[tuple[int | None, Any]]:
    """Those of a tensor that are dynamic, by axis. An input may also be a dynamic number itself."""
    sizes = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
    return ((axis, size.node) for axis, size in sizes if isinstance(size, torch.SymInt))


def _within(size: Any, low: Any, high: Any) -> list[Any]:
    return [size >= (low or 0), *([size <= high] if high is not None and high < _HUGE else [])]


def declared_bounds(program: ExportedProgram, arguments: Mapping[str, Any], dynamic_shapes: Any) -> list[Any]:
    """From `dynamic_shapes`, since the program's own ranges have been narrowed by guards of every kind."""
    if not dynamic_shapes:
        return []
    given = dict(arguments) if isinstance(dynamic_shapes, dict) else type(dynamic_shapes)(arguments.values())
    found = []
    for value, dims in zip(_inputs(program).values(), _flatten_dynamic_shapes(given, dynamic_shapes), strict=True):
        for axis, size in _sizes(value):
            dim = dims if axis is None or dims is None else dims.get(axis) if isinstance(dims, dict) else dims[axis]
            found += _within(size.expr, getattr(dim, "min", None), getattr(dim, "max", None))
    return found


def own_bounds(program: ExportedProgram) -> list[Any]:
    """Of a program that was exported earlier. Like the program, they allow 1 where the least size is 2.

    A loaded one has its guards as code alone. To run that on its fake inputs records them again.
    """
    values = list(_inputs(program).values())
    sizes, found = [size for value in values for _, size in _sizes(value)], []
    if program._guards_code and not any(size.shape_env.guards for size in sizes):
        (check := getattr(program.module(), "_guards_fn", lambda *inputs: None))(*values)
        found = [size.expr >= 2 for size in sizes if _refuses_one(check, values, size.expr)]
    ranges = program.range_constraints.items()
    return found + [
        each for size, span in ranges for each in _within(size, span.lower if span.lower > 2 else 0, span.upper)
    ]


def _refuses_one(check: Callable[..., None], values: list[Any], size: Any) -> bool:
    """Fake inputs do not show that, since their sizes are taken for at least 2."""

    def plain(n: Any) -> Any:
        return (1 if n.node.expr == size else n.node.hint) if isinstance(n, torch.SymInt) else n

    try:
        check(*(torch.empty([*map(plain, x.shape)], device="meta") if torch.is_tensor(x) else plain(x) for x in values))
    except AssertionError:
        return True
    return False


def _is_about_layout(guard: Any) -> bool:
    """Operators ask whether a size is 0 or 1 for the sake of strides. A node itself checks that sizes agree."""
    if isinstance(guard, sympy.And | sympy.Or):
        return all(map(_is_about_layout, guard.args))
    if any(abs(number) >= _HUGE for number in guard.atoms(sympy.Integer)):
        return True
    if isinstance(guard, sympy.Eq):
        return all(side.is_Symbol for side in guard.args)
    if isinstance(guard, sympy.Ne):
        return not guard.has(Mod, PythonMod) and any(side in (0, 1) for side in guard.args)
    return (isinstance(guard, sympy.Lt) and guard.lhs in (0, 1)) or (
        isinstance(guard, sympy.Le) and guard.lhs in (0, 1, 2)
    )


def conditions(program: ExportedProgram, bounds: list[Any]) -> tuple[list[Any], dict[Any, tuple[str, int | None]]]:
    """The conditions, and for each of their symbols the input's node and the axis whose size it is."""
    places: dict[Any, tuple[str, int | None]] = {}
    derived, found = {}, list(bounds)
    sizes = [(name, axis, size) for name, value in _inputs(program).items() for axis, size in _sizes(value)]
    if not sizes:
        return [], {}
    for name, axis, size in sizes:
        own = size._expr if size._expr.is_Symbol and size._expr not in places else sympy.Dummy(integer=True)
        places[own] = name, axis
        if not size.expr.is_Symbol:
            derived[own] = size.expr
            found.append(sympy.Eq(own, size.expr))
    traced = sizes[0][2].shape_env
    seen = _seen.get(traced, _Seen())
    guards = [canonicalize_bool_expr(guard) for guard in _recorded(traced) if guard not in seen.choices]
    found += [*seen.branches, *(guard for guard in guards if not _is_about_layout(guard))]
    roots = {size.expr: own for own, (_, _, size) in zip(places, sizes, strict=True) if size.expr.is_Symbol}
    for own, formula in derived.items():  # such as `2 * half`, where no input has the size `half`
        if len(formula.free_symbols) == 1 and (line := formula.as_poly(*formula.free_symbols)) and line.degree() == 1:
            roots.setdefault(line.gen, FloorDiv(own - line.TC(), line.LC()))
    found = [sympy.sympify(each) for each in found]
    found = [
        each.xreplace({s: traced.replace(s).xreplace(roots) for s in each.free_symbols - {*places}}) for each in found
    ]
    checkable = [canonicalize_bool_expr(each) for each in found if each.free_symbols and each.free_symbols <= {*places}]
    return list(dict.fromkeys(checkable)), places
