"""Packed sequences: the modules through which models pack and unpack, and our own account of what those do."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence


class Pack(nn.Module):
    """`pack_padded_sequence` as a module, so that the oracle can put its own in that place."""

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


class Ragged:
    """The oracle's packed sequence: (longest, batch, features) in the caller's order, with each length."""

    def __init__(self, padded: Tensor, lengths: Tensor) -> None:
        self.padded, self.lengths = padded, lengths

    def filled(self, value: float) -> Tensor:
        inside = torch.arange(len(self.padded))[:, None] < self.lengths
        return torch.where(inside[..., None].to(self.padded.device), self.padded, value)

    @property
    def data(self) -> Tensor:
        """The rows of a PackedSequence: step by step, longest sequence first."""
        lengths = self.lengths.tolist()
        order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
        return torch.stack([step[row] for t, step in enumerate(self.padded) for row in order if t < lengths[row]])

    @property
    def batch_sizes(self) -> Tensor:
        return (torch.arange(len(self.padded))[:, None] < self.lengths).sum(1)


class ReferencePack(Pack):
    def forward(self, x: Tensor, lengths: Tensor) -> Ragged:  # type: ignore[override]
        x = x.transpose(0, 1) if self.batch_first else x
        return Ragged(Ragged(x[: int(lengths.max())], lengths).filled(0.0), lengths)


class ReferenceUnpack(Unpack):
    def forward(self, packed: Ragged) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        padded = packed.filled(self.padding_value)
        missing = (self.total_length or len(padded)) - len(padded)
        padded = torch.cat([padded, padded.new_full((missing, *padded.shape[1:]), self.padding_value)])
        return padded.transpose(0, 1) if self.batch_first else padded, packed.lengths
