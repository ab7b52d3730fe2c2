"""A call of a dynamically quantized operator, as one node of a `torch.compile` graph.

The node holds the tensors and a number. The packed weights and the other arguments are kept here under that number,
for as long as the weights live. A guard on their identity compiles again once `load_state_dict` has replaced them.
"""

import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.utils import specialize_symnode
from torch._dynamo.variables import (
    BaseListVariable,
    ConstantVariable,
    ListVariable,
    TensorVariable,
    TorchInGraphFunctionVariable,
    TupleVariable,
)
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from conformance.shims.kernels.quantized_math import OPERATORS, Weight, unpacked
from conformance.shims.kernels.tracing import in_foreign_back_end, may_be_fixed

_IN_ATEN = {getattr(*place): function for place, function in OPERATORS.items()}
_stock_call = TorchInGraphFunctionVariable.call_function


@dataclass(frozen=True)
class _Call:
    operator: Any
    #: With `Tensor` in place of each tensor, and a weak reference in place of each packed weight.
    arguments: tuple[list[Any], dict[str, Any]]

    def filled(self, tensors: Sequence[Tensor], weight: Callable[[Any], Any] = lambda packed: packed) -> Any:
        given = iter(tensors)

        def fill(argument: Any) -> Any:
            if isinstance(argument, weakref.ref):
                return weight(argument())
            return next(given) if argument is Tensor else argument

        return tree_map(fill, self.arguments)

    @property
    def is_layers(self) -> bool:
        return self.operator in (torch.quantized_gru, torch.quantized_lstm)

    @property
    def is_packed(self) -> bool:
        return self.is_layers and not isinstance(self.arguments[0][3], bool)

    @property
    def batch_first(self) -> bool:
        return self.is_layers and not self.is_packed and self.arguments[0][8]


_calls: dict[int, _Call] = {}
_numbers = itertools.count()


@torch.library.custom_op("rnn_conformance::quantized_kernel", mutates_args=())
def _kernel(number: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    """PyTorch's own kernel, and so eager's results and speed."""
    args, kwargs = _calls[number].filled(tensors)
    return tree_leaves(_calls[number].operator(*args, **kwargs))


@_kernel.register_fake
def _results(number: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    call = _calls[number]
    x, *args = call.filled(tensors)[0]
    if isinstance(args[0], torch.ScriptObject):  # a linear layer
        with _disable_current_modes():
            width = len(Weight(args[0]).tensors()[0])
        return [x.new_empty(*x.shape[:-1], width)]
    states = [state.new_empty(state.shape) for state in tree_leaves(args[call.is_packed])]
    if not call.is_layers:
        return states
    width = states[0].shape[2] * (1 + args[6 + call.is_packed])
    if call.batch_first:
        return [x.new_empty(x.shape[1], x.shape[0], width).transpose(0, 1), *states]
    return [x.new_empty(*x.shape[:-1], width), *states]


def _as_constants(packed: Any) -> nn.Module:
    with _disable_current_modes():
        module = unpacked(packed)
        arrays = {buffer: buffer.numpy() for buffer in module.buffers()}
    return module._apply(lambda buffer: torch.tensor(arrays[buffer]))


def _decomposed(number: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    """A back end that is not PyTorch's own gets ATen's operators, unrolled if the length may be fixed."""
    call, tensors = _calls[number], [tensor.detach() for tensor in tensors]
    if call.is_packed or not in_foreign_back_end():
        return _kernel(number, tensors)
    if call.is_layers and may_be_fixed(length := tensors[0].shape[call.batch_first]):
        int(length)
    args, kwargs = call.filled(tensors, _as_constants)
    return tree_leaves(_IN_ATEN[call.operator](*args, **kwargs))


_library = torch.library.Library("rnn_conformance", "FRAGMENT")
_library.define("quantized_call(int number, Tensor[] tensors) -> Tensor[]")
_library.impl("quantized_call", _decomposed, "CompositeImplicitAutograd")


def call_function(function: Any, translator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """How Dynamo records a call of one of torch's functions."""
    if translator.export or not any(function.value is operator for operator in _IN_ATEN):
        return _stock_call(function, translator, args, kwargs)
    number, tensors = next(_numbers), []

    def read(variable: Any) -> Any:
        variable = variable.realize()
        if isinstance(variable, BaseListVariable):
            return [read(item) for item in variable.items]
        if isinstance(variable, TensorVariable):
            tensors.append(variable)
            return Tensor
        if isinstance(packed := getattr(variable, "value", None), torch.ScriptObject) and variable.source:
            install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
            weakref.finalize(packed, _calls.pop, number, None)
            return weakref.ref(packed)
        return specialize_symnode(variable).as_python_constant()

    try:
        arguments = [read(each) for each in args], {name: read(each) for name, each in kwargs.items()}
    except NotImplementedError:  # such as weights for which the program has registered a fake class
        return _stock_call(function, translator, args, kwargs)
    _calls[number] = _Call(function.value, arguments)
    ours = TorchInGraphFunctionVariable(torch.ops.rnn_conformance.quantized_call.default)
    listed: Any = _stock_call(ours, translator, [ConstantVariable.create(number), ListVariable([*tensors])], {})
    results = listed.items
    return TupleVariable(list(results)) if len(results) > 1 else results[0]
