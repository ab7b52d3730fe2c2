"""Whole layers whose real kernels run on a CPU: the public operators, their quantized forms, and oneDNN's."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from conformance.harness.cases.case import Case
from conformance.harness.core.failure import skip
from conformance.meta.samples.base import MODES, Sample, find_operator, one_or_all, weights_of
from conformance.meta.samples.packing import packed_data


def stack(case: Case, name: str, weights: list[Any] | None = None) -> Sample:
    """The overload `input` takes a padded batch, and `data` a packed one."""
    config = case.config
    state = one_or_all([case.randn(*shape) for shape in config.state_shapes])
    options = (config.bias, config.layers, config.dropout, False, config.bidirectional)
    rest = (state, weights or weights_of(case.rnn()), *options)
    if name.endswith(".data"):
        data, batch_sizes = packed_data(case)
        return Sample(find_operator(name), (data, batch_sizes, *rest), (len(data),))
    arguments = (case.randn(*config.input_shape), *rest, config.batch_first)
    return Sample(find_operator(name), arguments, (config.length, config.batch))


def quantized(case: Case, name: str) -> Sample:
    try:
        from torch.ao.quantization import quantize_dynamic
    except ImportError as error:
        raise skip("this torch has no torch.ao.quantization.quantize_dynamic") from error
    if torch.backends.quantized.engine == "none":
        raise skip("this torch has no quantized engine")
    case = case.but(device="cpu")
    module = quantize_dynamic(nn.Sequential(case.rnn()), {nn.GRU, nn.LSTM}, dtype=torch.qint8)[0]
    sample = stack(case, name, [holder.param for holder in module._all_weight_values])
    options = {"dtype": torch.qint8, "use_dynamic": True} if case.config.kind == "lstm" else {}
    return replace(sample, operator=partial(sample.operator, **options))


def onednn(case: Case, name: str) -> Sample:
    """One direction of one layer."""
    if not torch.backends.mkldnn.is_available():
        raise skip("this torch was built without oneDNN")
    case, config = case.but(device="cpu"), case.config
    states = [case.randn(config.batch, width) for width in config.state_sizes]
    tensors = (case.randn(*config.input_shape), *weights_of(case.rnn()), *states)
    sizes = (MODES[config.kind], config.hidden_size, config.layers)
    arguments: tuple[Any, ...] = (*tensors, False, [], *sizes, config.bias, config.bidirectional, False, True)
    return Sample(find_operator(name), arguments, (config.length, config.batch), open_sizes=(3,))


def onednn_backward(case: Case, name: str) -> Sample:
    forward, config = onednn(case, name.removesuffix("_backward")), case.config
    *results, workspace = forward.reference(*forward.arguments)
    sizes = (MODES[config.kind], config.hidden_size, config.layers)
    options: tuple[Any, ...] = (False, *sizes, config.bias, True, config.bidirectional, [], False)
    arguments = (*forward.arguments[:7], *results, *map(torch.ones_like, results), *options, workspace)
    return Sample(find_operator(name), arguments, forward.symbolic)
