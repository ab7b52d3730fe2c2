"""Nodes that end the run of an ONNX file whose inputs break a condition on their sizes.

ONNX has no assertion. But one element cannot be reshaped into four, and the error for that names the node,
which is named for the condition. The inputs then pass through a lookup by that element, so no optimizer can drop it.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import sympy
from onnxscript import ir
from torch.onnx import OnnxExporterError

from conformance.shims.kernels.onnx_builder import Builder

_INT, _REAL = ir.DataType.INT64, ir.DataType.DOUBLE
# By the names of sympy's classes and of PyTorch's own.
_SAME = {"Add": "Add", "Mul": "Mul", "And": "And", "Or": "Or", "Mod": "Mod", "PythonMod": "Mod"}
_COMPARISONS = {"Equality": "Equal", "StrictLessThan": "Less", "StrictGreaterThan": "Greater"}
_NEGATED = {"Unequality": "Equal", "GreaterThan": "Less", "LessThan": "Greater"}
_ROUNDINGS = {
    **dict.fromkeys(["FloorToInt", "floor"], "Floor"),
    **dict.fromkeys(["CeilToInt", "ceiling"], "Ceil"),
    "RoundToInt": "Round",
    "TruncToInt": "Identity",
}


def _computed(op: Builder, formula: Any, sizes: Mapping[Any, Any]) -> tuple[Any, bool]:
    """Its value, and whether that is a real number."""
    kind = type(formula).__name__
    if formula.is_Symbol:
        return sizes[formula], False
    if formula.is_Number:
        return (int(formula), False) if formula.is_Integer else (float(formula), True)
    if kind in ("Pow", "PowByNatural") and formula.args[1].is_Integer and formula.args[1] > 0:
        return _computed(op, sympy.Mul(*[formula.args[0]] * int(formula.args[1]), 1, evaluate=False), sizes)
    parts = [_computed(op, part, sizes) for part in formula.args]
    real = kind in ("ToFloat", "IntTrueDiv", "FloatTrueDiv", *_ROUNDINGS) or any(is_real for _, is_real in parts)
    values = [op("Cast", value, to=_REAL) if real and not is_real else value for value, is_real in parts]
    if kind in _SAME:
        return reduce(lambda a, b: op(_SAME[kind], a, b), values), real
    if kind in ("Min", "Max"):  # which take no integers in opset 11
        return reduce(lambda a, b: op("Where", op("Less" if kind == "Min" else "Greater", a, b), a, b), values), real
    if kind in _COMPARISONS:
        return op(_COMPARISONS[kind], *values), False
    if kind in _NEGATED or kind == "Not":
        return op("Not", op(_NEGATED[kind], *values) if kind in _NEGATED else values[0]), False
    if kind in ("FloorDiv", "CleanDiv"):  # ONNX's Div rounds towards 0
        return op("Div", op("Sub", values[0], op("Mod", *values)), values[1]), False
    if kind in ("IntTrueDiv", "FloatTrueDiv"):
        return op("Div", *values), True
    if kind in _ROUNDINGS:
        return op("Cast", op(_ROUNDINGS[kind], *values), to=_INT), False
    if kind == "ToFloat":
        return values[0], True
    raise NotImplementedError(kind)


def refuse_unless(graph: ir.Graph, conditions: Sequence[Any], places: Mapping[Any, tuple[Any, int | None]]) -> None:
    """`places` has the input and the axis of each symbol."""
    op, readers = Builder([]), {value: value.uses() for value in graph.inputs}
    sizes, names = {}, {}
    for symbol, (value, axis) in places.items():
        if any(symbol in condition.free_symbols for condition in conditions):
            sizes[symbol] = value if axis is None else op("Gather", op("Shape", value), axis)
            names[symbol] = sympy.Symbol(value.name if axis is None else f"{value.name}.shape[{axis}]", integer=True)
    zero: Any = [[0]]
    for condition in conditions:
        text = condition.xreplace(names)
        text = f"{text.lhs} {text.rel_op} {text.rhs}" if text.is_Relational else text
        try:
            holds, _ = _computed(op, condition, sizes)
        except NotImplementedError as error:
            raise OnnxExporterError(f"The file would be right only if {text}, which it cannot check.") from error
        # Two axes, since an optimizer writes -1 for a single size that it does not know.
        zero = op("Reshape", zero, op("Where", holds, [1, 1], [2, 2]))
        zero.producer().name = f"this file requires {text}"
    index = op("ReduceMax", zero, keepdims=0)
    for value, uses in readers.items():
        if uses:
            passed = op("Gather", op("Unsqueeze", value, [0]), index)
            passed.type, passed.shape = value.type, value.shape
            for node, place in uses:
                node.replace_input_with(place, passed)
    graph.insert_before(graph[0], op.nodes)
