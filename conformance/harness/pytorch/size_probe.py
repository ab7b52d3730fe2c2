"""What a model's own Python asks about its sizes, for the routes that trace without guards.

The model runs on real tensors, so that nothing it does with their values can stop it. Beside each goes a fake one
with symbolic sizes, and the model is given those sizes.
"""

import builtins
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import SymBool, SymFloat, SymInt, Tensor, nn
from torch.overrides import TorchFunctionMode

from conformance.harness.core.values import leaves
from conformance.harness.pytorch.control_flow import in_control_flow
from conformance.harness.pytorch.size_guards import Guard, recording_guards

_SYMBOLIC = (SymInt, SymFloat, SymBool)
_GIVE_SIZES = ("size", "__get__", "numel", "__len__")
_GIVE_A_ROW_EACH = ("unbind", "split", "chunk", "tensor_split")
_LAYERS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_CELLS = tuple(f"{name}_cell" for name in _LAYERS)


def probed_guards(
    model: nn.Module, inputs: Sequence[Tensor], dims: Sequence[Collection[int]], calls: int = 1
) -> list[Guard]:
    """Of calls of a flat model. No guard narrows a size here, so a loop does not hide a later branch."""
    from torch._dynamo.source import LocalSource
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

    environment = ShapeEnv(specialize_zero_one=False, duck_shape=False)
    probe = _Probe(FakeTensorMode(shape_env=environment))
    for place, (x, axes) in enumerate(zip(inputs, dims, strict=True)):
        sizes = [DimDynamic.DYNAMIC if axis in axes else DimDynamic.STATIC for axis in range(x.dim())]
        context: Any = StatelessSymbolicContext(dynamic_sizes=sizes)
        fake = probe.fakes.from_tensor(x, source=LocalSource(f"input{place}"), symbolic_context=context)
        probe.pairs[id(x)] = x, fake
    # A model may refuse a size that is no int. What it has asked until then still counts.
    with recording_guards(lambda _: probe.listens) as recording, environment.suppress_guards(), suppress(Exception):  # noqa: SIM117
        with torch.no_grad(), probe, mock.patch.object(builtins, "len", partial(_symbolic_len, len)):
            for _ in range(calls):
                model(*inputs)
    return recording.guards


def _symbolic_len(stock: Callable[[Any], int], value: Any) -> int:
    """Python's own fixes the size, which is recorded. It would also hide a branch on that size."""
    length = stock(value)
    return value.shape[0] if type(value) is Tensor else length


class _Probe(TorchFunctionMode):
    def __init__(self, fakes: Any) -> None:
        super().__init__()
        self.fakes = fakes
        self.pairs: dict[int, tuple[Tensor, Tensor]] = {}  # each real tensor and its fake, by the real one's id
        self.listens = True  # not inside an operator, which a traced graph runs anew at every size

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call, name, symbolic = (args, kwargs or {}), getattr(func, "__name__", ""), []

        def real(value: Any) -> Any:
            symbolic.append(isinstance(value, _SYMBOLIC) or id(value) in self.pairs)
            return value.node.hint if isinstance(value, _SYMBOLIC) else value

        args, kwargs = _mapped(real, call)
        result = func(*args, **kwargs)
        gives_sizes = name in _GIVE_SIZES and type(result) in (int, torch.Size)
        gives_tensors = any(isinstance(each, Tensor) for each in leaves(result))
        if not any(symbolic) or not (gives_sizes or gives_tensors) or in_control_flow.get():
            return result
        self.listens = name in _GIVE_A_ROW_EACH
        try:
            with suppress(Exception), self.fakes:  # or its sizes depend on values, and are plain numbers from here on
                args, kwargs = _mapped(self._fake, call)
                fake = _like_an_rnn(name, result, *args) if name in _LAYERS + _CELLS else func(*args, **kwargs)
                if gives_sizes:
                    return fake
                pairs = zip(leaves(result), leaves(fake), strict=True)
                self.pairs.update({id(x): (x, other) for x, other in pairs if _has_plain_values(other)})
            return result
        finally:
            self.listens = True

    def _fake(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if id(value) in self.pairs:
            return self.pairs[id(value)][1]
        return torch.empty(value.shape, dtype=value.dtype, device=value.device)


def _has_plain_values(fake: Any) -> bool:
    """Whether it is a tensor whose every size has a value in this call."""
    return isinstance(fake, Tensor) and all(isinstance(size, int) or size.node.has_hint() for size in fake.shape)


def _like_an_rnn(name: str, result: Any, x: Tensor, state: Any, *_: Any) -> list[Tensor]:
    """PyTorch's own fake kernel would unroll the steps."""
    if name in _CELLS:
        return leaves(state)
    return [x.new_empty(*x.shape[:2], result[0].shape[2]), *leaves(state)]


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is slice:
        return slice(*_mapped(change, (value.start, value.stop, value.step)))
    if type(value) in (tuple, list, torch.Size):
        return type(value)([_mapped(change, part) for part in value])
    return {key: _mapped(change, part) for key, part in value.items()} if type(value) is dict else change(value)
