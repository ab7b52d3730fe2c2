"""Under the shims, an ONNX file has the opset that was asked for, or the export raises."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from conformance import shims
from tests.support.onnx_files import assert_like_eager, exported


class Attends(nn.Module):
    """Has a node for each way in which operators have changed."""

    def __init__(self):
        super().__init__()
        self.native, self.scanned = nn.GRU(2, 3, bidirectional=True), nn.LSTM(6, 6, proj_size=5)
        self.norm = nn.LayerNorm(5)

    def forward(self, x, lengths):
        packed = self.native(pack_padded_sequence(x, lengths, enforce_sorted=False))[0]
        y = self.norm(self.scanned(pad_packed_sequence(packed, total_length=x.shape[0])[0])[0])
        first, second = y.softmax(0).chunk(2, 2)
        bounded = lengths.clamp(2, 4), lengths.maximum(lengths.flip(0)), lengths.minimum(lengths.flip(0))
        return first.mean(0), second.flatten(0, 1), (y >= 0).sum(2) if x.shape[0] < 9 else y, *bounded


@pytest.mark.parametrize(
    "opset", [11, pytest.param(13, marks=pytest.mark.long), pytest.param(17, marks=pytest.mark.long)]
)
def test_a_file_has_the_opset_that_was_asked_for(opset):
    model, example = Attends(), (torch.randn(4, 2, 2), torch.tensor([2, 4]))
    file = exported(model, example, dynamic_shapes=({0: Dim.DYNAMIC}, None), opset_version=opset)
    assert [(each.domain, each.version) for each in file.opset_import] == [("", opset)]
    assert_like_eager(file, model, (torch.randn(6, 2, 2), torch.tensor([5, 1])))


@pytest.mark.parametrize(("opset", "cause"), [(13, "Trilu node"), (9, "converter left it in 18")])
def test_an_opset_that_lacks_an_operator_is_refused_and_leaves_no_file(opset, cause, tmp_path):
    class Triangle(nn.Module):
        def forward(self, x):
            return x.tril()

    with shims.applied("onnx"), pytest.raises(torch.onnx.OnnxExporterError, match=f"opset {opset}.*{cause}"):
        torch.onnx.export(Triangle().eval(), (torch.ones(2, 2),), tmp_path / "model.onnx", opset_version=opset)
    assert not list(tmp_path.iterdir())
