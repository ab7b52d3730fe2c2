"""The built-in targets and the three factories."""

import pytest
import torch

from conformance import compile_target, export_target, onnx_target
from conformance.harness.core.values import leaves
from conformance.harness.targets import vendors
from conformance.harness.targets.adapters import by_name
from conformance.harness.targets.routes.builtin import BUILTIN
from conformance.harness.targets.warm_up import _Gated
from tests.conftest import adapter

CASE = "rnn/values/gru-uni-l1-f32"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in ("inductor", "aoti"))) for name in BUILTIN]
)
def test_each_builtin_target_runs_a_gru(judge, name):
    if reason := BUILTIN[name].unavailable():
        pytest.skip(reason)
    result = judge(CASE, name)
    assert (result.verdict, result.message) == ("pass", "")


@pytest.mark.parametrize(
    ("name", "verdict", "stage", "words"),
    [
        ("runtime", "pass", "compare", ""),
        ("runtime_legacy", "pass", "compare", ""),
        ("lowers", "pass", "compare", ""),
        ("memorises", "wrong", "compare", "output is off by"),
        ("vandal", "wrong", "compare", "output is off by"),
        ("returns_nothing", "wrong", "compare", "structure NoneType"),
        ("forwards", "fallback", "run", "aten::gru"),
        ("decomposes", "fallback", "run", "aten::sigmoid"),
        ("with_options", "error", "lower", "got {'level': 3}"),
        ("not_callable", "error", "lower", "must return a function"),
    ],
)
def test_vendor_targets(judge, name, verdict, stage, words):
    result = judge(CASE, adapter(name))
    assert (result.verdict, result.stage) == (verdict, stage), result.message
    assert words in result.message


@pytest.mark.parametrize(
    "case",
    [
        "guards/breaks/set-storage",
        "rnn/models/attention-decoder",
        "rnn/gradients/all-tanh",
        "rnn/cells/loop-gru",
        "guards/stale/dtype-gru",
    ],
)
def test_a_back_end_that_hands_the_graph_back_passes_nothing(judge, case):
    assert judge(case, adapter("forwards")).verdict == "fallback"


def test_an_invalid_onnx_file_fails_at_validation(judge):
    result = judge("rnn/values/lstmp-uni-l1-f32", "onnx")
    assert (result.verdict, result.stage) == ("error", "validate")


@pytest.mark.parametrize(
    "make",
    [
        lambda: compile_target("a", backend=3),
        lambda: export_target("a", "lower"),
        lambda: onnx_target("a", None),
        lambda: onnx_target("a", print, exporter="new"),
    ],
)
def test_the_factories_check_their_arguments(make):
    with pytest.raises((TypeError, ValueError), match="must be"):
        make()


@pytest.mark.parametrize("name", [name for name in BUILTIN if name not in ("inductor", "aoti")])
def test_the_warm_up_model_gets_through_each_route(name):
    """The supervisor goes on without a warm-up that fails, so only the run time would show it."""
    if reason := BUILTIN[name].unavailable():
        pytest.skip(reason)
    model, x = _Gated().eval(), torch.ones(3, 5, 7)
    with torch.no_grad():
        torch.testing.assert_close(leaves(BUILTIN[name].build(model, (x,))(x))[0], model(x))


def test_a_new_vendor_is_one_file(tmp_path, monkeypatch):
    (tmp_path / "acme.py").write_text("from conformance import onnx_target\nnew = onnx_target('acme-new', print)\n")
    monkeypatch.setattr(vendors, "__path__", [*vendors.__path__, str(tmp_path)])
    assert by_name()["acme-new"] == "conformance.harness.targets.vendors.acme:new"


def test_an_onnxscript_that_does_not_import_is_no_verdict_on_the_route(command, tmp_path):
    (tmp_path / "onnxscript.py").write_text("raise ImportError('too old for this torch')")
    done = command("check", "--target", "onnx", "--case", CASE)
    assert done.status == 125 and "too old for this torch" in done.output, done.output
