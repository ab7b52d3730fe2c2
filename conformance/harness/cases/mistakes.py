"""Wrong equations that kernels are known to follow, and what a model would return under each."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from conformance.harness.cases.check import true_arrays
from conformance.harness.cases.equations import Recurrence, State, Weights, affine
from conformance.harness.cases.oracle import Expected, Oracle
from conformance.harness.core.compare import Array
from conformance.harness.core.values import leaves

_MOST_ELEMENTS = 2000  # of a call's inputs. A fault that a larger call shows, a smaller one mostly shows too


class _Activation(Recurrence):
    def __init__(self, kind: str) -> None:
        super().__init__({"relu": "tanh", "tanh": "relu"}.get(kind, kind))


class _GateOrder(Recurrence):
    """Takes the gates that PyTorch stores in its own order to be in `order`."""

    def __init__(self, kind: str, order: str) -> None:
        super().__init__(kind)
        self.order = order

    def _sorted(self, gates: Tensor, own: str) -> Tensor:
        parts = dict(zip(self.order, gates.chunk(len(own), -1), strict=False))
        return torch.cat([parts[name] for name in own], -1) if len(self.order) == len(own) else gates

    def gru(self, from_input: Tensor, from_hidden: Tensor, h: Tensor) -> State:
        return super().gru(self._sorted(from_input, "rzn"), self._sorted(from_hidden, "rzn"), h)

    def lstm(self, gates: Tensor, c: Tensor) -> State:
        return super().lstm(self._sorted(gates, "ifgo"), c)


class _Reset(Recurrence):
    """The reset gate leaves the recurrent bias alone, and scales the state `before` the product or after it."""

    def __init__(self, kind: str, before: bool) -> None:
        super().__init__(kind)
        self.before = before

    def step(self, x: Tensor, state: State, weights: Weights) -> State:
        if self.kind != "gru":
            return super().step(x, state, weights)
        (h,), own = state, weights.hh.chunk(3)[2]
        from_input = affine(x, weights.ih, weights.bias_ih) + (0 if weights.bias_hh is None else weights.bias_hh)
        reset, update, _ = (from_input + h @ weights.hh.T).sigmoid().chunk(3, -1)
        new = (from_input.chunk(3, -1)[2] + ((reset * h) @ own.T if self.before else reset * (h @ own.T))).tanh()
        return ((1 - update) * new + update * h,)


class _LostBias(Recurrence):
    def __init__(self, kind: str, lost: Sequence[str]) -> None:
        super().__init__(kind)
        self.lost = lost

    def step(self, x: Tensor, state: State, weights: Weights) -> State:
        return super().step(x, state, replace(weights, **dict.fromkeys(self.lost)))  # type: ignore[arg-type]


class _Pass(Recurrence):
    """Makes one `slip` in a pass over the sequence."""

    def __init__(self, kind: str, slip: str) -> None:
        super().__init__(kind)
        self.slip = slip

    def direction(
        self, x: Tensor, state: State, weights: Weights, reverse: bool, lengths: Tensor | None
    ) -> tuple[Tensor, State]:
        state = tuple(map(torch.zeros_like, state)) if self.slip == "state" else state
        lengths = None if self.slip == "lengths" else lengths
        output, last = super().direction(x, state, weights, reverse and self.slip != "forward", lengths)
        return output.flip(0) if reverse and self.slip == "unflipped" else output, last


# Each completes "The results are those of ...", for the kinds of RNN that are listed.
_ANY = ("tanh", "relu", "gru", "lstm")
MISTAKES: dict[str, tuple[Sequence[str], Callable[[str], Recurrence]]] = {
    "tanh in place of relu": (["relu"], _Activation),
    "relu in place of tanh": (["tanh"], _Activation),
    "a GRU's gates read as z, r, n": (["gru"], partial(_GateOrder, order="zrn")),
    **{
        f"an LSTM's gates read as {', '.join(order)}": (["lstm"], partial(_GateOrder, order=order))
        for order in ("iofg", "ifog", "igfo")
    },
    "a reset gate that acts before the recurrent product": (["gru"], partial(_Reset, before=True)),
    "a reset gate that leaves the recurrent bias alone": (["gru"], partial(_Reset, before=False)),
    "losing the recurrent bias": (_ANY, partial(_LostBias, lost=["bias_hh"])),
    "losing the input's bias": (_ANY, partial(_LostBias, lost=["bias_ih"])),
    "losing both biases": (_ANY, partial(_LostBias, lost=["bias_ih", "bias_hh"])),
    "ignoring the lengths": (_ANY, partial(_Pass, slip="lengths")),
    "ignoring the initial state": (_ANY, partial(_Pass, slip="state")),
    "running the reverse direction forwards": (_ANY, partial(_Pass, slip="forward")),
    "leaving the reverse direction's output in reverse order": (_ANY, partial(_Pass, slip="unflipped")),
}


class Answered(Oracle):
    """Stands for the oracle of one call that has no model. It judges no other, but knows each mistake's results."""

    def __init__(self, mistaken: Callable[[], dict[str, Expected]]) -> None:
        self.mistaken = mistaken


def mistaken_results(oracle: Oracle, inputs: Sequence[Tensor]) -> dict[str, list[Array]]:
    """By mistake. There are none for a large call."""
    if isinstance(oracle, Answered):
        return {name: true_arrays(truth) for name, truth in oracle.mistaken().items()}
    if oracle.keeps_state or sum(x.numel() for x in leaves(inputs) if isinstance(x, Tensor)) > _MOST_ELEMENTS:
        return {}
    right = [(vars(m), vars(m)["recurrence"]) for m in oracle.module.modules() if "recurrence" in vars(m)]
    found = {}
    try:
        for name, (kinds, mistaken) in MISTAKES.items():
            if any(own.kind in kinds for _, own in right):
                for attributes, own in right:
                    attributes["recurrence"] = mistaken(own.kind) if own.kind in kinds else own
                with suppress(Exception):  # a model may refuse what the mistake leads to
                    found[name] = true_arrays(oracle(*inputs))
    finally:
        for attributes, own in right:
            attributes["recurrence"] = own
    return found
