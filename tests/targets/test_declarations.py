"""What a subclass of `Target` declares, and how a reader of its score learns of it."""

import html
import json

import pytest
import torch

from conformance import onnx_target
from conformance.harness.core.adapter import ONNX_NEEDS
from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Level
from conformance.harness.report import terminal
from conformance.harness.runner.planning.environment import describe_target
from conformance.harness.targets.registry import resolve
from conformance.harness.targets.routes.builtin import as_target
from tests.support import misbehaving, reports
from tests.support.here import bad, jobs, result_here

GRU = "rnn/values/gru-uni-l1-f32"


@pytest.fixture
def subclass(monkeypatch):
    def make(**attributes):
        resolve.cache_clear()
        monkeypatch.setattr(misbehaving, "made", type("Made", (misbehaving.Plain,), attributes)("made"), raising=False)
        return bad("made")

    return make


@pytest.mark.parametrize("dtypes", [["f32"], "f32", ("Float32",), {"torch.float32"}, torch.float32, [torch.float32]])
def test_dtypes_in_every_spelling(subclass, dtypes):
    target = subclass(dtypes=dtypes)
    assert jobs(GRU, target)[0].static_result() is None and result_here(GRU, target).verdict == "pass"
    assert jobs("rnn/values/gru-uni-l1-f16", target)[0].static_result().verdict == "error"


@pytest.mark.parametrize("precision", ["bf16", "bfloat16", torch.bfloat16])
def test_precision_in_every_spelling(subclass, precision):
    assert result_here(GRU, subclass(precision=precision)).limit == 4


@pytest.mark.parametrize(
    "evidence", [lambda: "the log", lambda self: "the log", staticmethod(lambda: "the log"), "THE LOG".lower]
)
def test_evidence_as_an_attribute_or_a_method(subclass, evidence):
    result = result_here(GRU, subclass(evidence=evidence))
    assert (result.verdict, result.message) == ("fallback", "the log")


def test_one_required_package(subclass):
    with pytest.raises(UsageError, match=r"it needs absent-package\.$"):
        jobs(GRU, subclass(requires="absent-package"))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dtypes", ["int8"]),
        ("dtypes", 32),
        ("precision", "tf32"),
        ("accumulator", "bf16"),
        ("accumulator", True),
        ("evidence", "none"),
        ("tier", "MAIN"),
        ("expresses", 3),
        ("training", "no"),
        ("runs_on_torch", "false"),
        ("cost", "high"),
    ],
)
def test_a_bad_declaration_is_refused(subclass, name, value):
    with pytest.raises(UsageError, match=f"bad declaration: .*(?i:{name.removesuffix('s')})"):
        resolve(subclass(**{name: value}))


@pytest.mark.parametrize(
    ("name", "means"),
    [("by_tier", "(tier VARIANT)"), ("by_needs", "(no DYNAMIC, no ONNX_FILE, no QUANTIZED, no STREAMING)")],
)
def test_narrowing_is_shown_wherever_the_score_is(in_process, tmp_path, name, means):
    info = describe_target(bad(name), resolve(bad(name)), Level.STANDARD)
    assert info.narrowed.startswith(f"narrowed to {len(jobs('*', bad(name)))} of ") and info.narrowed.endswith(means)
    report = reports.report(reports.result("a", target=info.name), targets=[info])
    report.write(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["targets"][0]["narrowed"] == info.narrowed
    assert info.narrowed in "\n".join(terminal.header(report))
    assert info.narrowed in html.unescape(in_process("report", "report.json", "--format", "markdown")[1])
    assert in_process("badge", "report.json", "--out", "badges")[0] == 0
    badge = (tmp_path / "badges" / f"{info.name}.svg").read_text()
    assert "1/1 cases" in badge and info.narrowed in badge


def test_a_factorys_target_is_held_to_all_that_its_exporter_expresses():
    target = as_target(onnx_target("acme", print, expresses=ONNX_NEEDS["legacy"]))
    assert describe_target("acme.py:target", target, Level.STANDARD).narrowed.endswith("(no BRANCHES)")


@pytest.mark.parametrize("name", ["declared", "aborts", "around"])
def test_a_target_with_all_the_cases_of_its_route_is_not_narrowed(name):
    assert describe_target(bad(name), resolve(bad(name)), Level.STANDARD).narrowed is None
