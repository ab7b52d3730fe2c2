"""Causes, diagnoses and profiles."""

import itertools
import json

import numpy as np
import pytest
from expecttest import assert_expected_inline

from conformance.harness.cases.catalog import catalog
from conformance.harness.core.compare import Array, Tolerance, WrongValues
from conformance.harness.core.diagnosis import diagnose
from conformance.harness.core.failure import Failure, Kind, Mismatch
from conformance.harness.core.needs import Need
from conformance.harness.core.verdicts import Stage
from conformance.harness.report import editions
from conformance.harness.report.causes import causes_of
from conformance.harness.report.profiles import PLAIN, PROFILES, profile_scores, requirements_of
from conformance.harness.report.text import cause_line
from conformance.harness.runner.planning.selection import choose_targets, select_jobs
from conformance.harness.runner.planning.settings import Settings
from tests.support.mutants import MUTANTS
from tests.support.reports import report, result
from tools.freeze_edition import lists

GRID = {"type": ["tanh", "relu", "gru", "lstm"], "dtype": ["f32", "f16", "bf16"], "layers": [1, 2, 3], "bias": [0, 1]}


def summaries(verdict_of):
    rows = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]
    results = [result(number, axes=row, **verdict_of(**row)) for number, row in enumerate(rows)]
    return "".join(f"{cause_line(cause)}\n" for cause in causes_of(report(*results)))


def test_two_faults_are_two_rules_with_their_counts():
    def verdict_of(type, dtype, layers, bias):
        return {"verdict": "wrong", "error": 99} if type == "relu" or (dtype == "f16" and layers > 1) else {}

    assert_expected_inline(
        summaries(verdict_of),
        """\
18 wrong: Where type is relu (18 of 18). The values are off.
12 wrong: Where dtype is f16 and layers is at least 2 (12 of 12). The values are off.
""",
    )


def test_a_diagnosis_speaks_for_its_rule_and_a_message_stays_one_cause():
    def verdict_of(type, dtype, layers, bias):
        if dtype == "bf16":
            return {"verdict": "error", "message": f"no kernel for node_{layers}"}
        return {"verdict": "wrong", "diagnosis": "tanh" if layers < 3 else None} if type == "relu" else {}

    assert_expected_inline(
        summaries(verdict_of),
        """\
12 wrong: Where type is relu (12 of 12). The results in 8 of them are those of tanh.
24 error: Where dtype is bf16 (24 of 24). no kernel for NODE
""",
    )


def test_a_temporary_path_does_not_part_a_message():
    def verdict_of(type, dtype, layers, bias):
        folder = f"{type}{dtype}abcd"[:8]
        return {"verdict": "error", "message": f"cannot load '/var/tmp{folder}/model.onnx'"} if bias else {}

    assert summaries(verdict_of) == "36 error: Where bias is 1 (36 of 36). cannot load 'FILE'\n"


def test_symptoms_part_two_faults_that_one_rule_would_cover():
    def verdict_of(type, dtype, layers, bias):
        failure = Failure(Kind.VALUES, Stage.COMPARE, "off by 99 eps", gradient=type == "gru")
        return {"verdict": "wrong", "error": 99, "failure": failure} if type in ("gru", "lstm") else {}

    assert_expected_inline(
        summaries(verdict_of),
        """\
18 wrong: Where type is lstm (18 of 18). The values are off.
18 wrong: Where type is gru (18 of 18). The gradients are off.
""",
    )


def test_no_rule_rests_on_one_case():
    rows = [{"type": "lstmp"}] + [{"type": "gru"}] * 200
    results = [result(n, "pass" if n else "error", axes=row) for n, row in enumerate(rows)]
    assert [cause.summary for cause in causes_of(report(*results))] == ["why it is error"]


def test_no_rule_rests_on_a_declaration():
    def verdict_of(type, dtype, layers, bias):
        refused = {"verdict": "error", "failure": Failure(Kind.DECLARED, Stage.LOWER, "declared unsupported: bfloat16")}
        return refused if dtype == "bf16" else {}

    assert summaries(verdict_of) == "24 error: declared unsupported: bfloat16\n"


def test_a_rule_that_mostly_passes_meet_is_not_shown():
    def verdict_of(type, dtype, layers, bias):
        unlucky = type == "gru" and (GRID["dtype"].index(dtype) + layers) % 3 == 0
        return {"verdict": "error", "message": "no memory"} if unlucky else {}

    assert summaries(verdict_of) == "6 error: no memory\n"


@pytest.mark.parametrize(
    ("mutant", "case", "diagnosis"),
    [
        ("relu_is_tanh", "values/relu-uni-l1-f32", "tanh in place of relu"),
        (
            "reverse_output_not_flipped",
            "values/gru-bi-l2-f32",
            "leaving the reverse direction's output in reverse order",
        ),
        ("lstm_gates_in_onnx_order", "values/lstmp-uni-l1-f32", "an LSTM's gates read as i, o, f, g"),
        ("gru_reset_skips_bias", "values/gru-uni-l2-f32", "a reset gate that leaves the recurrent bias alone"),
        ("no_recurrent_bias", "values/tanh-uni-l1-f16", "losing the recurrent bias"),
        ("ignores_initial_state", "values/lstm-bi-l1-f32", "ignoring the initial state"),
        ("runs_into_the_padding", "packed/unsorted-lstm", "ignoring the lengths"),
        ("double_computed_in_float", "values/gru-uni-l1-f64", "computing with the digits of float32"),
        ("hard_sigmoid", "values/gru-uni-l1-f32", None),
        ("forget_bias", "values/lstm-uni-l1-f32", None),
    ],
)
def test_only_a_known_mistake_is_named(judge, mutant, case, diagnosis):
    found = judge(f"rnn/{case}", MUTANTS[mutant].reference)
    assert (found.verdict, found.diagnosis) == ("wrong", diagnosis)


def mismatch(found, limits, error):
    return Mismatch(Failure(Kind.VALUES, Stage.COMPARE, "", error=error), WrongValues(found, limits))


def test_a_diagnosis_is_never_a_guess():
    values = np.linspace(0.1, 0.9, 40)
    found, limits = [Array(values, "float32")], Tolerance.of("float32")
    assert diagnose(mismatch(found, limits, 1e6), {"a": found}) == "a"
    assert diagnose(mismatch(found, limits, 1e6), {"a": found, "b": found}) is None
    assert diagnose(mismatch(found, limits, 40), {"a": found}) is None
    rounded = [Array(values.astype(np.float16).astype(float), "float32")]
    assert diagnose(mismatch(rounded, limits, 2000), {}) == "computing with the digits of float16"
    assert diagnose(mismatch(rounded, limits, 1e6), {}) is diagnose(mismatch(found, limits, 2000), {}) is None


def test_every_case_is_listed_with_its_profile():
    """If not, run python -m tools.freeze_edition."""
    assert {n: (editions.FOLDER / f"{n}.txt").read_text().splitlines() for n in (1, 2, 3)} == lists()
    assert {entry.profile for entry in editions.listed().values()} == {*PROFILES, None}


@pytest.mark.parametrize("profile", [PLAIN, "float16", "bfloat16", "float64"])
def test_every_vendors_route_can_take_all_of_a_dtypes_profile(profile):
    assert all(catalog()[case].needs in Need.PYTHON for group in requirements_of(profile, 3) for case in group)


def test_a_float32_runtime_is_given_its_profile_and_can_run_all_of_it():
    settings = Settings.parse(target=["tests.support.runtimes:narrow"], profile=["Float32 inference"])
    jobs = select_jobs(settings, choose_targets(settings))
    assert sorted(job.case for job in jobs) == sorted(itertools.chain(*requirements_of(PLAIN, 3)))
    assert not any(job.static_result() for job in jobs)


def whole(**verdicts):
    cases = itertools.chain(*requirements_of("float64", 2))
    return [result("", verdicts.get(case, "pass")).model_copy(update={"case": case}) for case in cases]


def test_requirements_weigh_the_same_and_only_a_pass_earns():
    groups = requirements_of("float64", 2)
    for group in groups:
        score = profile_scores(whole(**dict.fromkeys(group, "wrong")), 2)["float64"]
        assert score.share * len(groups) == len(groups) - 1
    assert profile_scores(whole(**{groups[0][0]: "blocked"}), 2)["float64"].percent != "100%"
    assert not profile_scores(whole()[1:], 2)["float64"].whole


def test_a_run_of_one_profile_earns_its_badge_alone(in_process, tmp_path):
    report(*whole(), edition=2, filtered=True).write(tmp_path / "report.json")
    assert in_process("badge", "report.json")[0] == 0
    (file,) = (tmp_path / "badges").glob("*.json")
    badge = json.loads(file.read_text())
    assert (file.name, badge["label"]) == ("acme.float64.json", "RNN float64, edition 2: acme")
    assert badge["message"] == f"100%, 0 silently wrong in the run, {len(whole())}/{len(whole())} cases"


def test_an_unknown_profile_is_refused(in_process):
    status, output = in_process("run", "--profile", "trainig")
    assert status == 2 and "Did you mean 'training'" in output
