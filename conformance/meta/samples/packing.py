"""Packing and padding. These have no RNN: of their config they read only the input's shape and `batch_first`."""

import torch
from torch import Tensor

from conformance.harness.cases.case import Case
from conformance.harness.cases.config import Config
from conformance.meta.samples.base import Sample, find_operator


def _lengths(config: Config) -> Tensor:
    """Descending, with ties. At the default sizes they add up to 10, which is no other size."""
    return torch.tensor([max(1, config.length - 2 * row // 3) for row in range(config.batch)])


def packed_data(case: Case) -> tuple[Tensor, Tensor]:
    """The data of a packed sequence, and its batch sizes."""
    lengths = _lengths(case.config)
    batch_sizes = (lengths > torch.arange(case.config.length)[:, None]).sum(1)
    return case.randn(int(lengths.sum()), case.config.input_size), batch_sizes


def pack(case: Case, name: str) -> Sample:
    config = case.config
    arguments = (case.randn(*config.input_shape), _lengths(config), config.batch_first)
    return Sample(find_operator(name), arguments, (config.length, config.batch), open_sizes=(0, 1))


def pack_backward(case: Case, name: str) -> Sample:
    data, batch_sizes = packed_data(case)
    arguments = (data, list(case.config.input_shape), batch_sizes, case.config.batch_first)
    return Sample(find_operator(name), arguments, (len(data),))


def pad(case: Case, name: str) -> Sample:
    data, batch_sizes = packed_data(case)
    arguments = (data, batch_sizes, case.config.batch_first, 0.0, case.config.length)
    return Sample(find_operator(name), arguments, (len(data),), open_sizes=(0, 1))
