"""Packed sequences: modules that pack and unpack, and our own account of what PyTorch's packing kernels do."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence


class Pack(nn.Module):
    """`pack_padded_sequence` as a module."""

    def __init__(self, batch_first: bool = False, enforce_sorted: bool = False) -> None:
        super().__init__()
        self.batch_first, self.enforce_sorted = batch_first, enforce_sorted

    def forward(self, x: Tensor, lengths: Tensor) -> PackedSequence:
        return pack_padded_sequence(x, lengths, self.batch_first, self.enforce_sorted)


class Unpack(nn.Module):
    """`pad_packed_sequence` as a module."""

    def __init__(self, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None) -> None:
        super().__init__()
        self.batch_first, self.padding_value, self.total_length = batch_first, padding_value, total_length

    def forward(self, packed: PackedSequence) -> tuple[Tensor, Tensor]:
        return pad_packed_sequence(packed, self.batch_first, self.padding_value, self.total_length)


def _inside(lengths: Tensor, steps: int) -> Tensor:
    """Which places of a (steps, batch) layout lie inside their sequence."""
    return torch.arange(steps)[:, None] < lengths


def pack_rows(padded: Tensor, lengths: Tensor, batch_first: bool = False) -> tuple[Tensor, Tensor]:
    """What the kernel behind `pack_padded_sequence` does: the rows step by step, and how many each step has."""
    padded = padded.transpose(0, 1) if batch_first else padded
    inside = _inside(lengths, int(lengths.max()))
    return padded[: len(inside)][inside.to(padded.device)], inside.sum(1)


def pad_rows(
    rows: Tensor, batch_sizes: Tensor, batch_first: bool = False, padding: float = 0.0, total_length: int = 0
) -> tuple[Tensor, Tensor]:
    """What the kernel behind `pad_packed_sequence` does: the padded batch, longest first, and its lengths."""
    lengths = (torch.arange(int(batch_sizes[0]))[:, None] < batch_sizes).sum(1)
    inside = _inside(lengths, max(total_length, len(batch_sizes))).to(rows.device)
    padded = rows.new_full((*inside.shape, *rows.shape[1:]), padding).index_put((inside,), rows)
    return padded.transpose(0, 1) if batch_first else padded, lengths


def unpacked(packed: PackedSequence) -> tuple[Tensor, Tensor]:
    """The padded batch and its lengths, in the caller's order, which is that of the states."""
    padded, lengths = pad_rows(packed.data, packed.batch_sizes)
    order = packed.unsorted_indices
    return (padded, lengths) if order is None else (padded[:, order], lengths[order.cpu()])


def packed_like(like: PackedSequence, padded: Tensor, lengths: Tensor) -> PackedSequence:
    """The inverse of `unpacked`."""
    if (order := like.sorted_indices) is not None:
        padded, lengths = padded[:, order], lengths[order.cpu()]
    return PackedSequence(pack_rows(padded, lengths)[0], *like[1:])
