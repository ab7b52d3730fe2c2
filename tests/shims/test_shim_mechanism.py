"""Applying, reverting, finding and validating shims."""

import os
import re
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch._decomp import decompositions

from conformance import shims
from conformance.harness.cases.catalog import catalog
from conformance.harness.core.errors import Unavailable, UsageError
from conformance.harness.report.globs import matches
from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.runner.planning.survey import survey_here
from conformance.harness.targets.routes.builtin import BUILTIN
from conformance.harness.workflows import harm, list_things, validation
from conformance.shims.mechanism import patching
from tests.conftest import ROOT, adapter
from tests.support import third_party_shims

NO_PROGRAMS = ("--frozen", 0, "--drawn", 0, "--no-usages")


def theirs(name):
    return adapter(name, "third_party_shims")


def state_of_torch():
    """Everything that our shims touch."""
    from torch._dynamo import config, trace_rules
    from torch._subclasses import fake_impls
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    aten = torch.ops.aten
    operators = (aten.lstm.data, aten._pad_packed_sequence.default, aten.mkldnn_rnn_layer.default)
    return [
        *(dict(vars(owner)) for owner in (decompositions, nn.RNNBase, ONNXRegistry)),
        {name: value for name, value in vars(torch._VF).items() if "pack" in name},
        *(dict(operator.py_kernels) for operator in operators),
        *map(dict, (torch._decomp.decomposition_table, torch._decomp.meta_table, fake_impls.op_implementations_dict)),
        dict(trace_rules.get_torch_obj_rule_map()),
        (config.allow_rnn, config.skip_nnmodule_hook_guards, torch.compiler.config.cache_key_tag),
        [shim.has_fault() for shim in shims.resolve("meta")],
    ]


def test_shims_revert_when_nested_and_after_an_exception():
    with shims.applied("all"):
        state_of_torch()  # so that whatever torch loads lazily is there in both snapshots
    before = state_of_torch()
    with shims.applied("dropout"):
        with pytest.raises(KeyError), shims.applied("all", "Dropout"):
            assert sorted(shims.active()) == shims.available()
            assert state_of_torch() != before
            with shims.suspended():
                assert shims.active() == []
            raise KeyError
        assert shims.active() == ["dropout"]
    assert state_of_torch() == before


def test_a_shim_that_fails_to_apply_leaves_none_on():
    with pytest.raises(RuntimeError, match="cannot patch"), shims.applied("dropout", third_party_shims.unappliable):
        pass
    assert shims.active() == []


@pytest.fixture
def moved(monkeypatch):
    """A torch whose Inductor has lost a name that `inductor-loops` patches."""
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen

    monkeypatch.delattr(PythonWrapperCodegen, "can_reuse")


@pytest.mark.parametrize("name", ["inductor-loops", "rolled"])
def test_a_shim_whose_name_has_moved_is_refused_with_that_name(moved, name):
    with pytest.raises(Unavailable, match=r"inductor-loops does not fit this torch.*can_reuse"), shims.applied(name):
        pass
    assert shims.active() == []


@pytest.mark.filterwarnings("ignore:`all` leaves out")
def test_a_run_with_all_shims_notes_those_that_it_lacks(moved):
    found = survey_here(Settings.parse(target=["eager"], case=["rnn/values/gru-uni-l1-f32"], shim=["ALL"]))
    assert "inductor-loops" not in found.shims
    assert any(note.startswith("`all` leaves out inductor-loops.") and "can_reuse" in note for note in found.notes)


def test_all_goes_on_without_that_shim_and_those_that_need_it(moved):
    with pytest.warns(RuntimeWarning, match="`all` leaves out") as told, shims.applied("all") as names:
        assert set(shims.available()) - set(names) == {
            "inductor-loops",
            "loop",
            "onnx",
            "packed",
            "pt2e",
            "python-loops",
            "quantized",
        }
    assert any("can_reuse" in str(warning.message) for warning in told)
    assert any(line.startswith("loop         left out of all") for line in list_things._shim_lines([]))


def test_a_name_that_torch_lacks_is_not_created():
    for patch, owner in ((patching.attribute, decompositions), (patching.setting, torch.compiler.config)):
        with pytest.raises(AttributeError, match="gone"), patch(owner, "gone", 1):
            pass
        assert not hasattr(owner, "gone")


def test_eager_results_and_keys_stay_as_they_are():
    rnn, x = nn.LSTM(3, 4, 2, dropout=0.5, bidirectional=True), torch.randn(5, 2, 3)

    def observe():
        torch.manual_seed(0)
        packed = rnn(nn.utils.rnn.pack_padded_sequence(x, [2, 5], enforce_sorted=False))[0]
        return rnn(x)[0].tolist(), nn.utils.rnn.pad_packed_sequence(packed)[0].tolist(), list(rnn.state_dict())

    stock = observe()
    with shims.applied("all"):
        assert observe() == stock


def test_needs_come_first_and_mistakes_are_named():
    assert [shim.name for shim in shims.resolve("capture")] == ["dropout", "onednn", "kept-state", "capture"]
    assert {"loop", "autocast", "inductor-loops", "glue"} < {shim.name for shim in shims.resolve("rolled")}
    first, second = (shims.Shim(name, "", nullcontext, [], needs=other) for name, other in ("ab", "ba"))
    for references, words in [
        (["droput"], "Did you mean 'dropout'?"),
        ([first, second], "a -> b -> a"),
        ([theirs("A_CRASH")], "is a Claim, not"),
    ]:
        with pytest.raises(UsageError, match=re.escape(words)):
            shims.resolve(*references)


def test_every_claim_names_real_cases_and_targets():
    for claim in (claim for shim in shims.resolve("all") for claim in shim.claims):
        for globs, names in ((claim.cases, catalog()), (claim.targets, BUILTIN)):
            assert not [glob for glob in globs if not any(matches(name, glob) for name in names)]


def test_every_shim_with_claims_has_cases_to_validate():
    trials = validation._trials(["all"], Settings.parse(), Settings.parse(level="smoke"))
    assert len(trials) > 10 and [trial.name for trial in trials if trial.claims and not trial.claimed] == []


def test_every_claim_on_a_fake_kernel_holds(judge):
    fakes, every = [case for case in catalog() if case.startswith("meta/kernels/fake-")], shims.resolve("all")
    claimed = [case for case in fakes if any(shim.covers(case, "eager") for shim in every)]
    results = [judge(case, "eager", shims=["all"]) for case in claimed]
    assert results and not [(result.case, result.message) for result in results if result.verdict != "pass"]


def test_the_oracle_runs_outside_all_shims(judge):
    assert judge("rnn/values/tanh-uni-l1-f32", "eager", shims=[theirs("corrupts_tanh")]).verdict == "pass"


@pytest.mark.slow
@pytest.mark.long
def test_no_cache_serves_code_from_the_other_side(python, tmp_path):
    """With p = 1, dropout changes the result. Dynamo's graph, which keys the cache on disk, is the same either way."""
    script = """
import torch
from conformance import shims
torch._dynamo.config.allow_rnn = True
rnn, x = torch.nn.RNN(2, 2, 2, dropout=1.0).requires_grad_(False), torch.ones(1, 1, 2)
compiled = torch.compile(rnn, fullgraph=True)
def right(): return torch.allclose(compiled(x)[0], rnn(x)[0], atol=1e-5)
seen = [right()]
with shims.applied("dropout"):
    seen.append(right())
print(seen + [right()])
"""
    assert "[False, True, False]" in python("-c", script, TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "cache")).output


def test_validate_tells_each_kind_of_shim(command):
    names = [f"--shim={theirs(name)}" for name in ("idle", "obsolete", "breaker")]
    done = command("validate", *names, "--target", "eager", "-n", 1, *NO_PROGRAMS)
    assert done.status == 1
    assert "idle: does not fix 1" in done.output
    assert "obsolete: no longer needed on this torch" in done.output
    assert "breaker: breaks these" in done.output
    assert "breaks rnn/values/tanh-bi-l2-f32 on eager: wrong" in done.output


@pytest.mark.long
def test_validate_and_fuzz_shrink_a_program_that_only_a_shim_harms(command):
    shim = f"--shim={theirs('aliases')}"
    done = command("validate", "--shim=glue", shim, "--target=eager", "--frozen=20", "--drawn=80", "--seed=1", "-n", 1)
    assert done.status == 1 and "glue: claims no case, and breaks none" in done.output, done.output
    smallest = r"aliases: harms, at the smallest, rnn/programs/\w+-uni-l1-f32-(do[clsf]e|residual) on"
    assert re.search(smallest, done.output), done.output
    done = command("fuzz", shim, "--target=eager", "--minutes=2", "--seed=1")
    assert done.status == 1 and "without them the verdict is pass" in done.output, done.output


@pytest.mark.slow
@pytest.mark.long
def test_validate_finds_a_harm_that_shows_only_against_stock_defaults(command):
    """With `allow_rnn` stock PyTorch transposes that output too, so only its defaults show what was lost."""
    done = command("validate", f"--shim={theirs('allows_rnn')}", "--target=compile", "--frozen=0", "--drawn=0", "-n", 1)
    assert done.status == 1 and "compile-detached on defaults: wrong (without shims: pass)" in done.output, done.output
    assert "with allow_rnn" not in done.output


def test_programs_run_on_compiles_defaults_too():
    jobs = harm.chosen_programs(Settings.parse(target=["compile", "export"]), 1, 0)
    assert [job.target for job in jobs] == ["compile", "compile-defaults", "export"] and jobs[0].case == jobs[1].case
    packs = "rnn/programs/gru-uni-l1-f32-unsorted"
    assert [execute(job.but(case=packs))[0].result.verdict for job in jobs[:2]] == ["error", "pass"]


def test_install_lasts_and_is_refused_inside_a_block(python):
    with shims.applied("hooks"), pytest.raises(UsageError, match="inside a block"):
        shims.install("dropout")
    script = """
from conformance import shims
shims.install("hooks"), shims.install("dropout")
with shims.applied("hooks", "meta"):
    pass
print(shims.active())
"""
    assert python("-W", "ignore", "-c", script).output.strip() == "['hooks', 'dropout']"


def test_an_unchanged_script_runs_under_shims(python, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "sibling.py").write_text("from conformance.shims import active")
    script = "import sys, sibling\nprint(__name__, sys.argv[1:], sibling.active())\nsys.exit(7)"
    (tmp_path / "work" / "job.py").write_text(script)
    done = python("-m", "conformance.shims", "--shim", "hooks", "work/job.py", "--shim", "x")
    assert (done.status, done.output.strip()) == (7, "__main__ ['--shim', 'x'] ['hooks']")
    done = python("-m", "conformance.shims", "--shim", "hoks", "work/job.py")
    assert done.status == 2 and "Did you mean 'hooks'" in done.output


@pytest.mark.long
def test_the_shim_in_the_docs_works_from_a_file_and_an_entry_point(command, tmp_path):
    page = (ROOT / "docs" / "shims.md").read_text()
    (tmp_path / "late_hooks.py").write_text(re.search(r"```python\n(# late_hooks.py.*?)```", page, re.DOTALL)[1])
    done = command("validate", "--shim", "late_hooks.py:shim", "--target", "compile", "-n", 1, *NO_PROGRAMS)
    assert done.status == 0 and "late-hooks: fixes 2" in done.output, done.output

    info = tmp_path / "late_hooks-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: late-hooks\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[rnn_conformance.shims]\nlate-hooks = late_hooks:shim\n")
    options = ["--shim", "late-hooks", "--target", "compile", "--case", "guards/hooks/added-post-gru", "-n", 0]
    done = command("run", *options, PYTHONPATH=os.fspath(tmp_path))
    assert (done.status, done.report["shims"], list(done.verdicts.values())) == (0, ["late-hooks"], ["pass"])
