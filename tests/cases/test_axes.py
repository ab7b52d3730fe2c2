"""Every case's axes are true of what it builds, and every function of a suite is used."""

import ast
import re

import pytest
import torch
from torch import nn

from conformance.harness.cases.catalog import catalog
from conformance.harness.cases.config import DTYPES
from conformance.harness.cases.reference_model import kind_of
from conformance.harness.core.needs import Need
from conformance.harness.system.files import PACKAGE, SUITES
from conformance.harness.targets.routes.base import Eager
from conformance.harness.targets.subject import Subject


class EagerTrace(BaseException):
    pass


class Spy(Subject):
    """Ends a requirement at its first build, with the model."""

    def build(self, model, inputs, dynamic=()):
        raise EagerTrace(model, bool(dynamic))

    def compiler(self, **settings):
        class Compiler:
            recorder = Spy(None)

            def __call__(self, model):
                raise EagerTrace(model, False)

        return Compiler()


def axes_of(model):
    rnn = next((m for m in model.modules() if isinstance(m, nn.RNNBase | nn.RNNCellBase)), None)
    if rnn is None:
        return {"type": None}
    found = {
        "type": "lstmp" if getattr(rnn, "proj_size", 0) else kind_of(rnn),
        "dtype": next(label for label, dtype in DTYPES.items() if dtype == next(model.parameters()).dtype),
        **{name: getattr(rnn, name) for name in ("bias", "input_size", "hidden_size")},
    }
    if isinstance(rnn, nn.RNNCellBase):
        return {**found, "module": "cell"}
    layout = {"batch_first": rnn.batch_first, "dropout": rnn.dropout, "layers": rnn.num_layers}
    return {**found, **layout, "direction": "bi" if rnn.bidirectional else "uni"}


TOPICS = sorted({name.rpartition("/")[0] for name in catalog() if name.startswith(("rnn/", "guards/"))})


@pytest.mark.parametrize("topic", [topic for topic in TOPICS if topic != "rnn/properties"])
def test_the_axes_are_those_of_the_model(topic):
    for case in (case.but() for name, case in catalog().items() if name.startswith(f"{topic}/")):
        builds_no_module = Need.KERNELS in case.needs or "/decomposed-" in case.id
        if builds_no_module or case.axes.get("quantized") or case.axes.get("size") == "wide":
            continue
        with pytest.raises(EagerTrace) as seen, torch.set_grad_enabled(Need.GRADIENTS in case.needs):
            case.requirement(case, Spy(Eager()), **case.arguments)
        found = axes_of(seen.value.args[0])
        if case.axes.get("recurrence") == "attention":  # its cell takes a context too
            found["input_size"] -= found["hidden_size"]
        if Need.ARITHMETIC in case.needs:  # its type is that of the gates which it writes out
            assert found == {"type": None}, case.id
            continue
        assert {name: case.axes.get(name) for name in found} == found, case.id


@pytest.mark.parametrize(
    ("case", "axes"),
    [
        ("rnn/models/tagger", {"type": "lstm", "direction": "bi", "input": "packed", "model": "tagger"}),
        (
            "meta/kernels/fake-dense-relu",
            {"type": "relu", "layers": 2, "operator": "rnn_relu.input", "requirement": "fake"},
        ),
        ("meta/kernels/meta-pack", {"type": None, "layers": None, "input": "packed"}),
        ("meta/kernels/meta-cell-lstm", {"type": "lstm", "direction": None}),
        ("guards/stale/in-place-gru", {"change": "in_place", "gradients": False}),
    ],
)
def test_whole_models_and_kernels_have_their_own_axes(case, axes):
    assert {name: catalog()[case].axes.get(name) for name in axes} == axes


def test_no_function_of_a_suite_is_left_unused():
    sources = {file: file.read_text() for suite in SUITES for file in (PACKAGE / suite).rglob("*.py")}
    trees = {file: ast.parse(text) for file, text in sources.items()}
    names = [node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute)]
    used = {node.id if isinstance(node, ast.Name) else node.attr for node in names}
    defined = [
        node for tree in trees.values() for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)
    ]
    assert not [node.name for node in defined if node.name not in used and not re.match("test_", node.name)]
