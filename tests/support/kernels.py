"""The example kernel, each time with one fault."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from conformance import kernel_target
from examples.numpy_kernel import layer

_BUFFERS, _PACKED, _CALLS = {}, {}, []


def target(function):
    return kernel_target(function.__name__, function)


def returning(change):
    return kernel_target("changed", lambda *arguments: change(*layer(*arguments)))


@target
def tanh_for_relu(kind, *rest):
    return layer("tanh" if kind == "relu" else kind, *rest)


@target
def ignores_lengths(kind, x, state, weights, lengths, reverse):
    return layer(kind, x, state, weights, None, reverse)


@target
def needs_sorted_lengths(kind, x, state, weights, lengths, reverse):
    return layer(kind, x, state, weights, None if lengths is None else np.sort(lengths)[::-1], reverse)


@target
def never_reverses(kind, x, state, weights, lengths, reverse):
    return layer(kind, x, state, weights, lengths, False)


@target
def dies_if_plainer(kind, x, state, weights, lengths, reverse):
    """It survives only the four calls that two layers in two directions take."""
    _CALLS.append(reverse)
    if len(_CALLS) > 4:
        print("about to die")
        os.abort()
    return layer(kind, x, state, weights, lengths, False)


@target
def wrong_at_the_third_call(*arguments):
    _CALLS.append(None)
    output, state = layer(*arguments)
    return output + np.float32(len(_CALLS) == 3), state


@target
def pytorch_for_long_inputs(kind, x, *rest):
    output, state = layer(kind, x, *rest)
    return torch.from_numpy(output).mul(1).numpy() if len(x) > 100 else output, state


@target
def pytorch_in_a_thread(*arguments):
    with ThreadPoolExecutor() as pool:
        return pool.submit(_by_pytorch, *arguments).result()


@target
def updates_its_state(kind, x, state, *rest):
    output, final = layer(kind, x, state, *rest)
    for old, new in zip(state, final, strict=True):
        old[...] = new
    return output, final


@target
def reuses_a_buffer(*arguments):
    output, state = layer(*arguments)
    buffer = _BUFFERS.setdefault(output.shape, output)
    buffer[...] = output
    return buffer, state


@target
def keeps_packed_weights(kind, x, state, weights, *rest):
    copies = {name: None if weight is None else weight.copy() for name, weight in weights.items()}
    return layer(kind, x, state, _PACKED.setdefault(weights["weight_hh"].ctypes.data, copies), *rest)


@target
def nan_past_the_end(kind, x, state, weights, lengths, reverse):
    """Which is no fault."""
    output, state = layer(kind, x, state, weights, lengths, reverse)
    output[np.arange(len(x))[:, None] >= lengths] = np.nan
    return output, state


def _by_pytorch(kind, x, state, weights, lengths, reverse):
    given = [torch.from_numpy(weights[name]) for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    output, h = torch.gru(torch.from_numpy(x), torch.from_numpy(state[0])[None], given, True, 1, 0.0, *[False] * 3)
    return output.numpy(), (h[0].numpy(),)


@target
def raises(*arguments):
    raise RuntimeError("no such kernel")


def _scaled(*arguments, scale):
    output, state = layer(*arguments)
    return scale * output, state


by_pytorch = kernel_target("by-pytorch", _by_pytorch)
declares_pytorch = kernel_target("declares-pytorch", _by_pytorch, runs_on_torch=True)
scaled = kernel_target("scaled", _scaled)
short_output = returning(lambda output, state: (output[1:], state))
wide_output = returning(lambda output, state: (output.astype(np.float64), state))
bare_state = returning(lambda output, state: (output, state[0]))
no_cell = returning(lambda output, state: (output, state[:1]))
nothing = returning(lambda output, state: None)
