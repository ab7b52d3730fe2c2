"""A copy of a model in which every recurrent module computes by our equations in place of torch's kernels.

The modules keep their class, attributes, hooks and parametrizations. Our `forward` is slipped in just above torch's
in the method order, so a subclass that calls `super().forward` reaches ours.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from conformance.harness.cases.equations import Recurrence, State, Weights
from conformance.harness.cases.packing import packed_like, unpacked
from conformance.harness.core.layer_stack import WEIGHTS
from conformance.harness.core.values import leaves


def _weights(module: nn.Module, suffix: str = "") -> Weights:
    return Weights(*(getattr(module, name + suffix, None) for name in WEIGHTS))  # type: ignore[arg-type]


def _dropout(module: Any, x: Tensor) -> Tensor:
    """Dropout with the mask in `keep_mask`. Only p = 0 and p = 1 need none."""
    if not module.training or module.dropout == 0:
        return x
    return x * 0 if module.dropout == 1 else x * module.keep_mask / (1 - module.dropout)


def _given_or_zeros(state: Any, like: Tensor, shapes: list[tuple[int, ...]]) -> State:
    if state is None:
        return tuple(like.new_zeros(shape) for shape in shapes)
    return (state,) if isinstance(state, Tensor) else tuple(state)


def _layers_forward(self: Any, input: Any, hx: Any = None) -> tuple[Any, Any]:
    packed = isinstance(input, PackedSequence)
    unbatched = not packed and input.dim() == 2
    swapped = self.batch_first and not packed and not unbatched
    x, lengths = unpacked(input) if packed else (input, None)
    x = x[:, None] if unbatched else x.transpose(0, 1) if swapped else x
    suffixes = ["", "_reverse"][: 1 + self.bidirectional]
    layers = [[_weights(self, f"_l{depth}{suffix}") for suffix in suffixes] for depth in range(self.num_layers)]
    widths = [self.proj_size or self.hidden_size, self.hidden_size][: 1 + isinstance(self, nn.LSTM)]
    state = _given_or_zeros(hx, x, [(self.num_layers * len(suffixes), x.shape[1], width) for width in widths])
    if unbatched and hx is not None:
        state = tuple(part[:, None] for part in state)
    output, state = self.recurrence.stack(x, state, layers, lengths, lambda x: _dropout(self, x))
    if unbatched:
        output, state = output[:, 0], tuple(part[:, 0] for part in state)
    result = (
        packed_like(input, output, lengths) if lengths is not None else output.transpose(0, 1) if swapped else output
    )
    return result, state if len(state) == 2 else state[0]


def _cell_forward(self: Any, input: Tensor, hx: Any = None) -> Any:
    shapes = [(*input.shape[:-1], self.hidden_size)] * (1 + isinstance(self, nn.LSTMCell))
    state = self.recurrence.step(input, _given_or_zeros(hx, input, shapes), _weights(self))
    return state if len(state) == 2 else state[0]


def _override(base: type, forward: Callable[..., Any]) -> type:
    return type(f"Reference{base.__name__}", (base,), {"forward": forward, "flatten_parameters": lambda self: None})


_REFERENCES: dict[type, type] = {
    **{base: _override(base, _layers_forward) for base in (nn.RNN, nn.GRU, nn.LSTM)},
    **{base: _override(base, _cell_forward) for base in (nn.RNNCell, nn.GRUCell, nn.LSTMCell)},
}


def kind_of(module: nn.Module) -> str:
    if isinstance(module, nn.LSTM | nn.LSTMCell):
        return "lstm"
    return "gru" if isinstance(module, nn.GRU | nn.GRUCell) else str(module.nonlinearity)


def substitute(model: nn.Module, recurrence: Callable[[str], Recurrence] = Recurrence) -> None:
    """Make `model` itself compute by our equations."""
    for module in model.modules():
        for base, reference in _REFERENCES.items():
            if isinstance(module, base) and not isinstance(module, reference):
                own = type(module)
                module.__class__ = reference if own is base else type(own.__name__, (own, reference), {})
        if isinstance(module, tuple(_REFERENCES)):
            vars(module)["recurrence"] = recurrence(kind_of(module))


def duplicate(model: nn.Module) -> nn.Module:
    """A deep copy. What cannot be copied, such as a lock or an open file, is shared."""
    # Pruning and weight_norm leave computed weights on a module, which deepcopy refuses; their hooks renew them.
    held = [value for module in model.modules() for value in vars(module).values()]
    held += [item for value in held if isinstance(value, list) for item in value]
    memo: dict[int, Any] = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    with torch.no_grad():
        with suppress(TypeError, RuntimeError):
            return copy.deepcopy(model, dict(memo))
        for value in (value for value in held if not _holds_modules(value)):
            try:
                copy.deepcopy(value, dict(memo))
            except (TypeError, RuntimeError):
                memo[id(value)] = value
        return copy.deepcopy(model, memo)


def _holds_modules(value: Any) -> bool:
    parts = leaves(list(value.values()) if isinstance(value, dict) else value)
    return any(isinstance(getattr(part, "__self__", part), nn.Module) for part in parts)


def reference_model(model: nn.Module) -> nn.Module:
    """A float64 copy of `model` on the CPU that computes by our equations."""
    substitute(result := duplicate(model))
    return result.cpu().to(torch.float64)
