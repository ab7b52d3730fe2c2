"""Packing and unpacking in standard ONNX operators, for either exporter.

ONNX's RNN nodes take a padded batch and its lengths. So packed data and batch sizes carry notes of that form, from
which an RNN and unpacking work. The nodes that really pack stay in a file only if something else reads their results.
"""

from collections.abc import Callable
from typing import Any, Protocol

INT32, INT64 = 6, 7  # onnx.TensorProto's codes
_FAR = 2**31 - 1


class Op(Protocol):
    def __call__(self, name: str, *inputs: Any, **attributes: Any) -> Any:
        """Adds a node, and turns Python numbers and lists among its inputs into constants."""

    def notes(self, value: Any) -> dict[str, Any]:
        """What is known of a value of the graph."""


def _within(op: Op, steps: Any, lengths: Any) -> Any:
    return op("Less", op("Unsqueeze", op("Range", 0, steps, 1), [1]), op("Cast", lengths, to=INT64))


def running(op: Op, x: Any, lengths: Any) -> Any:
    """Which places of `x`'s (length, batch) lie within their sequence."""
    return _within(op, _size(op, x, 0), lengths)


def _size(op: Op, x: Any, axis: int | list[int]) -> Any:
    return op("Gather", op("Shape", x), axis, axis=0)


def _longest(op: Op, lengths: Any) -> Any:
    return op("ReduceMax", lengths, keepdims=0)


def _places(op: Op, lengths: Any) -> Any:
    """The step and the sequence of each row of packed data."""
    return op("Transpose", op("NonZero", _within(op, _longest(op, lengths), lengths)), perm=[1, 0])


def _checked(op: Op, x: Any, lengths: Any, any_order: bool) -> Any:
    """ONNX has no assertion. Each length is looked up among the good ones, and a bad index ends the run."""
    lengths = op("Cast", lengths, to=INT64)
    least = 1 if any_order else op("Concat", op("Slice", lengths, [1], [_FAR]), [1], axis=0)
    good = op("Concat", op("Range", 0, _size(op, x, 0), 1), _size(op, x, [0]), axis=0)
    return op("Gather", good, op("Where", op("Less", lengths, least), _FAR, lengths), axis=0)


def counted(op: Op, x: Any, lengths: Any) -> Any:
    """The lengths, if there is one for each sequence. A native node checks that itself."""
    return op("Squeeze", op("Reshape", lengths, op("Concat", [-1], _size(op, x, [1]), axis=0)), [0])


def pack(op: Op, x: Any, lengths: Any, any_order: bool = False) -> tuple[Any, Any]:
    lengths = _checked(op, x, lengths, any_order)
    data = op("GatherND", x, _places(op, counted(op, x, lengths)))
    batch_sizes = op("ReduceSum", op("Cast", _within(op, _longest(op, lengths), lengths), to=INT64), [1], keepdims=0)
    op.notes(data).update(padded=x, lengths=lengths)
    op.notes(batch_sizes).update(lengths=lengths)
    return data, batch_sizes


def lengths_of(op: Op, batch_sizes: Any) -> Any:
    if "lengths" not in (notes := op.notes(batch_sizes)):
        occupied = _within(op, op("Gather", batch_sizes, 0), batch_sizes)  # by sequence, then by step
        notes["lengths"] = op("ReduceSum", op("Cast", occupied, to=INT64), [1], keepdims=0)
    return notes["lengths"]


def _scattered(op: Op, data: Any, lengths: Any, length: Any, value: Any) -> Any:
    sizes = op("Reshape", length, [1]), op("Shape", lengths), op("Slice", op("Shape", data), [1], [_FAR])
    padding = op("Expand", op("CastLike", value, data), op("Concat", *sizes, axis=0))
    return op("ScatterND", padding, _places(op, lengths), data)


def _noted(op: Op, data: Any, lengths: Any, form: str) -> Any:
    notes = op.notes(data)
    return notes.get(form) if notes.get("lengths") is lengths else None


def pad(op: Op, data: Any, batch_sizes: Any, length: Any, value: Any, whole: bool = False) -> Any:
    """A `length` of None is the longest sequence's. With `whole`, it is that of the noted padded form."""
    lengths = lengths_of(op, batch_sizes)
    if (output := _noted(op, data, lengths, "output")) is None:
        return _scattered(op, data, lengths, _longest(op, lengths) if length is None else length, value)
    filler = op("CastLike", value, output)
    if not (isinstance(value, float) and value == 0):
        output = op("Where", op("Unsqueeze", running(op, output, lengths), [2]), output, filler)
    if length is None:
        return op("Slice", output, [0], op("ReduceMax", lengths), [0])
    if whole:
        return output
    too_short = op("Cast", op("Less", length, _longest(op, lengths)), to=INT64)
    end = op("Gather", op("Reshape", length, [1, 1]), too_short, axis=0)
    pads = op("Concat", [0, 0, 0], op("Reshape", length, [1]), [0, 0], axis=0)
    return op("Slice", op("Pad", output, pads, filler), [0], end, [0])


def through_padding(op: Op, data: Any, batch_sizes: Any, rnn: Callable[[Any, Any], Any]) -> tuple[Any, ...]:
    """Run `rnn(padded, int32 lengths)` on packed data, and pack its first result, which is 0 in the padding."""
    lengths = lengths_of(op, batch_sizes)
    if (padded := _noted(op, data, lengths, "padded")) is None:
        padded = _scattered(op, data, lengths, _longest(op, lengths), 0.0)
    output, *states = rnn(padded, op("Cast", lengths, to=INT32))
    packed = op("GatherND", output, _places(op, lengths))
    op.notes(packed).update(padded=output, output=output, lengths=lengths, steps=_noted(op, data, lengths, "steps"))
    return packed, *states
