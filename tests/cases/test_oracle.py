"""The oracle against truth from outside this project."""

import importlib
import json
from unittest import mock

import numpy as np
import pytest
import torch
from onnx import helper
from torch import nn

from conformance.harness.cases.catalog import catalog
from conformance.harness.cases.config import Config
from conformance.harness.cases.layers import make_rnn, wrap
from conformance.harness.cases.oracle import Oracle
from conformance.harness.core.values import leaves
from conformance.harness.system.files import FIXTURES
from conformance.harness.targets.routes.graphs import is_rnn_operator
from conformance.rnn.networks import Tagger

GOLDEN = json.loads((FIXTURES / "golden.json").read_text())["vectors"]
# For each of PyTorch's gates, its place in ONNX's order.
GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}


def onnx_node_cases():
    """Importing these modules runs their generators, which hand each case to `expect`."""
    found = []

    def expect(node, inputs, outputs, name, **options):
        found.append(pytest.param(node, inputs, outputs, id=name))

    with mock.patch("onnx.backend.test.case.node.expect", expect):
        for operator in GATES:
            importlib.import_module(f"onnx.backend.test.case.node.{operator.lower()}")
    return found


NODE_CASES = onnx_node_cases()


def attributes_of(node):
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def named(node, inputs):
    roles = [role for role, name in zip("X W R B lengths h c P".split(), node.input, strict=False) if name]  # noqa: SIM905
    return dict(zip(roles, inputs, strict=True))


def expressible(node, inputs, outputs):
    """PyTorch has no peepholes, and its GRU applies the reset gate after the recurrent product."""
    arrays = named(node, inputs)
    if node.op_type == "GRU" and not attributes_of(node).get("linear_before_reset"):
        # The two GRUs agree where every recurrent weight and every reset gate is alike and there is no recurrent bias.
        alike = all(len(np.unique(matrix)) == 1 for role in "WR" for matrix in arrays[role])
        return alike and ("B" not in arrays or not arrays["B"][:, arrays["B"].shape[1] // 2 :].any())
    return "P" not in arrays


EXPRESSIBLE = [case for case in NODE_CASES if expressible(*case.values)]


def test_each_operator_has_cases():
    assert {case.values[0].op_type for case in EXPRESSIBLE} == set(GATES)


@pytest.mark.parametrize(("node", "inputs", "outputs"), EXPRESSIBLE)
def test_onnx_node_case(node, inputs, outputs):
    attributes, arrays = attributes_of(node), {role: torch.tensor(a) for role, a in named(node, inputs).items()}
    batch_first, reverse = bool(attributes.get("layout")), attributes.get("direction") == b"reverse"
    directions, hidden, order = len(arrays["W"]), attributes["hidden_size"], GATES[node.op_type]
    rnn = getattr(nn, node.op_type)(arrays["X"].shape[2], hidden, bias="B" in arrays, bidirectional=directions == 2)
    stacked = {"weight_ih": arrays["W"], "weight_hh": arrays["R"]}
    if "B" in arrays:
        stacked["bias_ih"], stacked["bias_hh"] = arrays["B"].chunk(2, 1)
    rnn.load_state_dict(
        {
            f"{name}_l0{suffix}": torch.cat([weight.split(hidden)[gate] for gate in order])
            for name, weights in stacked.items()
            for suffix, weight in zip(("", "_reverse"), weights, strict=False)
        }
    )
    x = arrays["X"].transpose(0, 1) if batch_first else arrays["X"]
    output, *states = leaves(Oracle(rnn)(x.flip(0) if reverse else x).values)
    y = (output.flip(0) if reverse else output).unflatten(2, (directions, hidden)).transpose(1, 2)
    ours = [y.permute(2, 0, 1, 3), *(state.transpose(0, 1) for state in states)] if batch_first else [y, *states]
    asked = [tensor for tensor, name in zip(ours, node.output, strict=False) if name]
    for got, expected in zip(asked, outputs, strict=True):
        np.testing.assert_allclose(got.numpy(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("vector", GOLDEN, ids=lambda vector: vector["config"])
def test_golden_vector(vector):
    def tensor(values):
        return torch.tensor(values, dtype=torch.float64)

    config = Config.parse(vector["config"])
    rnn = make_rnn(config).double()
    rnn.load_state_dict({name: tensor(values) for name, values in vector["weights"].items()})
    results = leaves(Oracle(wrap(rnn, config))(*map(tensor, vector["inputs"])).values)
    torch.testing.assert_close(results, list(map(tensor, vector["results"])), rtol=0, atol=vector["tolerance"])


def test_the_oracle_calls_none_of_torchs_rnn_code():
    case = catalog()["rnn/values/lstm-bi-l2-f32"].but()
    tagger, model = Oracle(case.prepare(Tagger(4))), Oracle(case.model())
    with mock.patch.object(nn.LSTM, "forward", None), torch.profiler.profile() as profile:
        tagger(case.randint(5, 2, 4), torch.tensor([2, 4]))
        model(*case.inputs())
    names = {event.name.partition("::")[2] for event in profile.events()}
    assert "sigmoid" in names
    assert not [name for name in names if is_rnn_operator(name) or "pack" in name]
