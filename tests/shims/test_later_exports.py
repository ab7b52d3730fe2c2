"""What a shim does holds whatever the process has exported before."""

import pytest
import torch
from torch import nn
from torch.export import Dim, _patches

from conformance import shims
from conformance.shims import dropout


def exported(rnn):
    return torch.export.export(rnn, (torch.randn(3, 2, 2),), dynamic_shapes=({0: Dim.DYNAMIC},))


def export_as_for_onnx():
    with _patches.register_gru_while_loop_decomposition():
        exported(nn.GRU(2, 2))


def test_the_onnx_exporters_kernels_neither_outlive_it_nor_are_passed_over():
    torch.ops.aten.gru.input._dispatch_cache.clear()
    export_as_for_onnx()
    with shims.applied("dropout"):
        assert not dropout.has_fault()
        export_as_for_onnx()
        assert not dropout.has_fault()
    assert dropout.has_fault()


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_each_export_keeps_its_dynamic_length(kind):
    rnn, x = kind(2, 2), torch.randn(5, 2, 2)
    torch.export.export(rnn, (x,))
    with shims.applied("loop"):
        for _ in range(2):
            torch.testing.assert_close(exported(rnn).module()(x), rnn(x))
