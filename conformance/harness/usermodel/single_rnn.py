"""One RNN of a user's model, or one layer of it, as a model of its own on the inputs that it had there."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from conformance.harness.cases.config import Config
from conformance.harness.cases.layers import make_cell, make_rnn
from conformance.harness.cases.packing import Pack, Unpack, unpacked
from conformance.harness.core.values import leaves
from conformance.harness.usermodel.eager_trace import RnnCall
from conformance.harness.usermodel.user_model import UserModel


class _Alone(nn.Module):
    """With a `row` of the final states, it returns only what belongs to that layer and direction."""

    def __init__(self, rnn: Any, row: int | None) -> None:
        super().__init__()
        self.rnn, self.row = rnn, row
        self.pack, self.unpack = Pack(rnn.batch_first), Unpack(rnn.batch_first)

    def forward(self, x: Tensor, state: Any, lengths: Tensor | None) -> Any:
        output, last = self.rnn(x if lengths is None else self.pack(x, lengths), state)
        output = output if lengths is None else self.unpack(output)[0]
        if self.row is None:
            return output, last
        directions = 1 + self.rnn.bidirectional
        on_top = self.row // directions == self.rnn.num_layers - 1
        own = output.chunk(directions, -1)[self.row % directions] if on_top else None
        return own, [part[self.row] for part in leaves(last)]


class Parts:
    def __init__(self, call: RnnCall, dropout: float) -> None:
        self._call, self.config = call, call.config.but(dropout=dropout)
        self._lengths: Tensor | None
        self._x, self._lengths = unpacked(call.input) if isinstance(call.input, PackedSequence) else (call.input, None)
        if self._lengths is not None and self.config.batch_first:
            self._x = self._x.transpose(0, 1)

    def whole(self, row: int | None = None) -> UserModel:
        if self._call.is_cell:
            return UserModel(
                self._plain(self.config), (self._x, self._call.state), shapes=self._shapes(self._call.state)
            )
        return self._given(_Alone(self._plain(self.config), row), self._x, self._call.state)

    def rows(self) -> Iterator[tuple[int, int, UserModel]]:
        """For each layer and direction, that layer with no other above or below it."""
        x, directions = self._x, self.config.directions
        for depth in range(self.config.layers):
            rnn = self._plain(self.config.but(layers=1, dropout=0, input_size=x.shape[-1]), depth)
            state = [part[depth * directions :][:directions] for part in leaves(self._call.state) if part is not None]
            own = tuple(state) if len(state) == 2 else next(iter(state), None)
            for direction in range(directions):
                yield depth, direction, self._given(_Alone(rnn, direction), x, own)
            with torch.no_grad():
                x = _Alone(rnn, None)(x, own, self._lengths)[0]

    def _plain(self, config: Config, depth: int = 0) -> nn.Module:
        """Without the user's subclass, hooks and parametrizations."""
        module = (make_cell if self._call.is_cell else make_rnn)(config).to(config.dtype)
        for name, weight in module.named_parameters():
            source = name.replace("_l0", f"_l{depth}")
            weight.detach().copy_(getattr(self._call.module, source).detach())
        return module

    def _given(self, model: nn.Module, x: Tensor, state: Any) -> UserModel:
        length, config = torch.export.Dim("length"), self.config
        return UserModel(model, (x, state, self._lengths), shapes={"x": {config.time_axis: length}})

    def _shapes(self, state: Any) -> tuple[Any, ...]:
        rows = {0: torch.export.Dim("batch")} if self.config.batched else None
        return rows, (rows, rows) if isinstance(state, tuple) else rows
