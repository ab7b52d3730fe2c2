"""An RNN in ATen's operators, with each product of a weight left to the caller, who quantizes it or has it quantized.

The sums have the order and the memory layout of eager's, since a value that differs in its last bit may round to
another 8-bit level.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan_op
from torch.fx.experimental.symbolic_shapes import is_concrete_int

Matrix = Sequence[Tensor]  # what a product takes beside its input: a weight, and such things as its bias
Pass = Sequence[Matrix]  # of one layer in one direction: for the input, for the state, and for a projection if any


@dataclass(frozen=True)
class Steps:
    kind: str  # tanh, relu, gru or lstm
    product: Callable[..., Tensor]

    def cell(self, x: Tensor, state: Sequence[Tensor], matrices: Pass) -> list[Tensor]:
        return self._step(self.product(x, *matrices[0]), state, matrices[1:])

    def stack(
        self,
        x: Tensor,
        states: Sequence[Tensor],
        passes: Sequence[Pass],
        dropout: float,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Tensor]:
        """The output and the final states."""
        x, directions = x.transpose(0, 1) if batch_first else x, 1 + bidirectional
        finals = []
        for first in range(0, len(passes), directions):
            source, outputs = torch.dropout(x, dropout, True) if first and dropout else x, []
            for row in range(first, first + directions):
                output, *final = self.layer(source, [state[row] for state in states], passes[row], row > first)
                outputs.append(output)
                finals.append(final)
            x = torch.cat(outputs, 2) if bidirectional else outputs[0]
        return [x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))]

    def layer(self, x: Tensor, state: Sequence[Tensor], matrices: Pass, reverse: bool) -> list[Tensor]:
        """One direction: unrolled for a fixed length, and a `scan` for a dynamic one."""
        inputs = self.product(x, *matrices[0])
        run = self._unrolled if is_concrete_int(x.shape[0]) else self._scanned
        *state, output = run(inputs.flip(0) if reverse else inputs, state, matrices[1:])
        return [output.flip(0) if reverse else output, *state]

    def _unrolled(self, inputs: Tensor, state: Sequence[Tensor], matrices: Pass) -> Sequence[Tensor]:
        outputs = []
        for row in inputs.unbind():
            state = self._step(row, state, matrices)
            outputs.append(state[0])
        return [*state, torch.stack(outputs)]

    def _scanned(self, inputs: Tensor, state: Sequence[Tensor], matrices: Pass) -> Sequence[Tensor]:
        def combine(*arguments: Tensor) -> list[Tensor]:
            given = iter(arguments)
            carried, row = list(islice(given, len(state))), next(given)
            carried = self._step(row, carried, [list(islice(given, len(matrix))) for matrix in matrices])
            return [*carried, carried[0].clone()]

        # A scan's operands may not share memory. And Inductor can size its output only from symbols that it is given.
        initial = [part.clone(memory_format=torch.contiguous_format) for part in state]
        sizes = [size for size in inputs.shape[1:2] if not is_concrete_int(size)]
        return scan_op(combine, initial, [inputs], (*(part for matrix in matrices for part in matrix), *sizes))

    def _step(self, from_input: Tensor, state: Sequence[Tensor], matrices: Pass) -> list[Tensor]:
        from_state = self.product(state[0], *matrices[0])
        gates = from_state + from_input
        if self.kind == "gru":
            reset, update, _ = gates.chunk(3, -1)
            new = torch.tanh(from_input.chunk(3, -1)[2] + from_state.chunk(3, -1)[2] * reset.sigmoid())
            return [(state[0] - new) * update.sigmoid() + new]
        if self.kind == "lstm":
            i, f, g, o = gates.chunk(4, -1)
            c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            return [self.product(h, *matrices[1]) if matrices[1:] else h, c]
        return [getattr(torch, self.kind)(gates)]
