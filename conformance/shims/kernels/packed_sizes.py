"""The sizes of what a trace has packed."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._library.fake_impl import allocate_size
from torch._subclasses.fake_tensor import DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import statically_known_true

# For each trace and symbol for a longest length, the padded length and the batch size. A symbolic one is kept as its
# expression and its example, since a SymInt would keep the trace alive.
_padded: WeakKeyDictionary[Any, dict[Any, list[Any]]] = WeakKeyDictionary()


def unknown(like: Tensor, *shape: int) -> Tensor:
    """A fake result. A trace would run `new_empty` of a constant for real, and take what it finds for the value."""
    return torch.empty(shape, dtype=like.dtype, device=like.device)


def fake_pack(mode: Any, operator: Any, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """The fake kernel of packing. Stock PyTorch's has the wrong sizes."""
    trace, (length, batch) = mode.shape_env, (x.shape[1], x.shape[0]) if batch_first else x.shape[:2]
    if trace is None or not trace.allow_dynamic_output_shape_ops:
        raise DynamicOutputShapeException(operator)
    rows: Any = batch
    longest: Any = 1
    if not statically_known_true(length == 1):  # torch 2.16 refuses a new symbol that has only one possible value
        rows, longest = (allocate_size(trace, 1) for _ in range(2))
        torch._check(longest <= length)
        sizes = [(n.node.expr, n.node.hint) if isinstance(n, torch.SymInt) else n for n in (length, batch)]
        _padded.setdefault(trace, {})[longest.node.expr] = sizes
    with mode:
        return unknown(x, rows, *x.shape[2:]), unknown(lengths, longest)


def padded_sizes(batch_sizes: Tensor) -> list[Any]:
    """The length and the batch size of what was packed. If this trace did not see that, the longest length and None."""
    if isinstance(longest := batch_sizes.shape[0], torch.SymInt):
        trace = longest.node.shape_env
        for symbol, sizes in _padded.get(trace, {}).items():
            if trace.replace(symbol) == longest.node.expr:  # a second trace renames its symbols to the first one's
                return [n if isinstance(n, int) else trace.create_symintnode(n[0], hint=n[1]) for n in sizes]
    return [longest, None]
