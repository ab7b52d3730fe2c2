"""The oracle of ONNX's recurrent operators, and the evaluator that runs whole files with it."""

import itertools
from contextlib import nullcontext

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper, parser
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from conformance import shims
from conformance.evidence import load_in_onnx_runtime
from conformance.harness.cases.onnx_equations import ACTIVATIONS, GATES, INPUTS, OUTPUTS, recurrence
from conformance.harness.core.values import leaves
from conformance.harness.runner.execution.evaluator import load_in_evaluator
from tests.cases.test_oracle import NODE_CASES

DIRECTIONS = ("forward", "reverse", "bidirectional")


def operands(operator, direction="forward", batch=3):
    rng, count, rows = np.random.default_rng(0), 1 + (direction == "bidirectional"), GATES[operator] * 6
    shapes = {"X": (5, batch, 4), "W": (count, rows, 4), "R": (count, rows, 6), "B": (count, 2 * rows)}
    shapes["initial_h"] = (count, batch, 6)
    if operator == "LSTM":
        shapes |= {"initial_c": (count, batch, 6), "P": (count, 18)}
    arrays = {name: rng.uniform(-0.6, 0.6, shape).astype(np.float32) for name, shape in shapes.items()}
    return arrays | {"sequence_lens": np.int32([2, 4, 1][:batch])}


def declared(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def model_of(node, arrays, constants=()):
    inputs = [declared(name, array) for name, array in arrays.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "node", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)


def node_of(operator, arrays, **attributes):
    names = [name if name in arrays else "" for name in INPUTS[operator]]
    return helper.make_node(operator, names, OUTPUTS[operator], hidden_size=6, **attributes)


@pytest.fixture
def saved(tmp_path):
    def save(model):
        if isinstance(model, str):
            model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "own": 1]>\n{model}')
        onnx.save(model, tmp_path / "model.onnx")
        return str(tmp_path / "model.onnx")

    return save


def assert_close(got, expected, tolerance=5e-6):
    for found, wanted in zip(got, expected, strict=True):
        assert found.shape == wanted.shape
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


def assert_as_in_runtime(path, *arrays):
    assert_close(load_in_evaluator(path)(*arrays), load_in_onnx_runtime(path)(*arrays))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        *itertools.product(GATES, [{}, {"clip": 0.4}]),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
    ],
    ids=str,
)
def test_attributes_and_optional_inputs_agree_with_onnx_runtime(operator, attributes, direction, saved):
    every = operands(operator, direction)
    optional = INPUTS[operator][3:]
    for absent in [(), optional, *zip(optional)]:
        arrays = {name: array for name, array in every.items() if name not in absent}
        node = node_of(operator, arrays, direction=direction, **attributes)
        assert_as_in_runtime(saved(model_of(node, arrays)), *arrays.values())


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(("operator", "count"), [("RNN", 2), ("GRU", 4), ("LSTM", 6)])
def test_activations_agree_with_onnx_runtime(operator, count, name, saved):
    arrays = operands(operator, "bidirectional")
    arrays["sequence_lens"] = np.int32([2, 3, 1])  # with unbounded gates, more steps overflow
    values = {"activation_alpha": np.linspace(0.2, 0.7, count), "activation_beta": np.linspace(0.6, 0.1, count)}
    node = node_of(operator, arrays, direction="bidirectional", activations=[name] * count, **values)
    assert_as_in_runtime(saved(model_of(node, arrays)), *arrays.values())


@pytest.mark.parametrize("values", [{}, {"activation_alpha": [0.3, 0.4], "activation_beta": [0.6]}], ids=str)
def test_only_activations_with_parameters_consume_values_and_the_rest_get_defaults(values, saved):
    arrays, names = operands("LSTM", "bidirectional"), ["Sigmoid", "Elu", "Tanh", "HardSigmoid", "LeakyRelu", "Elu"]
    node = node_of("LSTM", arrays, direction="bidirectional", activations=names, **values)
    assert_as_in_runtime(saved(model_of(node, arrays)), *arrays.values())


@pytest.mark.parametrize("name", ["LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Elu"])
def test_defaults_are_those_of_the_operator_of_the_same_name(name):
    attributes = onnx.defs.get_schema(name).attributes
    assert ACTIVATIONS[name].defaults == pytest.approx({key: each.default_value.f for key, each in attributes.items()})


@pytest.mark.parametrize(("node", "inputs", "outputs"), NODE_CASES)
def test_onnx_node_case(node, inputs, outputs, saved):
    arrays = dict(zip(filter(None, node.input), inputs, strict=True))
    assert_close(load_in_evaluator(saved(model_of(node, arrays)))(*inputs), outputs)


def test_layout_moves_the_batch_to_the_front_of_all_but_the_weights():
    arrays = operands("LSTM", "bidirectional")
    y, *states = recurrence("LSTM", arrays, direction="bidirectional")
    arrays |= {name: arrays[name].swapaxes(0, 1) for name in ("X", "initial_h", "initial_c")}
    expected = [np.moveaxis(y, 2, 0), *(state.swapaxes(0, 1) for state in states)]
    assert_close(recurrence("LSTM", arrays, direction="bidirectional", layout=1), expected, 1e-14)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", sorted(set(ACTIVATIONS) - {"ThresholdedRelu"}))
def test_nan_spreads_from_its_step_and_never_from_padding(name):
    arrays = operands("RNN")
    arrays["X"][2, 1, 0] = arrays["X"][2:, 0] = np.nan
    y, h = recurrence("RNN", arrays, activations=[name], activation_alpha=[0.3], activation_beta=[0.4], clip=1.0)
    assert np.argwhere(np.isnan(y).any(-1)).tolist() == [[2, 0, 1], [3, 0, 1]]
    assert np.isnan(h[0]).any(-1).tolist() == [False, True, False]


@pytest.mark.parametrize("operator", GATES)
def test_an_empty_batch_gives_empty_results(operator):
    y, *states = recurrence(operator, operands(operator, batch=0))
    assert y.shape == (5, 1, 0, 6) and {state.shape for state in states} == {(1, 0, 6)}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_results_are_rounded_once_to_the_dtype_of_the_input(dtype, saved):
    arrays = {name: array.astype(dtype) for name, array in operands("GRU").items() if name != "sequence_lens"}
    got = load_in_evaluator(saved(model_of(node_of("GRU", arrays), arrays)))(*arrays.values())
    for found, exact in zip(got, recurrence("GRU", arrays), strict=True):
        assert found.dtype == dtype and np.array_equal(found, exact.astype(dtype))


@pytest.mark.parametrize("name", INPUTS["LSTM"][1:])
def test_an_operand_that_would_broadcast_is_refused(name, saved):
    arrays = operands("LSTM", "bidirectional")
    arrays[name] = arrays[name][:1]
    run = load_in_evaluator(saved(model_of(node_of("LSTM", arrays, direction="bidirectional"), arrays)))
    with pytest.raises(ValueError, match=f"LSTM's {name} has shape"):
        run(*arrays.values())


@pytest.mark.parametrize(
    ("changes", "attributes", "message"),
    [
        ({"sequence_lens": np.int32([6, 1, 1])}, {}, "between 0 and 5"),
        ({"sequence_lens": np.int32([-1, 1, 1])}, {}, "between 0 and 5"),
        ({"X": np.zeros((5, 4))}, {}, "3 axes"),
        ({"W": None}, {}, "needs W"),
        ({"P": np.zeros((1, 18))}, {}, "no input P"),
        ({}, {"hidden_size": 7}, "W has shape"),
        ({}, {"direction": "up"}, "direction"),
        ({}, {"activations": ["Tanh"]}, "2 activations"),
        ({}, {"activations": ["Tanh", "Gelu"]}, "Gelu"),
        ({}, {"activations": ["Tanh", "Affine"]}, "Affine has no default"),
    ],
)
def test_a_meaningless_node_is_refused(changes, attributes, message):
    with pytest.raises(ValueError, match=message):
        recurrence("GRU", operands("GRU") | changes, **attributes)


ADD = "g (float[n, 2] a, float[m, 2] b) => (float[n, 2] c) { c = Add(a, b) }"
TWO = np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([TWO], "2 inputs"),
        ([TWO, TWO[0]], "b has shape"),
        ([TWO, TWO[:, :1]], "b has shape"),
        ([TWO, TWO.astype(np.float64)], "b has dtype float64"),
        ([TWO, np.ones((3, 2), np.float32)], "broadcast"),
    ],
)
def test_inputs_that_the_graph_cannot_take_are_refused(arrays, message, saved):
    with pytest.raises(ValueError, match=message):
        load_in_evaluator(saved(ADD))(*arrays)


def test_what_the_evaluator_lacks_is_told_apart(saved, tmp_path):
    with pytest.raises(NotImplementedError, match="Unheard"):
        load_in_evaluator(saved(ADD.replace("Add", "own.Unheard")))
    (tmp_path / "text.onnx").write_text("no model")
    with pytest.raises(NotImplementedError, match="cannot load"):
        load_in_evaluator(str(tmp_path / "text.onnx"))
    with pytest.raises(NotImplementedError, match="cannot run"):
        load_in_evaluator(saved("g (string[1] a) => (string[1] b) { b = Exp(a) }"))(np.array(["a"], object))


def test_an_initializer_is_no_input(saved):
    arrays = operands("RNN")
    model = model_of(node_of("RNN", arrays), arrays, [numpy_helper.from_array(arrays["W"], "W")])
    assert_as_in_runtime(saved(model), *(array for name, array in arrays.items() if name != "W"))


RELU = 'RNN <hidden_size = 6, activations = ["Relu"]> (X, W, R)'
BRANCH = f"b () => (float[5, 1, 3, 6] z) {{ z = {RELU} }}"
FUNCTION = '<domain: "own", opset_import: ["": 17, "own": 1]>'
BODIES = {
    "if": f"{{ c = Constant <value = bool {{1}}> () Y = If <then_branch = {BRANCH}, else_branch = {BRANCH}> (c) }}",
    "functions": f"""{{ Y = own.outer(X, W, R) }}
        {FUNCTION} outer (X, W, R) => (Y) {{ Y = own.inner <bound = 0.3> (X, W, R) }}
        {FUNCTION} inner <bound> (X, W, R) => (Y) {{ Y = {RELU.replace("<", "<clip: float = @bound, ")} }}""",
    "omitted-output": """{ "", h = RNN <hidden_size = 6> (X, W, R) Y = RNN <hidden_size = 6> (X, W, R, "", "", h) }""",
}


@pytest.mark.parametrize("body", BODIES)
def test_nodes_are_replaced_wherever_they_are(body, saved):
    arrays = operands("RNN")
    text = f"g (float[5, 3, 4] X, float[1, 6, 4] W, float[1, 6, 6] R) => (float[5, 1, 3, 6] Y) {BODIES[body]}"
    assert_as_in_runtime(saved(text), *(arrays[name] for name in "XWR"))


LOOPS = {
    "scan": """y, z = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[2, 2] s, float[2, 2] e) => (float[2, 2] t, float[2, 2] u)
        { t = Sub(e, s) u = Mul(t, h) }> (h, x)""",
    "loop": """n = Constant <value = int64 {3}> () y, z = Loop <
        body = b (int64 i, bool c, float[2, 2] s) => (bool d, float[2, 2] t, float[2, 2] u)
        { d = Identity(c) e = Gather <axis = 1> (x, i) t = Sub(e, s) u = Mul(t, h) }> (n, "", h)""",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_loops_agree_with_onnx_runtime(loop, saved):
    text = f"g (float[2, 3, 2] x, float[2, 2] h) => (float[2, 2] y, float[?, ?, ?] z) {{ {LOOPS[loop]} }}"
    x = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
    assert_as_in_runtime(saved(text), x, x[:, 1] / 3)


class Network(nn.Module):
    def __init__(self, kind, packed=False, **options):
        super().__init__()
        self.rnn, self.packed = getattr(nn, kind)(4, 6, bidirectional=True, **options), packed

    def forward(self, x, lengths=None):
        if not self.packed:
            return self.rnn(x)
        y, state = self.rnn(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return pad_packed_sequence(y)[0], state


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("exporter", "shimmed", "kind", "options"),
    [
        ("legacy", False, "LSTM", {"packed": True, "num_layers": 2}),
        ("legacy", False, "RNN", {"nonlinearity": "relu"}),
        ("legacy", True, "GRU", {"packed": True}),
        ("dynamo", False, "GRU", {}),
        ("dynamo", False, "LSTM", {"num_layers": 2}),
        ("dynamo", True, "RNN", {"nonlinearity": "relu"}),
        ("dynamo", True, "GRU", {"packed": True}),
        ("dynamo", True, "LSTM", {"packed": True, "proj_size": 3}),
        ("dynamo", True, "GRU", {"dtype": torch.float64}),
    ],
    ids=str,
)
def test_an_exported_file_means_what_eager_computes(exporter, shimmed, kind, options, tmp_path):
    torch.manual_seed(0)
    model, path = Network(kind, **options).eval(), str(tmp_path / "model.onnx")

    def inputs(*lengths):
        return (torch.randn(5, 3, 4, dtype=options.get("dtype")), torch.tensor(lengths))[: 1 + model.packed]

    with shims.applied("all") if shimmed else nullcontext():
        torch.onnx.export(model, inputs(5, 3, 2), path, dynamo=exporter == "dynamo", verbose=False)
    run, plain, with_nan = load_in_evaluator(path), inputs(2, 5, 4), inputs(2, 5, 4)
    with_nan[0][2, 1, 0] = torch.nan
    for given in (plain, with_nan):
        expected = [tensor.detach().numpy() for tensor in leaves(model(*given))]
        assert_close(run(*(tensor.numpy() for tensor in given)), expected)
