"""Packing and unpacking in standard ONNX operators, for either exporter.

`op(name, *inputs, **attributes)` adds a node, and turns Python numbers and lists among its inputs into constants.
"""

from collections.abc import Callable
from typing import Any

Op = Callable[..., Any]
INT32, INT64 = 6, 7  # onnx.TensorProto's codes


def _places(op: Op, mask: Any) -> Any:
    return op("Transpose", op("NonZero", mask), perm=[1, 0])


def _occupied(op: Op, batch_sizes: Any) -> Any:
    """Which places of (longest, batch) hold a step."""
    return op("Less", op("Range", 0, op("Gather", batch_sizes, 0), 1), op("Unsqueeze", batch_sizes, [1]))


def running(op: Op, x: Any, lengths: Any) -> Any:
    """Which places of `x`'s (length, batch) lie within their sequence."""
    return op("Less", op("Unsqueeze", op("Range", 0, length_of(op, x), 1), [1]), op("Cast", lengths, to=INT64))


def length_of(op: Op, x: Any) -> Any:
    return op("Gather", op("Shape", x), 0)


def _checked(op: Op, x: Any, lengths: Any) -> Any:
    """ONNX has no assertion. Lengths that eager refuses are read from an index out of range, which ends the run."""
    lengths, sizes = op("Cast", lengths, to=INT64), op("Shape", x)
    # The padded length, each length and 1 must form a falling row, and there must be one length for each sequence.
    above, below = op("Concat", op("Gather", sizes, [0]), lengths, axis=0), op("Concat", lengths, [1], axis=0)
    faults = op("ReduceSum", op("Cast", op("Less", above, below), to=INT64), keepdims=0)
    faults = op("Add", faults, op("Abs", op("Sub", length_of(op, lengths), op("Gather", sizes, 1))))
    return op("Gather", op("Unsqueeze", lengths, [0]), faults)


def pack(op: Op, x: Any, lengths: Any) -> tuple[Any, Any]:
    mask = running(op, x, _checked(op, x, lengths))
    counts = op("ReduceSum", op("Cast", mask, to=INT64), [1], keepdims=0)
    return op("GatherND", x, _places(op, mask)), op("Compress", counts, op("Greater", counts, 0), axis=0)


def pad(op: Op, data: Any, batch_sizes: Any, length: Any, value: Any) -> Any:
    sizes = (op("Reshape", length, [1]), op("Gather", batch_sizes, [0]), op("Slice", op("Shape", data), [1], [2**31]))
    padding = op("Expand", op("CastLike", value, data), op("Concat", *sizes, axis=0))
    return op("ScatterND", padding, _places(op, _occupied(op, batch_sizes)), data)


def lengths_of(op: Op, batch_sizes: Any) -> Any:
    return op("ReduceSum", op("Cast", _occupied(op, batch_sizes), to=INT64), [0], keepdims=0)


def through_padding(op: Op, data: Any, batch_sizes: Any, rnn: Callable[[Any, Any], Any]) -> tuple[Any, ...]:
    """Run `rnn(padded, int32 lengths)` on packed data, and pack its first result again."""
    padded = pad(op, data, batch_sizes, length_of(op, batch_sizes), 0.0)
    output, *states = rnn(padded, op("Cast", lengths_of(op, batch_sizes), to=INT32))
    return op("GatherND", output, _places(op, _occupied(op, batch_sizes))), *states
