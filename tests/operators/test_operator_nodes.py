"""The hand-built ONNX nodes: their frozen list, their files, and whether their data tells right from wrong."""

import numpy as np
import onnx
import pytest

from conformance.harness.cases.axes import NODE
from conformance.harness.runner.execution.evaluator import load_in_evaluator
from conformance.harness.targets.routes.onnx import load_in_onnx_runtime
from conformance.operators.attributes import attributes_of
from conformance.operators.axes import SCORED, UNCLEAR, parameters
from conformance.operators.graphs import model_of
from conformance.operators.nodes import Node, frozen_nodes
from conformance.operators.random_inputs import draw
from tests.support.node_kernels import honest, share_of_limit, shares_with_faults, unpacked
from tools.cover_operators import STAGES, completed, rows_within, singles, valid
from tools.covering import missing

NODES = frozen_nodes()
CLEAR = [node for node in NODES if not node.unclear]


def each(nodes):
    return pytest.mark.parametrize("node", nodes, ids=lambda node: node.label)


def built(node, seed=0):
    constants, calls = draw(node, np.random.default_rng([seed, *node.label.encode()]))
    return model_of(node, constants, calls[0]), calls


def share_in(load, node, path):
    model, calls = built(node)
    onnx.save(model, path)
    run = load(str(path))
    return max(share_of_limit(dict(zip(call.expected, run(*call.inputs), strict=True)), call) for call in calls)


@pytest.mark.parametrize("stage", STAGES, ids=str)
def test_the_frozen_list_holds_every_pair(stage):
    axes = {**SCORED, **stage}
    assert missing(rows_within(axes, NODES), axes, 2, valid) == []


def test_the_frozen_list_holds_every_feature_and_needs_no_more():
    assert set(singles()) <= set(NODES) and completed(NODES) == list(NODES)
    assert sorted(node.unclear for node in NODES if node.unclear) == sorted(UNCLEAR.values())
    for axis, words in NODE.items():
        assert {getattr(node, axis) for node in NODES} == set(words)
        assert {getattr(node, axis) for node in singles()} == set(SCORED[axis])


def test_labels_parse_back():
    assert [Node.parse(node.label) for node in NODES] == list(NODES)
    node = Node("GRU", "bidirectional", activation="Elu", clip="gates", y_h=False, dtype="float16")
    assert node.label == "gru-bi-elu-clip-noyh-f16"
    assert node.axes["linear_before_reset"] is False and "peepholes" not in node.axes


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("gru", "not the label"),
        ("gru-forward-f16-clip", "not the label"),
        ("gru-forward-peepholes", "peepholes does not apply"),
        ("gru-forward-layout1-opset7", "layout needs opset 14"),
    ],
)
def test_a_bad_label_is_refused(label, message):
    with pytest.raises(ValueError, match=message):
        Node.parse(label)


def test_listing_needs_neither_onnx_nor_torch(python):
    code = "import sys, conformance.operators.nodes as n; n.frozen_nodes(); print({'onnx', 'torch'} & set(sys.modules))"
    assert python("-c", code).output == "set()\n"


@each(NODES)
def test_the_file_is_valid_and_means_what_is_expected(node, tmp_path):
    model, calls = built(node)
    onnx.checker.check_model(model, full_check=True)
    assert model == built(node)[0]
    assert len({call.inputs[0].shape for call in calls}) == (1 if node.dynamic == "none" else 3)
    assert share_in(load_in_evaluator, node, tmp_path / "node.onnx") < 0.25


@each(CLEAR)
def test_an_honest_kernel_passes_whether_or_not_it_clips_the_cell(node):
    for seed in range(3):
        model, calls = built(node, seed)
        for call in calls:
            assert share_of_limit(honest(*unpacked(model, call), clips_cell=bool(seed)), call) < 0.7


@each(CLEAR)
def test_every_feature_matters(node):
    least = {"float32": 100, "float64": 100, "float16": 4, "bfloat16": 1}[node.dtype]
    assert {fault: share for fault, share in shares_with_faults(node, *built(node)).items() if share <= least} == {}


def readings_agree(node):
    """One gives the values to the activations by position, and the other to those that take one, in turn."""
    attributes = attributes_of(node)
    for key in ("alpha", "beta"):
        values = dict(enumerate(attributes.get(f"activation_{key}", ())))
        places = [place for place, name in enumerate(attributes.get("activations", ())) if key in parameters(name)]
        if [values.get(place) for place in places] != [values.get(turn) for turn in range(len(places))]:
            return False
    return True


def test_only_an_unscored_node_depends_on_how_alphas_and_betas_are_dealt_out():
    assert [node.label for node in NODES if not readings_agree(node)] == ["lstm-forward-leakyrelu-padded"]


@pytest.mark.parametrize("operator", ["RNN", "GRU", "LSTM"])
def test_some_scored_node_gives_each_direction_its_own_alpha_and_beta(operator):
    bidirectional = [
        attributes_of(node) for node in CLEAR if (node.operator, node.direction) == (operator, "bidirectional")
    ]
    for name in ("activation_alpha", "activation_beta"):
        assert any(attributes[name][0] != attributes[name][1] for attributes in bidirectional if name in attributes)


def test_the_unscored_clip_tells_the_readings_apart():
    model, (call, _) = built(Node("LSTM", clip="cell"))
    shares = [share_of_limit(honest(*unpacked(model, call), clips_cell=flag), call) for flag in (False, True)]
    assert shares[0] < 1 and shares[1] > 100


def runs_in_onnx_runtime(node):
    """It takes 0 for ThresholdedRelu's default alpha."""
    faulty = node.alpha_beta == "default" and node.activation == "ThresholdedRelu"
    return node.dtype in ("float32", "float16") and not node.layout and not faulty


@each(list(filter(runs_in_onnx_runtime, CLEAR)))
def test_onnx_runtime_agrees(node, tmp_path):
    assert share_in(load_in_onnx_runtime, node, tmp_path / "node.onnx") < 0.7
