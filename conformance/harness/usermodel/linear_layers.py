"""A model with something trivial in place of its RNNs: a linear layer, with no loop over the steps."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from conformance.harness.cases.reference_model import duplicate
from conformance.harness.usermodel.eager_trace import RECURRENT

_SETTINGS = ("input_size", "hidden_size", "num_layers", "bidirectional", "batch_first", "proj_size", "dropout", "mode")


class _StandIn(nn.Module):
    """TorchScript must be able to compile these, so each form of `forward` has a class."""

    def __init__(self, rnn: Any) -> None:
        super().__init__()
        vars(self).update({name: getattr(rnn, name) for name in _SETTINGS if hasattr(rnn, name)})
        directions, width = 1 + getattr(rnn, "bidirectional", False), getattr(rnn, "proj_size", 0) or rnn.hidden_size
        self.rows, self.time = getattr(rnn, "num_layers", 1) * directions, int(getattr(rnn, "batch_first", False))
        self.output, self.h, self.c = (
            nn.Linear(rnn.input_size, size, dtype=next(rnn.parameters()).dtype)
            for size in (directions * width, width, rnn.hidden_size)
        )

    def flatten_parameters(self) -> None:
        pass

    def sequence(self, x: Tensor, h: Tensor | None) -> tuple[Tensor, Tensor]:
        """The output, which the state bears on, and the input's mean once for each row of a final state."""
        gain = torch.ones(()) if h is None else 1 + h.mean()
        if not torch.jit.is_scripting() and isinstance(x, PackedSequence):
            batch = int(x.batch_sizes[0]) if x.sorted_indices is None else x.sorted_indices.shape[0]
            output: Any = PackedSequence((gain * self.output(x.data)).tanh(), *x[1:])
            return output, x.data.mean(0).expand(self.rows, batch, -1)
        return (gain * self.output(x)).tanh(), torch.stack([x.mean(self.time if x.dim() == 3 else 0)] * self.rows)


class _Layers(_StandIn):
    def forward(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        output, mean = self.sequence(input, hx)
        return output, self.h(mean) if hx is None else self.h(mean) + hx


class _LstmLayers(_StandIn):
    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        output, mean = self.sequence(input, None if hx is None else hx[0])
        return output, (self.h(mean), self.c(mean)) if hx is None else (self.h(mean) + hx[0], self.c(mean) + hx[1])


class _Cell(_StandIn):
    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return (self.h(input) if hx is None else self.h(input) + hx).tanh()


class _LstmCell(_StandIn):
    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        return (self.h(input), self.c(input)) if hx is None else (self.h(input) + hx[0], self.c(input) + hx[1])


_CLASSES = dict(zip(RECURRENT, (_Layers, _Layers, _LstmLayers, _Cell, _Cell, _LstmCell), strict=True))


def with_linear_layers(model: nn.Module, but_for: Collection[str] = ()) -> nn.Module:
    """A copy. Raises `TypeError` if a recurrent module has a `forward` of its own, which nothing can stand in for."""
    holder = nn.ModuleDict({"model": duplicate(model)})
    kept = [holder["model"].get_submodule(name) for name in but_for]
    for path, module in list(holder.named_modules(remove_duplicate=False)):
        if isinstance(module, RECURRENT) and module not in kept:
            base = next(kind for kind in RECURRENT if isinstance(module, kind))
            if type(module).forward is not base.forward:
                raise TypeError(f"{type(module).__name__} has a forward of its own")
            parent, _, name = path.rpartition(".")
            setattr(holder.get_submodule(parent), name, _CLASSES[base](module))
    return holder["model"]
