"""CPU kernels for the operators that only a GPU has. They compute nothing, but check, allocate and share as ATen does.

They follow cudnn/RNN.cpp, miopen/RNN_miopen.cpp and cuda/RNN.cu under aten/src/ATen/native, and use no code of the
suite or the shim. Like the libraries, they size their buffers from the options and not from the weights.
"""

import math
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch

LSTM = 2


@dataclass
class Descriptor:
    """What the library is told about a stack. cuDNN always has biases, and MIOpen only if the module has."""

    input_size: int
    mode: int
    hidden: int
    projection: int
    layers: int
    bidirectional: bool
    biases: bool = True

    def __post_init__(self):
        self.directions, self.width = 1 + self.bidirectional, self.projection or self.hidden
        rows = self.hidden * {0: 1, 1: 1, LSTM: 4, 3: 3}[self.mode]
        rest = [(rows, self.width), *[(rows,)] * (2 * self.biases)]
        rest += [(self.width, self.hidden)] * bool(self.projection)
        inputs = [self.input_size] + [self.width * self.directions] * (self.layers - 1)
        self.shapes = [shape for size in inputs for shape in [(rows, size), *rest] * self.directions]
        self.size = sum(map(math.prod, self.shapes))

    def views(self, buffer, with_biases):
        """Matrices come before biases, so that the offsets are not those of the weights laid end to end."""
        offset, found = 0, {}
        for position, shape in sorted(enumerate(self.shapes), key=lambda pair: -len(pair[1])):
            found[position] = buffer[offset : offset + math.prod(shape)].view(shape)
            offset += math.prod(shape)
        return [view for _, view in sorted(found.items()) if with_biases or view.dim() == 2]

    def fill(self, weights, per_layer):
        buffer = weights[0].new_zeros(self.size)
        views = self.views(buffer, per_layer >= 4)
        assert len(weights) == per_layer * self.layers * self.directions
        for view, weight in zip(views, weights, strict=True):
            view.copy_(weight.view_as(view))
        return buffer, views

    def check(self, x, h, c):
        states = (self.layers * self.directions, x.shape[1])
        assert h.shape == (*states, self.width) and h.is_contiguous()
        assert c.shape == (*states, self.hidden) and c.is_contiguous() if self.mode == LSTM else c is None

    def reserve(self, x):
        return 1000 + 24 * x.shape[0] * x.shape[1] * self.hidden


def flatten_weight(weights, per_layer, input_size, mode, hidden, projection, layers, batch_first, bidirectional):
    buffer, views = Descriptor(input_size, mode, hidden, projection, layers, bidirectional).fill(weights, per_layer)
    for weight, view in zip(weights, views, strict=True):
        weight.set_(view)
    return buffer


def forward(x, weights, per_layer, buffer, h, c, *options, biases=True):
    *sizes, batch_first, _, train, bidirectional, batch_sizes, _ = options
    rnn, swaps = Descriptor(x.shape[-1], *sizes, bidirectional, biases), batch_first and not batch_sizes
    x = x.transpose(0, 1) if swaps else x
    rnn.check(x[:, None].expand(-1, batch_sizes[0], -1) if batch_sizes else x, h, c)
    buffer = rnn.fill(weights, per_layer)[0] if buffer is None else buffer
    assert buffer.shape == (rnn.size,)
    output = x.new_zeros(*x.shape[:-1], rnn.width * rnn.directions)
    reserve = torch.zeros(rnn.reserve(x) if train else 0, dtype=torch.uint8)
    c_n = h.new_zeros(0) if c is None else torch.zeros_like(c)
    return output.transpose_(0, 1) if swaps else output, torch.zeros_like(h), c_n, reserve, buffer


def backward(x, weights, per_layer, buffer, h, c, output, d_output, d_h, d_c, *options, biases=True):
    *sizes, batch_first, _, train, bidirectional, _, _, reserve, wanted = options
    rnn = Descriptor(x.shape[-1], *sizes, bidirectional, biases)
    if batch_first:
        x, output = x.transpose(0, 1), output.transpose(0, 1)
    rnn.check(x, h, c)
    assert train and output.is_contiguous() and reserve.shape == (rnn.reserve(x),) and buffer.shape == (rnn.size,)
    assert c is not None or not wanted[2], "only an LSTM has a gradient of c"
    d_weights = rnn.views(torch.zeros_like(buffer), per_layer >= 4) if wanted[3] else []
    if len(rnn.shapes) != len(weights):
        d_weights = [view.clone() for view in d_weights]
    d_x = x.new_zeros(x.shape)
    d_states = torch.zeros_like(h), None if c is None else torch.zeros_like(c)
    return d_x.transpose_(0, 1) if batch_first else d_x, *d_states, d_weights


def miopen_forward(x, weights, per_layer, h, c, mode, hidden, *rest):
    return forward(x, weights, per_layer, None, h, c, mode, hidden, 0, *rest, biases=per_layer == 4)


def miopen_backward(*arguments):
    """MIOpen has another order of gates, so ATen cuts up each gradient of a gated type and joins it anew."""
    per_layer, mode = arguments[2], arguments[10]
    *results, d_weights = backward(*arguments[:12], 0, *arguments[12:], biases=per_layer == 4)
    return *results, [torch.cat(d.chunk(4 if mode == LSTM else 3)) if mode > 1 else d for d in d_weights]


def lstm_cell(from_input, from_hidden, c, *biases):
    return torch.zeros_like(c), torch.zeros_like(c), torch.zeros_like(from_input)


def lstm_cell_backward(d_h, d_c, c, new_c, workspace, has_bias):
    return torch.zeros_like(workspace), torch.zeros_like(c), workspace.sum(0) if has_bias else None


def gru_cell(from_input, from_hidden, h, *biases):
    return torch.zeros_like(h), h.repeat(1, 5)


def gru_cell_backward(d_h, workspace, has_bias):
    gates = [workspace.new_zeros(len(workspace), workspace.shape[1] // 5 * 3) for _ in range(2)]
    return *gates, torch.zeros_like(d_h), *(gate.sum(0) if has_bias else None for gate in gates)


KERNELS = {
    "_cudnn_rnn_flatten_weight": flatten_weight,
    "_cudnn_rnn": forward,
    "_cudnn_rnn_backward": backward,
    "miopen_rnn": miopen_forward,
    "miopen_rnn_backward": miopen_backward,
    "_thnn_fused_lstm_cell": lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": lstm_cell_backward,
    "_thnn_fused_gru_cell": gru_cell,
    "_thnn_fused_gru_cell_backward": gru_cell_backward,
}


@contextmanager
def standing_in():
    """Registers the kernels, and gives the number of calls of each."""
    calls = Counter()

    def counted(name, *arguments):
        calls[name] += 1
        return KERNELS[name](*arguments)

    with torch.library._scoped_library("aten", "IMPL") as library:
        for name in KERNELS:
            library.impl(name, partial(counted, name), "CPU")
        yield calls
