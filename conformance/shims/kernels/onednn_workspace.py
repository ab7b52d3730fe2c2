"""The size of the workspace that oneDNN's LSTM layer returns. It serves as a shape alone: no memory depends on it."""

from typing import Any

from torch import Tensor

_PAGE = 4096


def workspace_bytes(x: Tensor, h: Tensor) -> int:
    """For float32: what the forward pass fills, and the backward pass's scratch."""

    def row(width: Any) -> int:
        """Rows are whole cache lines, and never a multiple of 1 KiB, which would collide in the cache."""
        padded = -(-int(width) // 16) * 16
        return padded if padded % 256 else padded + 16

    def paged(*floats: int) -> int:
        return sum((4 * count + _PAGE - 1) // _PAGE for count in floats) * _PAGE

    (length, batch, input_size), hidden_size = x.shape, h.shape[-1]
    steps, states = length * batch, 2 * (length + 1) * batch
    hiddens, cells = states * row(max(input_size, hidden_size)), states * hidden_size
    return paged(steps * row(4 * hidden_size), steps * row(hidden_size), *[hiddens] * 3, *[cells] * 2)
