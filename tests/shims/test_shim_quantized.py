"""Dynamically quantized modules under the shim `quantized`."""

import gc
import io

import pytest
import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.ao import quantization
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

from conformance import shims
from conformance.shims.kernels import quantized_calls

pytestmark = pytest.mark.filterwarnings("ignore")
SIZES = ({0: Dim("batch"), 1: Dim("length")},)
AFFINE = quantization.QConfig(
    quantization.default_dynamic_quant_observer,
    quantization.PerChannelMinMaxObserver.with_args(dtype=torch.qint8, qscheme=torch.per_channel_affine),
)


class Tagger(nn.Module):
    def __init__(self, rnn=nn.LSTM, **options):
        super().__init__()
        self.embed, self.rnn = nn.Embedding(9, 4), rnn(4, 6, batch_first=True, **options)
        self.head = nn.Linear(6 * (1 + self.rnn.bidirectional), 3)

    def forward(self, tokens):
        output, state = self.rnn(self.embed(tokens))
        return self.head(output), output, state


class Packs(Tagger):
    def forward(self, tokens, lengths):
        packed = pack_padded_sequence(self.embed(tokens), lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.rnn(packed)[0])[0]


def quantized(model, qconfig=quantization.default_dynamic_qconfig):
    return quantization.quantize_dynamic(model.eval(), dict.fromkeys([nn.LSTM, nn.GRU, nn.Linear], qconfig))


def tokens(batch=2, length=3):
    return torch.randint(9, (batch, length))


def assert_same(found, wanted):
    assert_close(found, wanted, rtol=0, atol=1e-6)


@pytest.fixture(autouse=True)
def shim():
    torch.manual_seed(0)
    with shims.applied("quantized"):
        yield


@pytest.mark.parametrize("backend", ["eager", "aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_a_compiled_model_has_eagers_results_and_strides(backend):
    model = quantized(Tagger(num_layers=2, bidirectional=True))
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for x in (tokens(), tokens(4, 7)):
        assert_same(compiled(x), model(x))
        assert compiled(x)[1].stride() == model(x)[1].stride()


def test_compiled_code_follows_the_weights_and_lets_them_go():
    one, other, x = quantized(Tagger(nn.GRU)), quantized(Tagger(nn.GRU)), tokens()
    compiled, before = torch.compile(lambda m, x: m(x), backend="eager", fullgraph=True), set(quantized_calls._calls)
    assert_same(compiled(one, x), one(x))
    assert_same(compiled(other, x), other(x))
    one.load_state_dict(quantized(Tagger(nn.GRU)).state_dict())
    assert_same(compiled(one, x), one(x))
    del one, other
    torch.compiler.reset()
    gc.collect()
    assert set(quantized_calls._calls) <= before


def test_another_back_end_gets_aten_alone():
    seen = set()

    def compiler(module, inputs):
        seen.update(getattr(node.target, "namespace", "aten") for node in module.graph.nodes)
        return make_boxed_func(module)

    model = quantized(Tagger(nn.GRU))
    compiled = torch.compile(model, backend=aot_autograd(fw_compiler=compiler), fullgraph=True)
    for x in (tokens(2, 2), tokens(2, 3)):
        assert_same(compiled(x), model(x))
    assert seen == {"aten"}


@pytest.mark.parametrize(
    ("rnn", "qconfig", "strict"),
    [(nn.GRU, AFFINE, False), (nn.LSTM, quantization.float16_dynamic_qconfig, True)],
)
def test_an_exported_model_has_eagers_results_at_any_size(rnn, qconfig, strict):
    model = quantized(Tagger(rnn), qconfig)
    keys, x = list(model.state_dict()), tokens()
    wanted = model(x)
    program = torch.export.export(model, (x,), dynamic_shapes=SIZES, strict=strict)
    for other in (tokens(1, 1), tokens(5, 40)):
        assert_same(program.module()(other), model(other))
    assert {value.dtype for name, value in program.state_dict.items() if name.endswith("hh.weight")} == {
        torch.int8 if qconfig is AFFINE else torch.float16
    }
    assert list(model.state_dict()) == keys and not list(model.rnn.buffers())
    assert_same(model(x), wanted)


@pytest.mark.parametrize("x", [torch.tensor([[-1.0, 1.0]]), torch.zeros(1, 2), torch.tensor([[1e-5, 3e-4]])])
def test_ties_zeros_and_tiny_inputs_round_as_in_eager(x):
    model = quantized(nn.Sequential(nn.Linear(2, 5, bias=False)))
    with torch.autocast("cpu"):
        assert torch.equal(torch.export.export(model, (x,)).module()(x), model(x))


def test_a_saved_program_needs_pytorch_alone(python, tmp_path):
    model, x = quantized(Tagger()), tokens(3, 11)
    torch.export.save(torch.export.export(model, (tokens(),), dynamic_shapes=SIZES), tmp_path / "model.pt2")
    torch.save((x, model(x)), tmp_path / "call.pt")
    script = (
        "import sys, torch; sys.modules['conformance'] = None; x, wanted = torch.load('call.pt');"
        "torch.testing.assert_close(torch.export.load('model.pt2').module()(x), wanted)"
    )
    done = python("-c", script)
    assert done.status == 0, done.output


@pytest.mark.long
def test_an_onnx_file_has_eagers_results_at_another_size(tmp_path):
    import onnxruntime

    model, x = quantized(Tagger(nn.GRU)), tokens(3, 5)
    torch.onnx.export(model, (tokens(),), tmp_path / "model.onnx", dynamic_shapes=SIZES, verbose=False)
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"tokens": x.numpy()})
    assert_close(tuple(map(torch.from_numpy, found)), model(x), rtol=0, atol=1e-5)


def test_a_packed_input_compiles_and_its_export_is_refused_with_the_cause():
    model, inputs = quantized(Packs(bidirectional=True)), (tokens(), torch.tensor([2, 3]))
    wanted = model(*inputs)
    assert_same(torch.compile(model, backend="aot_eager")(*inputs), wanted)
    with shims.applied("packed"):
        assert_same(torch.compile(model, backend="aot_eager")(*inputs), wanted)
        with pytest.raises(NotImplementedError, match="cannot be exported with a PackedSequence"):
            torch.export.export(model, inputs)
    assert_same(model(*inputs), wanted)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript compiler")
def test_torchscript_is_as_before():
    model, x, file = quantized(Tagger()), tokens(), io.BytesIO()
    torch.jit.save(torch.jit.script(model), file)
    file.seek(0)
    assert_same(torch.jit.load(file)(x), model(x))
