"""Single steps. The accounts of the fused kernels follow ATen's native/cuda/RNN.cu: every result is a new tensor."""

from typing import Any

from torch import Tensor

from conformance.harness.cases.case import Case
from conformance.harness.cases.layers import make_cell
from conformance.meta.samples.base import Sample, find_operator, gpu_sample, one_or_all, weights_of

_GATES = {"gru": 3, "lstm": 4}
_WORKSPACE = {"gru": 5, "lstm": 4}  # in hidden sizes


def _rows(case: Case, *widths: int) -> list[Tensor]:
    """For each width, in hidden sizes, a tensor with a row for each member of the batch."""
    return [case.randn(case.config.batch, width * case.config.hidden_size) for width in widths]


def _biases(case: Case, count: int) -> list[Tensor | None]:
    config = case.config
    return [case.randn(_GATES[config.kind] * config.hidden_size) if config.bias else None for _ in range(count)]


def cell(case: Case, name: str) -> Sample:
    config = case.config
    state = one_or_all([case.randn(config.batch, width) for width in config.state_sizes])
    arguments = (case.randn(config.batch, config.input_size), state, *weights_of(case.prepare(make_cell(config))))
    return Sample(find_operator(name), arguments, (config.batch,))


def fused(case: Case, name: str) -> Sample:
    config, gates = case.config, _GATES[case.config.kind]
    arguments = (*_rows(case, gates, gates, 1), *_biases(case, 2))
    account = _rows(case, *[1] * len(config.state_sizes), _WORKSPACE[config.kind])
    return gpu_sample(case, name, arguments, account, symbolic=(config.batch,))


def fused_backward(case: Case, name: str) -> Sample:
    """An LSTM adds the gates of input and state, so one gradient serves both. A GRU has one for each."""
    config = case.config
    states, sides = (4, 1) if config.kind == "lstm" else (1, 2)
    arguments = (*_rows(case, *[1] * states, _WORKSPACE[config.kind]), config.bias)
    account = (*_rows(case, *[_GATES[config.kind]] * sides, 1), *_biases(case, sides))
    return gpu_sample(case, name, arguments, account, symbolic=(config.batch,))


def differentiable_backward(case: Case, name: str) -> Sample:
    gates = _GATES[case.config.kind]
    arguments: tuple[Any, ...]
    if case.config.kind == "lstm":
        arguments = (*_rows(case, 1, 1, gates, gates), *_biases(case, 2), *_rows(case, 1, 1))
    else:
        arguments = (*_rows(case, 1, gates, gates, 1), *_biases(case, 2))
    return Sample(find_operator(name), arguments, (case.config.batch,))
