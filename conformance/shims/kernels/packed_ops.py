"""Packing, unpacking and a packed layer as operators that can be traced without knowing the lengths.

Only PyTorch's own `torch.compile` back ends and the ONNX exporter get them. Programs of earlier releases hold them too.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import DynamicOutputShapeException

from conformance.shims.kernels.packed_sizes import fake_pack, unknown
from conformance.shims.kernels.tracing import in_foreign_back_end


def _occupied(batch_sizes: Tensor, batch: int, device: torch.device) -> Tensor:
    """Which places of (longest, batch) hold a step. In row order, they are the rows of the packed data."""
    return (torch.arange(batch) < batch_sizes[:, None]).to(device)


def _leave_to_eager(operator: Any, fake: Any) -> None:
    """A foreign back end may know ATen alone. On this error Dynamo leaves its frame to eager, as stock PyTorch would.

    With `fullgraph=True`, which lets sizes depend on data, stock PyTorch refuses, and the back end gets ATen.
    """
    sizes = fake.fake_mode.shape_env if hasattr(fake, "fake_mode") else None
    if sizes is not None and not sizes.allow_dynamic_output_shape_ops and in_foreign_back_end():
        raise DynamicOutputShapeException(operator._opoverload)


@torch.library.custom_op("rnn_conformance::pack", mutates_args=())
def pack(x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """(length, batch, ...) with falling lengths, to the data and batch sizes of a PackedSequence."""
    if len(lengths) != x.shape[1] or (lengths > len(x)).any():  # the kernel would give sizes that its data lacks
        raise RuntimeError(f"The lengths {lengths.tolist()} do not fit {x.shape[1]} sequences of {len(x)} steps")
    data, batch_sizes = torch._pack_padded_sequence(x, lengths, False)
    return data.contiguous(), batch_sizes


@pack.register_fake
def _(x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    return fake_pack(x.fake_mode, pack._opoverload, x, lengths, False)  # type: ignore[attr-defined]


@torch.library.custom_op("rnn_conformance::pad", mutates_args=())
def pad(data: Tensor, batch_sizes: Tensor, length: int, batch: int, value: float) -> Tensor:
    """Packed data to (length, batch, ...), with `value` in the padding."""
    padded = data.new_full((length, batch, *data.shape[1:]), value)
    padded[: len(batch_sizes)][_occupied(batch_sizes, batch, data.device)] = data
    return padded


@pad.register_fake
def _(data: Tensor, batch_sizes: Tensor, length: int, batch: int, value: float) -> Tensor:
    _leave_to_eager(pad, data)
    return unknown(data, length, batch, *data.shape[1:])


@torch.library.custom_op("rnn_conformance::unpad", mutates_args=())
def unpad(padded: Tensor, batch_sizes: Tensor, rows: int) -> Tensor:
    """The inverse of `pad`."""
    return padded[: len(batch_sizes)][_occupied(batch_sizes, padded.shape[1], padded.device)].contiguous()


@unpad.register_fake
def _(padded: Tensor, batch_sizes: Tensor, rows: int) -> Tensor:
    return unknown(padded, rows, *padded.shape[2:])


@torch.library.custom_op("rnn_conformance::lengths_of", mutates_args=())
def lengths_of(batch_sizes: Tensor, batch: int) -> Tensor:
    return _occupied(batch_sizes, batch, batch_sizes.device).cumsum(0).amax(0)  # a sum would be a fallback


@lengths_of.register_fake
def _(batch_sizes: Tensor, batch: int) -> Tensor:
    _leave_to_eager(lengths_of, batch_sizes)
    return unknown(batch_sizes, batch)


def _save_pack(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.sizes = inputs[0].shape[:2]
    ctx.save_for_backward(output[1])


def _save_pad(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.rows = inputs[0].shape[0]
    ctx.save_for_backward(inputs[1])


pack.register_autograd(lambda ctx, g, _: (pad(g, *ctx.saved_tensors, *ctx.sizes, 0.0), None), setup_context=_save_pack)
pad.register_autograd(lambda ctx, g: (unpad(g, *ctx.saved_tensors, ctx.rows), *[None] * 4), setup_context=_save_pad)


def _eager_layer(name: str, batch_sizes: Tensor, tensors: list[Tensor], has_biases: bool, bidirectional: bool) -> Any:
    states = 2 if name == "lstm" else 1
    data, state, weights = tensors[0], tensors[1 : 1 + states], tensors[1 + states :]
    if any(part.shape[1] != batch_sizes[0] for part in state):
        raise RuntimeError(f"Expected a hidden state for a batch of {int(batch_sizes[0])}, got {state[0].shape[1]}")
    hx = state if name == "lstm" else state[0]
    with torch._C._DisableAutocast():  # training mode, or cuDNN would refuse the backward pass
        return getattr(torch, name)(data, batch_sizes, hx, weights, has_biases, 1, 0.0, True, bidirectional)


# Spelled out, since torch 2.6 cannot infer a schema from list[Tensor].
_LAYER = "str name, Tensor batch_sizes, Tensor[] tensors, bool has_biases, bool bidirectional"


@torch.library.custom_op("rnn_conformance::packed_rnn_layer", mutates_args=(), schema=f"({_LAYER}) -> Tensor[]")
def packed_layer(
    name: str, batch_sizes: Tensor, tensors: list[Tensor], has_biases: bool, bidirectional: bool
) -> list[Tensor]:
    """One layer of the ATen operator `name`. `tensors` are the data, the states and the weights."""
    return [result.contiguous() for result in _eager_layer(name, batch_sizes, tensors, has_biases, bidirectional)]


@packed_layer.register_fake
def _(name: str, batch_sizes: Tensor, tensors: list[Tensor], has_biases: bool, bidirectional: bool) -> list[Tensor]:
    data, *states = tensors[: 3 if name == "lstm" else 2]
    _leave_to_eager(packed_layer, data)
    output = data.new_empty(data.shape[0], states[0].shape[0] * states[0].shape[2])
    return [output, *(state.new_empty(state.shape) for state in states)]


# `vmap` has no fallback for an operator with a list. So this one has a place for each gradient and tensor that a layer
# can have: those of a bidirectional LSTM with biases and projections.
_GRADIENTS, _TENSORS = 3, 13
_PLACES = ", ".join(f"Tensor? tensor{place}" for place in range(_GRADIENTS + _TENSORS))
_BACKWARD = f"(str name, Tensor batch_sizes, bool has_biases, bool bidirectional, {_PLACES})"


def _present(tensors: Sequence[Tensor | None]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]


def _filled(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return *tensors, *(tensors[0].new_empty(0) for _ in range(_TENSORS - len(tensors)))


@torch.library.custom_op(
    "rnn_conformance::packed_rnn_layer_backward",
    mutates_args=(),
    schema=f"{_BACKWARD} -> ({', '.join(['Tensor'] * _TENSORS)})",
)
def packed_layer_backward(name: str, batch_sizes: Tensor, has_biases: bool, bidirectional: bool, *places: Any) -> Any:
    """Runs the layer again under autograd, which an operator's kernel is otherwise shut off from."""
    keys = torch._C.DispatchKey
    with (
        torch._C._SetExcludeDispatchKeyGuard(keys.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(keys.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        sources = [tensor.detach().requires_grad_() for tensor in _present(places[_GRADIENTS:])]
        results = _eager_layer(name, batch_sizes, sources, has_biases, bidirectional)
        found = torch.autograd.grad(results, sources, _present(places[:_GRADIENTS]))
    return _filled([gradient.clone(memory_format=torch.contiguous_format) for gradient in found])


@packed_layer_backward.register_fake
def _(name: str, batch_sizes: Tensor, has_biases: bool, bidirectional: bool, *places: Any) -> Any:
    return _filled([tensor.new_empty(tensor.shape) for tensor in _present(places[_GRADIENTS:])])


def in_places(gradients: Sequence[Tensor], tensors: Sequence[Tensor]) -> list[Tensor | None]:
    """The last arguments of `packed_layer_backward`."""
    return [*gradients, *[None] * (_GRADIENTS - len(gradients)), *tensors, *[None] * (_TENSORS - len(tensors))]


def _save_layer(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.operator, batch_sizes, tensors, *ctx.options = inputs
    ctx.save_for_backward(batch_sizes, *tensors)


def _layer_backward(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    batch_sizes, *tensors = ctx.saved_tensors
    found = packed_layer_backward(ctx.operator, batch_sizes, *ctx.options, *in_places(gradients, tensors))
    return None, None, list(found[: len(tensors)]), None, None


packed_layer.register_autograd(_layer_backward, setup_context=_save_layer)
