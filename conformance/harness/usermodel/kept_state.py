"""Where a user's model keeps a state between calls."""

from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from conformance.harness.cases.reference_model import duplicate
from conformance.harness.core.values import contents
from conformance.harness.pytorch.tensors import copies
from conformance.harness.targets.routes.base import Inputs
from conformance.harness.usermodel.nesting import branches
from conformance.shims.kernels.onnx_attributes import WriteOnly, attributes_of, tensors_in, with_counts_hidden

_PYTORCHS = {*vars(nn.Module()), "_flat_weights", "_flat_weight_refs"}
_DEEPEST = 4  # containers in an attribute may hold themselves
Places = dict[str, tuple[nn.Module, str]]  # each attribute's owner and name, by its path in the user's model


def state_names(model: nn.Module, inputs: Inputs) -> list[str]:
    """The attributes and buffers of a flat model that its first call changes."""
    return list(_changed_by_a_call(duplicate(model), inputs))


def python_state(model: nn.Module, inputs: Inputs) -> list[str]:
    """Those that go on changing in more than a tensor's values, and that the model reads. A trace freezes them.

    A few calls need not show that: a counter may reset the state at its hundredth step.
    """
    _changed_by_a_call(model := duplicate(model), inputs)
    changing = _changed_by_a_call(model, inputs, values=False)
    in_python = [path for path in changing if not isinstance(_places(model)[path][0], torch.jit.ScriptModule)]
    return [path for path in in_python if _is_read(duplicate(model), path, inputs)]


def held_in(model: nn.Module, paths: Collection[str]) -> list[Tensor]:
    """The tensors that those attributes and buffers hold now."""
    return tensors_in([getattr(*place) for path, place in _places(model).items() if path in paths])


def _places(model: nn.Module) -> Places:
    return {
        f"{path}.{name}".removeprefix("model."): (module, name)
        for path, module in model.named_modules()
        for name in attributes_of(module)
        if path and name not in _PYTORCHS
    }


def _changed_by_a_call(model: nn.Module, inputs: Inputs, values: bool = True) -> list[str]:
    def snapshot() -> dict[str, list[Any]]:
        return {path: list(_facts(getattr(*place), values)) for path, place in _places(model).items()}

    before = snapshot()
    with torch.no_grad(), suppress(Exception):
        model(*copies(inputs))
    return [path for path, facts in snapshot().items() if facts != before.get(path)]


def _facts(value: Any, values: bool, depth: int = 0) -> Iterator[Any]:
    if isinstance(value, Tensor):
        yield contents(value) if values and not value.is_quantized else None
    elif isinstance(value, np.ndarray):
        yield value.tobytes()
    elif value is None or isinstance(value, int | float | str):
        yield repr(value)
    elif depth < _DEEPEST:
        for part in value if isinstance(value, deque) else branches(value).values():
            yield from _facts(part, values, depth + 1)


def _is_read(model: nn.Module, path: str, inputs: Inputs) -> bool:
    with torch.no_grad(), suppress(Exception):
        model(*copies(inputs))
        place = _places(model)[path]
        before = pytree.tree_leaves(getattr(*place))
        model(*copies(inputs))
        hidden = with_counts_hidden(before, getattr(*place))
        setattr(*place, WriteOnly() if hidden is None else hidden)
        model(*copies(inputs))
        return False
    return True
