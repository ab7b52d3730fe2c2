"""Lengths and sequences in Python lists, whose numbers a trace must not fix."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import config
from torch._dynamo.variables import ConstantVariable, ListVariable, TupleVariable, UserFunctionVariable
from torch.nn.utils import rnn as rnn_utils


def _as_lengths(numbers: Sequence[int]) -> Tensor:
    """Unlike `as_tensor`, `torch.tensor` keeps a symbol."""
    return torch.tensor(numbers, dtype=torch.int64, device="cpu")


def _lengths_of(sequences: Sequence[Tensor]) -> list[int]:
    return [sequence.size(0) for sequence in sequences]


def _pack_sequence(sequences: list[Tensor], enforce_sorted: bool) -> Any:
    padded = rnn_utils.pad_sequence(sequences)
    return rnn_utils.pack_padded_sequence(padded, _lengths_of(sequences), enforce_sorted=enforce_sorted)


def _inlined(function: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    return UserFunctionVariable(function).call_function(tx, args, kwargs)


class PackPadded(UserFunctionVariable):
    """`pack_padded_sequence` as Dynamo calls it: a list of lengths is data, from the first compilation on."""

    def call_function(self, tx: Any, args: Any, kwargs: Any) -> Any:
        given = args[1] if len(args) > 1 else kwargs.get("lengths")
        with config.patch(assume_static_by_default=False):
            lengths = None if given is None else given.realize()
            listed = isinstance(lengths, ListVariable | TupleVariable)
            for number in lengths.items if listed else ():  # type: ignore[union-attr]
                number.realize()
        if listed:
            tensor = _inlined(_as_lengths, tx, [lengths], {})
            args, kwargs = (
                ([args[0], tensor, *args[2:]], kwargs) if len(args) > 1 else (args, {**kwargs, "lengths": tensor})
            )
        return super().call_function(tx, args, kwargs)


class PackList(UserFunctionVariable):
    """`pack_sequence` as Dynamo calls it."""

    def call_function(self, tx: Any, args: Any, kwargs: Any) -> Any:
        if len(args) < 2:
            kwargs = {"enforce_sorted": ConstantVariable.create(True), **kwargs}
        return _inlined(_pack_sequence, tx, args, kwargs)


def traced_pad_sequence(
    sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """With no guard on which sequence is the longest."""
    torch._check(padding_side in ("left", "right"), lambda: f"padding_side must be left or right, not {padding_side}")
    longest = reduce(torch.sym_max, _lengths_of(sequences))
    rows = []
    for sequence in sequences:
        # By index, since padding by an amount that may be 0 has a guard of its own.
        places = torch.arange(sequence.size(0), device=sequence.device)
        places = places if padding_side == "right" else places + (longest - sequence.size(0))
        row = sequences[0].new_full((longest, *sequences[0].shape[1:]), padding_value)
        rows.append(row.index_put((places,), sequence.to(row.dtype)))
    return torch.stack(rows, 0 if batch_first else 1)
