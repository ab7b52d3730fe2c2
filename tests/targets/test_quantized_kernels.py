"""The requirements of quantization tell honest kernels from faulty ones, and charge no vendor with a quantizer."""

import sys
from importlib.util import find_spec

import pytest

from conformance import kernel_target, onnx_target
from conformance.harness.cases.catalog import catalog
from conformance.harness.core.failure import Outcome
from conformance.harness.core.needs import Need
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.editions import CURRENT
from conformance.harness.report.profiles import profile_scores
from conformance.harness.targets.requirement import call_requirement
from conformance.harness.targets.routes.builtin import BUILTIN, as_target
from conformance.harness.targets.subject import Subject
from tests.support import quantized_kernels as kernels
from tests.support.jobs import job_of

PREFIX = "rnn/quantization/"
CASES = {name.removeprefix(PREFIX): case for name, case in catalog().items() if name.startswith(PREFIX)}
DYNAMIC = [name for name in CASES if name.startswith("dynamic-") and "float16" not in name]
needs_torchao = pytest.mark.skipif(not find_spec("torchao"), reason="needs torchao")
pytestmark = pytest.mark.filterwarnings("ignore")


def outcome_of(name, target):
    try:
        call_requirement(CASES[name].but(), Subject(target), vendor=True)
    except Outcome as outcome:
        return outcome.verdict, outcome.failure.message
    return Verdict.PASS, ""


@pytest.mark.parametrize("kernel", ["eight_bits", "seven_bits", "symmetric_rows", "weights_only"])
def test_an_honest_kernel_passes(kernel):
    assert {outcome_of(name, getattr(kernels, kernel)) for name in DYNAMIC} == {(Verdict.PASS, "")}


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        ("truncates", "dynamic-lstm"),
        ("truncates", "dynamic-sizes-gru"),
        ("calibrates", "dynamic-gru"),
        ("calibrates", "dynamic-cell-tanh"),
        ("one_scale", "dynamic-channels-lstm"),
        ("bounds_the_state", "dynamic-lstm"),
        ("four_bits", "dynamic-sizes-lstm"),
    ],
)
def test_a_faulty_kernel_is_wrong(kernel, name):
    assert outcome_of(name, getattr(kernels, kernel))[0] == Verdict.WRONG


@needs_torchao
@pytest.mark.parametrize(("kernel", "verdict"), [("in_half", "pass"), ("wraps", "wrong"), ("floors", "wrong")])
def test_a_kernel_for_pt2e_must_round_and_saturate(kernel, verdict):
    assert outcome_of("pt2e-relu-decomposed", getattr(kernels, kernel))[0] == verdict


@pytest.mark.parametrize(
    ("name", "module"),
    [("pt2e-gru-decomposed", "torchao.quantization.pt2e.quantizer"), ("dynamic-gru", "torch.ao.quantization")],
)
def test_a_missing_quantizer_skips_the_case(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    verdict, message = outcome_of(name, BUILTIN["export"])
    assert verdict == Verdict.SKIPPED and f"it needs {module.partition('.')[0]}" in message


def test_a_vendor_gets_no_case_about_a_quantizer_and_still_has_a_whole_score():
    vendor = as_target(onnx_target("acme", print))
    own = [case for case in CASES.values() if case.needs in vendor.expresses]
    assert own and all(Need.QUANTIZED in case.needs for case in own)
    results = [job_of(case=case.id, target="acme", reference="acme").result(None, 0) for case in own]
    assert profile_scores(results, CURRENT)["quantization"].whole
    assert not profile_scores(results[1:], CURRENT)["quantization"].whole


def test_a_bare_kernel_which_gets_float32_earns_nothing_here():
    expresses = as_target(kernel_target("acme", print)).expresses
    assert not [name for name, case in CASES.items() if case.needs in expresses]
