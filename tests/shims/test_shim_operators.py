"""The shims' custom operators."""

import pytest
import torch
from torch.autograd import gradcheck
from torch.library import opcheck

from conformance.shims.kernels import packed_ops
from conformance.shims.kernels.layer_op import rnn_layer, rnn_layer_backward
from conformance.shims.kernels.onednn_lstm import _held, onednn_lstm, onednn_lstm_backward
from conformance.shims.kernels.onednn_workspace import workspace_bytes

T, B, I, H, P = 6, 2, 3, 4, 3  # noqa: E741
BATCH_SIZES, LENGTHS = torch.tensor([2, 2, 1]), torch.tensor([3, 2])
GATES = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}
onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaf(*shape, dtype=torch.float64):
    return (0.5 * torch.randn(shape, dtype=dtype)).requires_grad_()


def detached(arguments):
    return [value.detach() if isinstance(value, torch.Tensor) else value for value in arguments]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("kind", "extra"), [("tanh", None), ("relu", None), ("gru", None), ("gru", (H,)), ("lstm", None), ("lstm", (P, H))]
)
def test_rnn_layer(kind, extra, reverse):
    width, gates = P if extra == (P, H) else H, GATES[kind] * H
    c = leaf(B, H) if kind == "lstm" else None
    arguments = (kind, leaf(T, B, gates), leaf(B, width), c, leaf(gates, width), extra and leaf(*extra), reverse)
    assert gradcheck(lambda *given: rnn_layer(*given)[:2], arguments)
    opcheck(rnn_layer, arguments)
    _, last_c, output, saved = rnn_layer(*detached(arguments))
    opcheck(rnn_layer_backward, (kind, output, saved, *detached(arguments[2:]), output + 1, last_c + 1))


@onednn
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.filterwarnings("ignore:Input #")
def test_onednn_lstm(reverse):
    """oneDNN has no float64, so the differences are taken in float32."""
    shapes = [(T, B, I), (4 * H, I), (4 * H, H), (4 * H,), (4 * H,), (B, H), (B, H)]
    tensors = [leaf(*shape, dtype=torch.float32) for shape in shapes]
    assert gradcheck(lambda *given: onednn_lstm(*given, reverse, True)[:3], tensors, eps=1e-2, atol=1e-3, rtol=1e-2)
    opcheck(onednn_lstm, (*tensors, reverse, True))
    *results, ticket = onednn_lstm(*detached(tensors), reverse, True)
    known = [*detached(tensors), *(result.add_(1) for result in results)]
    held, *renewed = (onednn_lstm_backward(*known, each, reverse) for each in (ticket, ticket, ticket.clone()))
    torch.testing.assert_close(renewed, [held] * 2, rtol=0, atol=0)
    opcheck(onednn_lstm_backward, (*known, ticket, reverse))


@onednn
def test_a_workspace_goes_with_its_ticket():
    rnn = torch.nn.LSTM(I, H)
    results = onednn_lstm(torch.randn(T, B, I), *rnn.parameters(), *torch.zeros(2, B, H), False, True)
    held = len(_held)
    del results
    assert len(_held) == held - 1


@onednn
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (3, 5, 7, 11), (50, 7, 300, 20), (9, 33, 20, 300), (16, 8, 256, 64)])
def test_the_workspace_formula(sizes):
    length, batch, width, hidden = sizes
    shapes = [(length, batch, width), (4 * hidden, width), (4 * hidden, hidden), *[(4 * hidden,)] * 2]
    tensors = [torch.zeros(shape) for shape in (*shapes, *[(batch, hidden)] * 2)]
    real = torch.ops.aten.mkldnn_rnn_layer(*tensors, False, [], 2, hidden, 1, True, False, False, True)[3]
    assert workspace_bytes(tensors[0], tensors[-1]) == len(real)


def test_packing():
    x, data = leaf(4, B, I), leaf(5, I)
    assert gradcheck(lambda x: packed_ops.pack(x, LENGTHS)[0], [x])
    assert gradcheck(lambda data: packed_ops.pad(data, BATCH_SIZES, 4, B, 9.0), [data])
    opcheck(packed_ops.pack, (x, LENGTHS))
    opcheck(packed_ops.pad, (data, BATCH_SIZES, 4, B, 9.0))
    opcheck(packed_ops.unpad, (x.detach(), BATCH_SIZES, 5))
    opcheck(packed_ops.lengths_of, (BATCH_SIZES, B))


@pytest.mark.parametrize("name", ["rnn_tanh", "rnn_relu", "gru", "lstm"])
def test_packed_layer(name):
    gates = GATES[name.removeprefix("rnn_")] * H
    weights = [leaf(*shape) for _ in range(2) for shape in ((gates, I), (gates, H), (gates,), (gates,))]
    tensors = [leaf(5, I), *(leaf(2, B, H) for _ in range(1 + (name == "lstm"))), *weights]
    assert gradcheck(lambda *given: tuple(packed_ops.packed_layer(name, BATCH_SIZES, list(given), True, True)), tensors)
    opcheck(packed_ops.packed_layer, (name, BATCH_SIZES, tensors, True, True))
    gradients = packed_ops.packed_layer(name, BATCH_SIZES, detached(tensors), True, True)
    places = packed_ops.in_places(gradients, detached(tensors))
    opcheck(packed_ops.packed_layer_backward, (name, BATCH_SIZES, True, True, *places))
