"""A bare kernel as a target: the model runs in PyTorch, and its RNN operators are handed to the kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.profiler import record_function

from conformance.harness.core.adapter import KERNEL_NEEDS, Target
from conformance.harness.core.layer_stack import WEIGHTS, KernelCall, Layer, LayerStack, packed_rows, padded_rows
from conformance.harness.core.needs import Need
from conformance.harness.core.packages import missing_packages
from conformance.harness.core.values import leaves
from conformance.harness.pytorch import compat
from conformance.harness.targets.routes.arrays import to_array, to_tensor
from conformance.harness.targets.routes.base import Inputs, Program
from conformance.harness.targets.routes.profiling import KERNEL

_KINDS = {"rnn_tanh": "tanh", "rnn_relu": "relu", "gru": "gru", "lstm": "lstm"}
_DENSE = ("input", "hx", "params", "has_biases", "num_layers", "dropout", "train", "bidirectional", "batch_first")
_PACKED = ("data", "batch_sizes", *_DENSE[1:-1])
_CELL = ("input", "hx", "w_ih", "w_hh", "b_ih", "b_hh")


class KernelTarget(Target):
    expresses = KERNEL_NEEDS
    warms_like = "compile"  # the profiler loads it
    keeps_nesting = True

    def __init__(self, name: str, layer: Layer) -> None:
        super().__init__(name)
        self.layer = layer

    def unavailable(self) -> str | None:
        takes_bfloat16 = not self.unsupported("bfloat16", Need.NOTHING)
        return super().unavailable() or (missing_packages("onnx", "ml_dtypes") if takes_bfloat16 else None)

    def unavailable_on(self, device: str) -> str | None:
        return None if device == "cpu" else "a kernel takes NumPy arrays, so its cases stay on the CPU"

    def build(self, model: nn.Module, inputs: Inputs) -> Program:
        def layer(*arguments: Any) -> Any:
            with record_function(KERNEL):
                return self.layer(*arguments, **self.options)

        run = KernelRun(model, layer)
        unreached = "the model called none of PyTorch's RNN operators, so the kernel never ran"
        return Program(run, missing_evidence=lambda: None if run.reached else unreached, only_the_rnn=True)


class KernelRun(TorchFunctionMode):
    """The model, with the kernel in the place of each RNN operator."""

    def __init__(self, model: nn.Module, layer: Layer) -> None:
        super().__init__()
        self._model, self._layer, self.reached = model, layer, False
        self.calls: list[list[KernelCall]] = []  # for each RNN operator in the model's last call

    def __call__(self, *tensors: Tensor) -> Any:
        self.calls = []
        with self:
            return self._model(*tensors)

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "").partition(".")[0]
        if not (kind := _KINDS.get(name.removeprefix("quantized_").removesuffix("_cell"))):
            return function(*args, **kwargs or {})
        self.reached, kwargs = True, kwargs or {}
        if name.endswith("_cell"):
            ends = self._cell(kind, dict(zip(_CELL, args, strict=False)) | kwargs)
        else:
            packed = "batch_sizes" in kwargs or (len(args) > 3 and not isinstance(args[3], bool))
            given = dict(zip(_PACKED if packed else _DENSE, args, strict=False)) | kwargs
            if name.startswith("quantized_"):
                given |= {"params": compat.dequantized_weights(given["params"]), "has_biases": True}
            ends = self._layers(kind, given)
        return tuple(map(to_tensor, ends)) if len(ends) > 1 else to_tensor(ends[0])

    def _cell(self, kind: str, given: dict[str, Any]) -> Sequence[np.ndarray]:
        weights = [given.get(name) for name in _CELL[2:]]
        x, *state = (each[None] for each in _arrays([given["input"], *leaves(given["hx"])], like=given["w_ih"]))
        stack = LayerStack(self._layer, kind, [[_named(weights)]])
        self.calls.append(stack.calls)
        return [part[0] for part in stack.run(x, state)[1:]]

    def _layers(self, kind: str, given: dict[str, Any]) -> Sequence[np.ndarray]:
        params, directions = list(given["params"]), 1 + given["bidirectional"]
        each = len(params) // (given["num_layers"] * directions)
        groups = [params[start : start + each] for start in range(0, len(params), each)]
        passes = [_named(group if given["has_biases"] else [*group[:2], None, None, *group[2:]]) for group in groups]
        layers = [passes[start : start + directions] for start in range(0, len(passes), directions)]
        stack = LayerStack(self._layer, kind, layers, given["dropout"] if given["train"] else 0)
        self.calls.append(stack.calls)
        x, *state = _arrays([given["data" if "data" in given else "input"], *leaves(given["hx"])], like=params[0])
        if "batch_sizes" in given:
            x, lengths = padded_rows(x, given["batch_sizes"].numpy())
            # PyTorch has sorted the batch, and a kernel must not rely on that.
            x, *state = (np.roll(part, 1, 1) for part in (x, *state))
            output, *state = (np.roll(part, -1, 1) for part in stack.run(x, state, np.roll(lengths, 1)))
            return [packed_rows(output, lengths), *state]
        if given["batch_first"]:
            output, *state = stack.run(x.swapaxes(0, 1), state)
            return [output.swapaxes(0, 1), *state]
        return stack.run(x, state)


def _named(weights: Sequence[Tensor | None]) -> dict[str, np.ndarray | None]:
    arrays = [None if weight is None else to_array(weight) for weight in weights]
    return dict.fromkeys(WEIGHTS) | dict(zip(WEIGHTS, arrays, strict=False))


def _arrays(tensors: Sequence[Tensor], like: Tensor) -> list[np.ndarray]:
    """Under autocast, an earlier layer may have lowered their dtype. The kernel still gets that of its weights."""
    cast = torch.is_autocast_enabled("cpu")
    return [to_array(each.to(like.dtype) if cast and each.is_floating_point() else each) for each in tensors]
