"""What an ONNX file holds under the shims."""

import onnx
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from conformance import shims
from conformance.shims.kernels.onnx_workarounds import bare_nodes
from tests.support.onnx_files import assert_like_eager, exported, operators, runner

CHECK = ["Less", "Where", "Gather", "Cast"]


class Packing(nn.Module):
    def __init__(self, rnn, between=None, enforce_sorted=False, **unpacking):
        super().__init__()
        self.rnn, self.between, self.enforce_sorted, self.unpacking = rnn, between, enforce_sorted, unpacking

    def forward(self, x, lengths, state=None):
        packed = pack_padded_sequence(x, lengths, self.rnn.batch_first, self.enforce_sorted)
        packed, state = self.rnn(packed, state)
        if self.between:
            packed = packed._replace(data=self.between(packed.data))
        return *pad_packed_sequence(packed, self.rnn.batch_first, **self.unpacking), state


def ragged(*lengths):
    """The padding holds NaN, which must not matter."""
    x = torch.randn(4, len(lengths), 2)
    return x.masked_fill((torch.arange(4)[:, None] >= torch.tensor(lengths))[..., None], torch.nan), torch.tensor(
        lengths
    )


@pytest.mark.parametrize(
    ("rnn", "nodes"),
    [
        (nn.RNN(2, 3), ["RNN", "Squeeze"]),
        (nn.LSTM(2, 3, 2, bidirectional=True), ["LSTM", "Transpose", "Reshape"] * 2 + ["Concat"] * 2),
    ],
)
def test_a_plain_layer_is_a_native_node_and_a_change_of_shape(rnn, nodes):
    file = exported(rnn, (torch.randn(4, 2, 2),), dynamic_shapes=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},))
    assert operators(file) == nodes
    assert_like_eager(file, rnn, (torch.randn(5, 3, 2),), (torch.randn(1, 1, 2),))


def test_a_relu_layer_is_bare_for_a_runtime_under_test_and_keeps_nan_for_anyone_else():
    model, example = Packing(nn.RNN(2, 3, nonlinearity="relu", bidirectional=True)), ragged(4, 1, 3)
    with bare_nodes():
        assert operators(exported(model, example)) == [*CHECK, "RNN", "Transpose", "Reshape", "ReduceMax", "Slice"]
    x, lengths = ragged(2, 4, 3)
    x[1, 1, 0] = torch.nan
    for found, true in zip(runner(exported(model, example))(x, lengths), model(x, lengths), strict=True):
        torch.testing.assert_close(torch.as_tensor(found), true, equal_nan=True)


class Headed(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(2, 3, batch_first=True), nn.Linear(3, 4)

    def forward(self, x):
        return self.head(self.rnn(x)[0])


def test_a_float16_head_is_parted_from_the_transpose_that_onnx_runtime_crashes_on():
    model, shapes = Headed().half(), ({1: Dim.DYNAMIC},)
    example, other = (torch.randn(2, length, 2).half() for length in (4, 5))
    with bare_nodes():
        assert operators(exported(model, (example,), dynamic_shapes=shapes))[-3:] == ["Transpose", "MatMul", "Add"]
    file = exported(model, (example,), dynamic_shapes=shapes)
    computing = [name for name in operators(file) if name != "Constant"]
    assert computing[-5:] == ["Transpose", "Unsqueeze", "MatMul", "Squeeze", "Add"]
    torch.testing.assert_close(torch.as_tensor(runner(file)(other)[0]), model(other), atol=4e-3, rtol=0)


@pytest.mark.parametrize("per_channel", [False, True])
def test_onnx_runtimes_quantizer_stores_a_native_nodes_weights_in_8_bits(per_channel, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    model, x = nn.RNN(9, 7, bidirectional=True), torch.randn(4, 2, 9)
    with shims.applied("onnx"):
        quantize_dynamic(exported(model, (x,)), tmp_path / "small.onnx", per_channel=per_channel)
    file = onnx.load(tmp_path / "small.onnx")
    matrices = {tuple(each.dims): each.data_type for each in file.graph.initializer if len(each.dims) == 3}
    assert matrices == {(2, 7, 9): onnx.TensorProto.INT8, (2, 7, 7): onnx.TensorProto.INT8}
    torch.testing.assert_close(runner(file)(x), list(model(x)), atol=0.03, rtol=0)


def test_packing_arrives_as_sequence_lens_in_the_callers_order():
    model, state = Packing(nn.GRU(2, 3)), torch.randn(1, 3, 3)
    file = exported(model, (*ragged(4, 1, 3), state))
    assert operators(file) == [*CHECK, "GRU", "Squeeze", "ReduceMax", "Slice"]
    cast, gru = file.graph.node[3:5]
    assert (gru.input[0], gru.input[4], gru.input[5]) == ("x", cast.output[0], "state")
    assert_like_eager(file, model, (*ragged(1, 3, 2), state))
    for bad in (0, -1, 5):
        with pytest.raises(Exception, match="out of data bounds"):
            runner(file)(torch.randn(4, 3, 2), torch.tensor([2, bad, 1]), state)


def test_the_sort_stays_where_the_order_of_packed_rows_shows():
    model = Packing(nn.RNN(2, 3, bidirectional=True), lambda rows: rows.flip(0))
    assert_like_eager(exported(model, ragged(4, 1, 3)), model, ragged(1, 3, 2))


@pytest.mark.parametrize("dynamo", [True, False])
def test_unpacking_pads_an_rnns_output_without_scattering_it(dynamo):
    model = Packing(nn.LSTM(2, 3, bidirectional=True), enforce_sorted=True, padding_value=7.0, total_length=6)
    file = exported(model, ragged(4, 3, 1), dynamo=dynamo)
    assert not {"NonZero", "GatherND", "ScatterND"} & set(operators(file))
    assert_like_eager(file, model, ragged(3, 2, 2))


def test_a_total_length_that_is_too_short_is_refused():
    file = exported(Packing(nn.GRU(2, 3), total_length=3), ragged(2, 3, 1), dynamo=False)
    with pytest.raises(Exception, match="out of data bounds"):
        runner(file)(*ragged(2, 4, 1))


def test_lengths_for_too_few_sequences_are_refused_where_no_native_node_sees_them():
    class Rows(nn.Module):
        def forward(self, x, lengths):
            return pack_padded_sequence(x, lengths).data

    file = exported(Rows(), ragged(4, 3, 1), dynamic_shapes=({1: Dim.DYNAMIC}, {0: Dim.DYNAMIC}))
    assert_like_eager(file, Rows(), ragged(2, 1))
    with pytest.raises(Exception, match="Reshape"):
        runner(file)(torch.randn(4, 3, 2), torch.tensor([2, 1]))


def test_a_size_has_one_name_in_the_graph_and_in_the_body_of_its_scan():
    shapes = ({0: Dim("length"), 1: Dim("batch")},)
    file = exported(nn.LSTM(2, 4, proj_size=3), (torch.randn(4, 2, 2),), dynamic_shapes=shapes)
    (body,) = (each.g for node in file.graph.node for each in node.attribute if each.name == "body")
    assert {size.dim_param for value in body.input for size in value.type.tensor_type.shape.dim} <= {"", "batch"}
