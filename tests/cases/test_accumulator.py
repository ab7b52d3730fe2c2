"""A declared float16 accumulator eases long float16 sums, nothing else, and is shown wherever the score is."""

import html
import json

import pytest
import torch

from conformance.harness.cases.check import Comparisons, check_result, comparing
from conformance.harness.cases.oracle import Expected, Sum
from conformance.harness.core.adapter import Adapter
from conformance.harness.core.failure import Outcome
from conformance.harness.core.verdicts import Level
from conformance.harness.report import terminal
from conformance.harness.runner.planning.environment import describe_target
from conformance.harness.targets.registry import resolve
from tests.conftest import adapter
from tests.support import reports
from tests.support.here import result_here
from tests.support.mutants import MUTANTS

HONEST, NOTE = "tests.support.honest_kernels:float16_sums", "float16 accumulator"
WIDE = "rnn/programs/tanh-uni-l1-f16-nobias-unbatched-wide-cell-spiky-scaled-branch-head-stream"
CELL = "rnn/programs/gru-uni-l1-f16-batchfirst-wide-learned-cell-tied-spiky-linear-shared-head-stream"
GRADIENTS = "rnn/programs/lstmp-bi-l1-f16-nobias-batchfirst-wide-absent-frozen-linear-chain-final-stream-backward"


@pytest.mark.parametrize(
    ("dtype", "precision", "added", "usual", "declared"),
    [
        (torch.float16, None, Sum(32), 4, 4),
        (torch.float16, None, Sum(1032), 4, 24),
        (torch.float16, None, Sum(1032, 512), 32, 32),
        (torch.float16, torch.bfloat16, Sum(1032), 4, 4),
        (torch.bfloat16, None, Sum(1032), 4, 4),
        (torch.float32, None, Sum(512), 32, 32),
        (torch.float32, None, Sum(1032), 64, 64),
        (torch.float32, torch.float16, Sum(1032), 4, 4),
        (torch.float64, None, Sum(1032), 64, 64),
    ],
)
def test_only_the_limit_of_a_long_float16_sum_grows(dtype, precision, added, usual, declared):
    exact = torch.ones(1, dtype=torch.float64)
    for declaration, limit in (({}, usual), ({"accumulator": torch.float16}, declared)):
        with (
            comparing(Comparisons(Adapter(precision=precision, **declaration))),
            pytest.raises(Outcome, match=f"limit {limit};"),
        ):
            check_result(2 * exact.to(dtype), Expected(exact, dtype, sums=[added]))


@pytest.mark.parametrize("case", [WIDE, GRADIENTS])
def test_an_honest_kernel_needs_the_declaration_and_passes_with_it(monkeypatch, case):
    for accumulator, verdict in (("Float16", "pass"), (torch.float32, "wrong")):
        monkeypatch.setattr(resolve(HONEST), "accumulator", accumulator)
        assert result_here(case, HONEST).verdict == verdict


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("gru_gates_swapped", CELL),
        ("absent_bias_is_not_zero", "rnn/options/relu-uni-l1-f16-nobias-unbatched-nostate"),
        (
            "wide_directions_overlap",
            "*/lstm-bi-l3-f16-batchfirst-wide-learned-idle-unsorted-dynamic-strided-head",
        ),
    ],
)
def test_a_grown_limit_still_catches_a_fault(monkeypatch, name, case):
    monkeypatch.setattr(resolve(MUTANTS[name].reference), "accumulator", "f16")
    assert result_here(case, MUTANTS[name].reference).verdict == "wrong"


@pytest.mark.parametrize("reference", [HONEST, adapter("adds_in_float16", "runtimes")])
def test_it_is_shown_wherever_the_score_is(in_process, tmp_path, reference):
    info = describe_target(reference, resolve(reference), Level.STANDARD)
    report = reports.report(reports.result("a", target=info.name), targets=[info])
    report.write(tmp_path / "report.json")
    assert NOTE in json.loads((tmp_path / "report.json").read_text())["targets"][0]["declared"]
    assert NOTE in "\n".join(terminal.header(report))
    for form in ("markdown", "html"):
        assert NOTE in html.unescape(in_process("report", "report.json", "--format", form)[1])
    assert in_process("badge", "report.json", "--out", "badges")[0] == 0
    assert NOTE in (tmp_path / "badges" / f"{info.name}.svg").read_text()


@pytest.mark.long
def test_a_corpus_gives_the_same_limits(command):
    assert command("corpus", "--exporter=legacy", f"--case={CELL}", "--out=corpus", "-n", 1).status == 0
    targets = [f"--target={adapter(name, 'runtimes')}" for name in ("adds_in_float16", "undeclared")]
    done = command("run", *targets, "--corpus=corpus", "-n", 1)
    assert done.verdicts == {(CELL, "adds-in-float16"): "pass", (CELL, "undeclared"): "wrong"}, done.output
    assert [info["declared"] for info in done.report["targets"]] == [[NOTE], []]
    assert f"adds-in-float16 declares: {NOTE}" in done.output
