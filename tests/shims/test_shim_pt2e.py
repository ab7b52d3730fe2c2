"""torchao's PT2E flow under the shim `pt2e`."""

import io
import sys
from importlib.util import find_spec

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

from conformance import shims
from conformance.harness.cases.case import Case
from conformance.harness.targets.quantizers import float_weights, linear_quantizer, x86_quantizer

pytestmark = pytest.mark.filterwarnings("ignore")
needs_torchao = pytest.mark.skipif(not find_spec("torchao"), reason="needs torchao")
aten, LENGTH = torch.ops.aten, ({0: Dim.DYNAMIC},)
FLOW = "torchao.quantization.pt2e.quantize_pt2e"


class Net(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x):
        return self.rnn(x)


def converted(model, x, quantizer, shapes=None, decomposed=None):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e  # before the shim is on

    with shims.applied("pt2e"):
        program = torch.export.export(model.eval(), (x,), dynamic_shapes=shapes)
        if decomposed:
            program = program.run_decompositions({decomposed: torch.export.default_decompositions()[decomposed]})
        observed = prepare_pt2e(program.module(), quantizer)
        observed(x)
        return convert_pt2e(observed)


@needs_torchao
@pytest.mark.parametrize(
    ("rnn", "shapes", "decomposed"),
    [
        (lambda: nn.GRU(4, 5, 2, bias=False, batch_first=True, bidirectional=True), None, None),
        (lambda: nn.LSTM(4, 5, proj_size=3, bidirectional=True), LENGTH, None),
        (lambda: nn.LSTM(4, 5, proj_size=3), LENGTH, aten.lstm.input),
        (lambda: nn.RNN(4, 5), LENGTH, aten.rnn_tanh.input),
    ],
    ids=["gru", "lstm-length", "lstm-decomposed", "rnn-decomposed"],
)
def test_every_weight_is_quantized_and_the_result_can_be_saved(rnn, shapes, decomposed):
    torch.manual_seed(0)
    model, x = Net(rnn()), torch.randn(6, 2, 4)
    result = converted(model, x, linear_quantizer(Case()), shapes, decomposed)
    assert not float_weights(result)
    assert_close(result(x), model(x), rtol=0, atol=0.03)
    if shapes:
        torch.export.save(torch.export.export(result, (x,), dynamic_shapes=shapes), file := io.BytesIO())
        file.seek(0)
        assert_close(torch.export.load(file).module()(x[:3]), result(x[:3]))


@needs_torchao
@pytest.mark.parametrize("cell", [nn.GRUCell, nn.LSTMCell])
def test_a_cell_is_quantized(cell):
    torch.manual_seed(0)
    model, x = Net(cell(4, 5)), torch.randn(3, 4)
    result = converted(model, x, x86_quantizer(Case()))
    assert not float_weights(result)
    assert_close(result(x), model(x), rtol=0, atol=0.03)


def excluding():
    return x86_quantizer(Case()).set_module_name_qconfig("rnn", None)


def native():
    """As for a back end with a quantized GRU of its own."""
    from torchao.quantization.pt2e.quantizer import QuantizationAnnotation

    quantizer = x86_quantizer(Case())
    linears, spec = quantizer.annotate, quantizer.global_config.input_activation

    def annotate(model):
        for node in model.graph.find_nodes(op="call_function", target=aten.gru.input):
            node.meta["quantization_annotation"] = QuantizationAnnotation({node.args[0]: spec}, _annotated=True)
        return linears(model)

    quantizer.annotate = annotate
    return quantizer


@needs_torchao
@pytest.mark.parametrize("quantizer", [excluding, native])
def test_an_rnn_stays_whole_if_the_quantizer_excludes_it_or_takes_it_so(quantizer):
    result = converted(Net(nn.GRU(4, 5)), torch.randn(2, 2, 4), quantizer())
    assert result.graph.find_nodes(op="call_function", target=aten.gru.input)


@pytest.mark.parametrize("fits", [True, False])
def test_the_shim_waits_for_the_import_and_never_breaks_it(monkeypatch, tmp_path, recwarn, fits):
    for name in [name for name in sys.modules if name.partition(".")[0] == "torchao"]:
        monkeypatch.delitem(sys.modules, name)
    (file := tmp_path / f"{FLOW.replace('.', '/')}.py").parent.mkdir(parents=True)
    (tmp_path / "torchao" / "__init__.py").touch()
    file.write_text("_get_node_name_to_scope = _convert_to_reference_decomposed_fx = print" if fits else "")
    monkeypatch.syspath_prepend(tmp_path)
    finders = list(sys.meta_path)
    try:
        with shims.applied("pt2e"):
            assert "torchao" not in sys.modules
            flow = __import__(FLOW, fromlist=["_"])
            assert (getattr(flow, "_get_node_name_to_scope", print) is not print) == fits
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "torchao"]:
            del sys.modules[name]
    assert getattr(flow, "_get_node_name_to_scope", print) is print and sys.meta_path == finders
    assert any("does not fit this version of torchao" in str(each.message) for each in recwarn) != fits
