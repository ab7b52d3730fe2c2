"""Packing, unpacking and a packed layer in PyTorch's basic operators, for a graph that must do without ours.

All three move rows by one table, which has the place in the packed data of each step of each sequence. It is made
without adding or summing, so that none of it looks like an RNN's arithmetic in a profile.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import is_concrete_int, statically_known_true

from conformance.shims.kernels.layer_operands import operands
from conformance.shims.kernels.layer_scan import scan_layer, unrolled_layer
from conformance.shims.kernels.packed_sizes import padded_sizes
from conformance.shims.kernels.tracing import in_foreign_back_end, may_be_fixed


def _running(batch_sizes: Tensor, length: int, batch: int) -> Tensor:
    """Which places of (length, batch) hold a step."""
    if not statically_known_true(length == batch_sizes.shape[0]):
        batch_sizes = batch_sizes.new_zeros(length).index_put((torch.arange(batch_sizes.shape[0]),), batch_sizes)
    return torch.arange(batch) < batch_sizes.unsqueeze(1)


def _rows(running: Tensor) -> Tensor:
    """For each place, its row of the packed data, counted from 1. It is 0 in the padding."""
    return running.flatten().cumsum(0).view(running.shape).masked_fill(~running, 0)


def _places(running: Tensor) -> Tensor:
    return torch.arange(running.numel(), device=running.device).view(running.shape)


def _scatter(data: Tensor, running: Tensor, value: float) -> Tensor:
    table = torch.cat([data.new_full((1, *data.shape[1:]), value), data])
    return table[_rows(running).to(data.device)]


def _gather(padded: Tensor, running: Tensor, rows: int) -> Tensor:
    places = _places(running)
    order = places.new_zeros(rows + 1).index_put((_rows(running),), places)[torch.arange(1, rows + 1)]
    return padded.contiguous().flatten(0, 1).index_select(0, order.to(padded.device))


def pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    x = x.transpose(0, 1) if batch_first else x
    torch._check(lengths.shape[0] == x.shape[1], lambda: "Expected one length for each sequence")
    bounded = torch.cat([lengths.new_full((1,), x.shape[0]), lengths, lengths.new_ones(1)])
    falling = (bounded[:-1] >= bounded[1:]).all()
    torch.ops.aten._assert_async.msg(falling, "The lengths must be sorted, above 0 and at most the input's length")
    running = torch.arange(x.shape[0]).unsqueeze(1) < lengths
    rows: Any = x.shape[1]
    longest: Any = 1
    if not statically_known_true(x.shape[0] == 1):
        rows, longest = _rows(running).amax().item(), lengths[0].item()
        for size in (rows, longest):
            torch._check(size >= 1)
        torch._check(longest <= x.shape[0])
    return _gather(x, running, rows), running.cumsum(1).amax(1).index_select(0, torch.arange(longest))


def pad(data: Tensor, batch_sizes: Tensor, length: int, batch: int, value: float) -> Tensor:
    return _scatter(data, _running(batch_sizes, length, batch), value)


def lengths_of(batch_sizes: Tensor, batch: int) -> Tensor:
    return _running(batch_sizes, batch_sizes.shape[0], batch).cumsum(0).amax(0)


def _unrolled_length(batch_sizes: Tensor) -> int | None:
    """The padded length, where a dense RNN of that length would be unrolled too."""
    length, _ = padded_sizes(batch_sizes)
    fixed = is_concrete_int(length) or (in_foreign_back_end() and length.node.has_hint() and may_be_fixed(length))
    return int(length) if fixed and V.aot_compilation is not True else None


def packed_layer(
    name: str, batch_sizes: Tensor, tensors: Sequence[Tensor], has_biases: bool, bidirectional: bool
) -> list[Tensor]:
    """As `packed_ops.packed_layer`. Every sequence takes every step, and keeps its state past its own length."""
    kind, count = name.removeprefix("rnn_"), 2 if name == "lstm" else 1
    data, states, weights = tensors[0], tensors[1 : 1 + count], tensors[1 + count :]
    batch, each, length = states[0].shape[1], len(weights) // (1 + bidirectional), _unrolled_length(batch_sizes)
    torch.ops.aten._assert_async.msg(batch_sizes[0] == batch, "The hidden state's batch size is not the input's")
    if isinstance(fixed := padded_sizes(batch_sizes)[1], int):  # Dynamo refuses a `scan` that is given a symbol
        torch._check(batch == fixed)
        batch = fixed
    loop = unrolled_layer if length else scan_layer
    running = _running(batch_sizes, length or batch_sizes.shape[0], batch)
    x, mask, places = _scatter(data, running, 0.0), running.unsqueeze(2).to(data.device), _places(running)
    outputs, finals = [], []
    for reverse in range(1 + bidirectional):
        state, own = [part[reverse] for part in states], weights[reverse * each : (reverse + 1) * each]
        with torch._C._DisableAutocast():
            output, c = loop(kind, operands(kind, x, state, own, has_biases), bool(reverse), mask)
        ends = places[0] if reverse else places.masked_fill(~running, 0).amax(0)
        h = output.flatten(0, 1).index_select(0, ends.to(data.device))
        outputs.append(output)
        finals.append([h] if c is None else [h, c])
    results = _gather(torch.cat(outputs, 2), running, data.shape[0]), *map(torch.stack, zip(*finals, strict=True))
    return [result.to(data.dtype) for result in results]
