"""The command and the pytest plugin, as a user meets them."""

import json

import jsonschema
import pytest

from conformance.harness.core import packages
from conformance.harness.report.report import Report
from conformance.harness.system.files import FIXTURES
from conformance.harness.targets.routes.builtin import BUILTIN
from tests.conftest import ROOT, adapter
from tests.support.runs import plan_here

GRU = "rnn/values/gru-uni-l1-f32"
SCHEMA = json.loads((FIXTURES / "report.schema.json").read_text())


def test_run_and_pytest_agree(command, python):
    options = ["case=rnn/values/lstm*-uni-l1-f32", "target=eager", "target=onnx"]
    ours = command("run", *(f"--{option}" for option in options), "-n", 2)
    assert ours.status == 0, ours.output
    jsonschema.validate(ours.report, SCHEMA)
    verdicts = ours.verdicts
    assert sorted(verdicts.values()) == ["error", "pass", "pass", "pass"]
    assert "Warning" not in ours.output and "torchvision" not in ours.output
    assert ours.report["filtered"] and ours.report["complete"]
    (ours.folder / "rnn-results" / "report.json").unlink()
    theirs = python("-m", "pytest", "--pyargs", "conformance", *(f"--rnn-{option}" for option in options))
    assert theirs.status == 0, theirs.output
    assert theirs.verdicts == verdicts
    assert "3 passed, 1 xfailed" in theirs.output


def test_a_difference_says_what_to_do_next(command, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option\n")
    done = command("run", "--target", adapter("miscounts"), "--target", adapter("refuses"), "--case", GRU, "-n", 0)
    assert done.status == 1
    assert f"{GRU} on miscounts: wrong (compare)\n  output is off by" in done.output
    assert "h_n is within its limit" in done.output
    assert f"rerun: rnn-conformance run --target {adapter('miscounts')} --case {GRU}" in done.output
    assert "<b>no</b> GRU [/bold] \\x1b]0;title\\x07 here" in done.output


def test_an_unexpected_pass_is_a_difference(command, tmp_path):
    entry = f'[[expect]]\ncase = "{GRU}"\ntarget = "eager"\nverdict = "error"\nstage = "run"\nreason = "once broken"'
    (tmp_path / "known.toml").write_text(entry)
    done = command("run", "--target", "eager", "--case", GRU, "--expectations", "known.toml", "-n", 0)
    assert done.status == 1
    assert "expected error (run): once broken" in done.output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target", "onxx"], "Did you mean 'onnx'?"),
        (["--target", "missing.py:target"], "no file missing.py"),
        (["--target", "broken.py:target"], "Cannot import broken.py: ZeroDivisionError"),
        (["--target", adapter("segfault")], "Did you mean 'segfaults'?"),
        (["--target", adapter("flood")], "is a function, not a target"),
        (["--target", adapter("impostor")], "like a built-in one"),
        (["--case", "rnn/value/*"], "Did you mean 'rnn/values/*'?"),
        (["--case", "rnn/values/*", "--case", "nothing*"], "No case matches 'nothing*'"),
        (["--case", "rnn/gradients/*", "--target", "onnx"], "can be expressed by onnx"),
        (["--case", "rnn/options/long-*", "--level", "smoke"], "Try 'full'"),
        (["--case", "broken.json"], "broken.json is not valid JSON"),
        (["--level", "huge"], "Bad level 'huge'"),
        (["--timeout", "0"], "Bad timeout"),
        (["--device", "abacus"], "The device 'abacus' cannot be used"),
        (["-n", "many"], "-n takes a number"),
        (["--expectations", "broken.py"], "broken.py is not valid TOML"),
        (["--out", "broken.py/below"], "Cannot write to the folder"),
    ],
)
def test_bad_input_gets_one_message(in_process, monkeypatch, tmp_path, arguments, words):
    plan_here(monkeypatch)
    (tmp_path / "broken.py").write_text("1 / 0")
    (tmp_path / "broken.json").write_text('{"case": ')
    status, output = in_process("run", *arguments)
    assert status == 2
    assert words in output
    assert output.startswith("error: ") and output.count("\n") == 1
    assert not (tmp_path / "rnn-results" / "report.json").exists()


def test_a_missing_compiler_is_an_error_by_name_and_a_skip_by_default(in_process, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "no-such-compiler")
    status, output = in_process("run", "--target", "inductor")
    assert status == 2 and "'no-such-compiler' was not found" in output
    assert "unavailable: it needs a C++ compiler" in in_process("list", "targets")[1]
    status, output = in_process("run", "--case", "rnn/cells/step-gru", "-n", 2)
    results = {result.target: result for result in Report.read(tmp_path / "rnn-results" / "report.json").results}
    assert status == 0 and "Note: aoti is skipped" in output
    assert (results["aoti"].verdict, results["eager"].verdict) == ("skipped", "pass")


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setattr(packages, "_installed", lambda name: False)
    assert "'onnx' extra" in BUILTIN["onnx"].unavailable()


def test_list_cases(in_process):
    status, output = in_process("list", "cases", "--case", "RNN/values/*")
    assert status == 0 and len(output.split()) == 120 and GRU in output.split()


@pytest.mark.parametrize("arguments", [[], ["conformance"], ["--pyargs", "conformance"]], ids=" ".join)
def test_another_project_is_left_alone(python, tmp_path, arguments):
    for package in ("conformance", "fixtures"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("THEIRS = True")
    (tmp_path / "conformance" / "test_theirs.py").write_text(
        "import sys, conformance, fixtures\n"
        "def test_theirs(request):\n"
        "    assert request.config.pluginmanager.has_plugin('rnn_conformance_plugin')\n"
        "    assert conformance.THEIRS and fixtures.THEIRS and 'torch' not in sys.modules\n"
    )
    done = python("-m", "pytest", *arguments)
    assert done.status == 0 and "1 passed" in done.output, done.output
    assert not (tmp_path / "rnn-results").exists()


@pytest.mark.parametrize("option", ["--rnn-target=eager", "--rnn-seed=0", "--rnn-resume"])
def test_options_that_select_no_suite_are_a_usage_error(python, tmp_path, option):
    (tmp_path / "test_theirs.py").write_text("def test_theirs(): pass")
    done = python("-m", "pytest", option)
    assert done.status == pytest.ExitCode.USAGE_ERROR and "Add: --pyargs conformance" in done.output


def test_fuzz_checks_a_back_ends_options_as_run_does(in_process):
    status, output = in_process("fuzz", "--target", "onnxruntime", "--option", "provider")
    assert status == 2 and "Bad option 'provider'" in output


@pytest.mark.long
def test_fuzz_shrinks_a_fault_and_run_replays_it(command):
    target = adapter("loses_the_tail_of_a_vector", "mutants/extremes")
    found = command("fuzz", "--target", target, "--minutes", 2, "--seed", 1, PYTHONPATH=str(ROOT))
    assert found.status == 1, found.output
    (saved,) = (found.folder / "rnn-results").glob("*-seed1.json")
    assert saved.name.startswith("tanh-uni-l1-f32-t1-b1-i1-h17")
    assert f"Replay it with: rnn-conformance run --target {target} --case rnn-results/{saved.name}" in found.output
    replayed = command("run", "--target", target, "--case", saved, "-n", 0, PYTHONPATH=str(ROOT))
    assert list(replayed.verdicts.values()) == ["wrong"]
    assert replayed.report["results"][0]["message"] == json.loads(saved.read_text())["message"]


def test_fuzz_finds_nothing_in_eager(command):
    done = command("fuzz", "--target", "eager", "--minutes", 0.2, "--seed", 1)
    assert done.status == 0 and "No new failure" in done.output
