"""cuDNN and MIOpen. The accounts follow ATen's native/cudnn/RNN.cpp and native/miopen/RNN_miopen.cpp.

A meta kernel must give all that follows from the call: shapes, strides, and which results share storage. It is not
asked for what only the library can tell, even on a machine that has the library:

- The length of `reserve` in training. The meta device has no open sizes, and a guess is no better than 0.
- Where each weight, or its gradient, lies in the flat buffer. So it need not point the arguments of
  `_cudnn_rnn_flatten_weight` into that buffer as the real kernel does, though it may. The schema declares no such
  change, and PyTorch's own meta kernel, which asks cuDNN for the buffer's length, makes none.
"""

from typing import Any

import torch
from torch import Tensor

from conformance.harness.cases.case import Case
from conformance.harness.cases.config import Config
from conformance.harness.cases.layers import make_rnn
from conformance.harness.core.failure import attempt
from conformance.harness.core.verdicts import Stage
from conformance.meta.samples.base import MODES, Sample, gpu_sample, weights_of


def _is_cudnn(name: str) -> bool:
    return name.startswith("_cudnn")


def _weights(case: Case) -> tuple[list[Tensor], int]:
    """All weights, and how many of them belong to one direction of one layer."""
    weights = weights_of(case.rnn())
    return weights, len(weights) // (case.config.layers * case.config.directions)


def _buffer(case: Case, name: str) -> Tensor:
    """Room for every weight. cuDNN keeps room for both biases even if the module has none."""
    with torch.device("meta"):
        rnn = make_rnn(case.config.but(bias=case.config.bias or _is_cudnn(name)))
    return case.randn(sum(weight.numel() for weight in rnn.parameters()))


def _sizes(config: Config, name: str) -> tuple[int, ...]:
    projection = [config.projection if config.kind == "lstmp" else 0] if _is_cudnn(name) else []
    return (MODES[config.kind], config.hidden_size, *projection, config.layers)


def _options(config: Config, name: str) -> tuple[Any, ...]:
    """In training mode, with no batch sizes and no state of dropout."""
    return (*_sizes(config, name), config.batch_first, config.dropout, True, config.bidirectional, [], None)


def _states(case: Case) -> tuple[Tensor, Tensor | None]:
    h, *c = (case.randn(*shape) for shape in case.config.state_shapes)
    return h, c[0] if c else None


def _sequence(case: Case, width: int) -> Tensor:
    """Both libraries work with time first. With `batch_first`, ATen transposes their result and does not copy it."""
    sequence = case.randn(case.config.length, case.config.batch, width)
    return sequence.transpose(0, 1) if case.config.batch_first else sequence


def flatten_weight(case: Case, name: str) -> Sample:
    config = case.config
    arguments = (*_weights(case), config.input_size, *_sizes(config, name), config.batch_first, config.bidirectional)
    return gpu_sample(case, name, arguments, _buffer(case, name), symbolic=())


def forward(case: Case, name: str, flattened: bool = True) -> Sample:
    """The last result is the flat buffer: the very one that cuDNN was given, or else a new one. MIOpen takes none."""
    config, buffer = case.config, _buffer(case, name)
    given = [buffer if flattened else None] if _is_cudnn(name) else []
    arguments = (case.randn(*config.input_shape), *_weights(case), *given, *_states(case), *_options(config, name))
    h_n, c_n = _states(case)
    reserve = buffer.new_zeros(64, dtype=torch.uint8)
    account = (_sequence(case, config.output_size), h_n, h_n.new_empty(0) if c_n is None else c_n, reserve, buffer)
    return gpu_sample(case, name, arguments, account, symbolic=(config.length, config.batch), opaque=(3,))


def _weight_gradients(case: Case, name: str, weights: list[Tensor]) -> list[Tensor]:
    """Views of one new buffer, unless ATen copies them out: to drop cuDNN's biases, or to reorder MIOpen's gates."""
    copied = not case.config.bias if _is_cudnn(name) else case.config.kind in ("gru", "lstm")
    parts = _buffer(case, name)[: sum(map(torch.numel, weights))].split([weight.numel() for weight in weights])
    return [(part.clone() if copied else part).view_as(weight) for part, weight in zip(parts, weights, strict=True)]


def backward(case: Case, name: str) -> Sample:
    config, before = case.config, forward(case, name.removesuffix("_backward"))
    with attempt(Stage.RUN):
        output, _, _, reserve, buffer = before.reference(*before.arguments)
    options = _options(config, name)
    x, weights, per_layer, *_, h, c = before.arguments[: -len(options)]
    cotangents, wanted = (case.randn(*output.shape), *_states(case)), [True, True, c is not None, True]
    arguments = (x, weights, per_layer, buffer, h, c, output, *cotangents, *options, reserve, wanted)
    account = (_sequence(case, config.input_size), *_states(case), _weight_gradients(case, name, weights))
    return gpu_sample(case, name, arguments, account, symbolic=before.symbolic)
