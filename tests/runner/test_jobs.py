"""No job leaves anything to the next, and an artifact serves any target."""

import os

import pytest

from conformance import export_target, onnx_target
from conformance.evidence import load_in_onnx_runtime
from conformance.harness.cases.catalog import find
from conformance.harness.cases.check import check_result
from conformance.harness.cases.oracle import Oracle
from conformance.harness.pytorch import compat
from conformance.harness.runner.execution.evaluator import load_in_evaluator
from conformance.harness.runner.execution.warming import lineage
from conformance.harness.targets.registry import resolve
from conformance.harness.targets.routes.builtin import BUILTIN, as_target
from tests.conftest import adapter
from tests.support.here import bad, jobs, result_here

GRU = "rnn/values/gru-uni-l1-f32"


def test_options_end_with_their_job():
    target = adapter("runtime_legacy")
    assert "'fast'" in result_here(GRU, target, options={"fast": True}).message
    assert result_here(GRU, target).verdict == "pass" and not resolve(target).options


def test_aotis_variable_is_set_only_while_its_package_is_made_and_called(monkeypatch):
    name, seen = "AOTI_RUNTIME_CHECK_INPUTS", []
    monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(compat, "aoti_compile", lambda program, path: seen.append(os.environ[name]))
    monkeypatch.setattr(compat, "aoti_load", lambda path: lambda *tensors: seen.append(os.environ[name]))
    result_here(GRU, "export", reference="aoti")
    assert seen == ["1", "1"] and name not in os.environ


def test_a_lineage_follows_from_the_job():
    (job,) = jobs(GRU, "onnx")
    assert lineage(job) == ["(suite)", "compile", "export", "export-core", "onnx"]
    assert lineage(job.but(warm_up=None, shims=["all"])) == ["(suite)", "(shims)"]


def test_a_child_has_the_same_modules_after_an_onnx_job(judge):
    before = judge(GRU, bad("names_modules")).message
    assert judge(GRU, "onnx").verdict == "pass"
    assert judge(GRU, bad("names_modules")).message == before and before.startswith("RuntimeError: False")


@pytest.mark.parametrize(
    "targets",
    [
        [onnx_target("a", load_in_onnx_runtime, "legacy"), onnx_target("b", load_in_evaluator)],
        [BUILTIN["export"], export_target("b", lambda program, inputs: program.module())],
    ],
    ids=["onnx", "export"],
)
def test_one_artifact_loads_in_two_targets_and_serves_many_calls(targets):
    case = find(GRU).but()
    model, targets = case.model(), list(map(as_target, targets))
    oracle, artifact = Oracle(model), targets[0].export(model, case.inputs(), ())
    for program in [target.load(artifact) for target in targets] * 3:
        inputs = case.inputs()
        check_result(program(*inputs), oracle(*inputs))


def test_a_pass_carries_its_error_and_limit():
    result = result_here(GRU, "eager")
    assert result.verdict == "pass" and 0 < result.error < result.limit == 32
