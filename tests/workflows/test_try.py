"""The commands that take a user's model."""

import json
import shlex
import shutil

import pytest

from tests.conftest import ROOT, SUPPORT, adapter
from tests.support.runs import NESTED_PYTEST, run_warm

EXAMPLE = f"{ROOT / 'examples' / 'tagger.py'}:make"


def model(name):
    return adapter(name, "own_models")


def shipped(name):
    return adapter(name, "shipped_models")


def faulty(name):
    return adapter(name, "model_targets")


@pytest.fixture
def warm(in_process, monkeypatch, isolator):
    run_warm(monkeypatch, isolator)
    return in_process


def read(file):
    return json.loads(file.read_text())


def test_try_finds_the_fewest_shims_and_names_a_known_fault(warm, tmp_path):
    status, output = warm("try", model("resizable"), "--target", "eager", "--target", "export", "-n", 1, "--out", "out")
    trial, stock, shimmed = (
        read(tmp_path / "out" / name) for name in ("try.json", "stock/report.json", "shimmed/report.json")
    )
    assert status == 0 and trial["needs"] == {"eager": [], "export": ["loop"]}
    assert [(r["case"], r["target"]) for r in stock["results"] if r["verdict"] != "pass"] == [
        ("model/resizable/dynamic", "export")
    ]
    assert {result["verdict"] for result in shimmed["results"]} == {"pass"} and "loop" in shimmed["shims"]
    assert 'from conformance import shims; shims.install("loop")' in output
    assert "A known fault: The decomposition unrolls the steps" in output


def test_try_saves_a_file_with_its_range_and_code_that_calls_it(warm, tmp_path):
    status, output = warm("try", shipped("packing"), "--target", "onnx-legacy", "--save", "-n", 1, "--out", "out")
    trial = read(tmp_path / "out" / "try.json")
    assert status == 0 and trial["artifacts"] == {"onnx-legacy": "artifacts/onnx-legacy/model.onnx"}
    assert "args[0].shape[0] from 1 up" in trial["ranges"]["onnx-legacy"] in output
    exec(output.partition("Call it like this:")[2].partition("\nWrote")[0], names := {})
    assert names["results"][0].shape == (4, 3, 5)
    assert {file.name for file in (tmp_path / "out").iterdir()} == {"artifacts", "shimmed", "stock", "try.json"}


@pytest.mark.long
def test_try_saves_no_file_of_a_model_that_fixes_its_length_and_names_the_line(warm, tmp_path):
    status, output = warm("try", shipped("measured"), "--target", "onnx-legacy", "--save", "-n", 1, "--out", "out")
    trial = read(tmp_path / "out" / "try.json")
    assert status == 1 and not trial["artifacts"] and not (tmp_path / "out" / "artifacts").exists()
    assert (
        "count = len(steps)" in trial["unsaved"]["onnx-legacy"] and "count = len(steps)" in trial["findings"][0]["line"]
    )
    assert "No file for onnx-legacy" in output and "loop" not in output.partition("The fewest shims")[2]


@pytest.mark.long
def test_the_advice_holds_for_a_second_export(warm, tmp_path):
    status, output = warm("try", shipped("last_state"), "--target", "onnx", "-n", 1, "--out", ".")
    assert status == 0 and read(tmp_path / "try.json")["needs"]["onnx"] and "shape[0] from 1 up" in output


def test_try_names_the_one_rnn_of_three_that_a_target_breaks(warm, tmp_path):
    status, output = warm("try", model("three"), "--target", faulty("second_layer"), "-n", 1)
    trial = read(tmp_path / "rnn-results" / "try.json")
    assert status == 1 and trial["needs"] == {"second-layer": None}
    assert "The RNN 'middle.rnn'" in output and "first in layer 1, reverse direction" in output
    assert "encoder" not in output and "decoder" not in output
    command = shlex.split(trial["findings"][0]["command"])
    assert "--model" not in command and warm(*command[1:], "-n", 1)[0] == 1


@pytest.mark.long
def test_try_explains_a_failure_that_only_the_shims_bring(warm):
    status, output = warm("try", model("bare"), "--target", faulty("only_shimmed"), "-n", 1)
    assert status == 0 and "only-shimmed with shims (values)" in output and "is wrong on its own" in output


def test_try_says_when_the_rnn_is_not_the_cause(warm):
    status, output = warm("try", model("branching"), "--target", "export", "-n", 1)
    assert status == 1 and "The RNN is not the cause" in output and "no shims make it work" in output


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (model("raises"), "raises KeyError: 'no checkpoint'"),
        (model("exits"), "the process exited with status 3"),
        ("absent.py:make", "There is no file absent.py."),
        (SUPPORT / "own_models.py", "does not name a function"),
    ],
)
def test_a_bad_model_gets_one_message_and_an_earlier_trial_stays(warm, tmp_path, reference, words):
    earlier = (ROOT / "tests" / "data" / "release-2" / "try.json").read_text()
    (tmp_path / "try.json").write_text(earlier)
    status, output = warm("try", reference, "--target", "eager", "-n", 1, "--out", ".")
    assert status == 2 and output.count("error: ") == 1 and words in output and "Traceback" not in output
    assert (tmp_path / "try.json").read_text() == earlier


def test_a_known_fault_fails_a_run_until_a_baseline_has_it(warm, tmp_path):
    run = ["run", "--model", model("resizable"), "--target", "export", "--case", "model/*/dynamic", "-n", 1]
    status, output = warm(*run)
    assert status == 1 and "known: The decomposition unrolls" in output and f"--model {model('resizable')}" in output
    assert warm(*run, "--baseline", "known.toml", "--update-baseline")[0] == 0
    other = ["run", "--target", "eager", "--case", "rnn/values/gru-uni-l1-f32", "-n", 1]
    assert warm(*other, "--baseline", "known.toml", "--update-baseline")[0] == 0
    assert warm(*run, "--baseline", "known.toml")[0] == 0


def test_a_case_that_the_model_does_not_have(warm):
    status, output = warm("run", "--model", model("bare"), "--target", "eager", "--case", "model/bare/dynamic")
    assert status == 2 and "the model has no dynamic shapes" in output
    assert "Give its function with --model" in warm("run", "--case", "model/bare/values")[1]


def test_pytest_takes_a_model(warm, tmp_path):
    options = [f"--rnn-model={model('bare')}", "--rnn-target=eager", f"--rnn-out={tmp_path}"]
    assert pytest.main([*NESTED_PYTEST, *options]) == 0
    assert [result["verdict"] for result in read(tmp_path / "report.json")["results"]] == ["pass", "pass"]


@pytest.mark.long
def test_a_corpus_of_a_model_replays(command):
    assert command("corpus", "--model", model("recogniser"), "--shim", "all", "--out", "corpus").status == 0
    finished = command("run", "--corpus", "corpus", "--target", "onnxruntime")
    assert finished.verdicts == {(f"model/recogniser/{case}", "onnxruntime"): "pass" for case in ("values", "dynamic")}


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "target"),
    [("local_class", "compile"), ("tagger", "export"), ("recogniser", "export"), ("streaming", "onnx-legacy")],
)
def test_repro_shows_a_models_first_failure_without_the_suite(command, tmp_path, name, target):
    shutil.copy(SUPPORT / "own_models.py", tmp_path / "mine.py")
    finished = command("repro", "--model", f"mine.py:{name}", "--target", target)
    assert finished.status == 0, finished.output


@pytest.mark.long
def test_check_takes_a_model(command):
    statuses = [
        command("check", "--model", EXAMPLE, "--target", "export", *shim).status for shim in ([], ["--shim", "loop"])
    ]
    assert statuses == [1, 0]


@pytest.mark.long
def test_only_a_cases_process_runs_the_users_code(command, tmp_path):
    spy = "import psutil\nprint(psutil.Process().cmdline(), file=open('seen', 'a'), flush=True)\n"
    (tmp_path / "mine.py").write_text(spy + (SUPPORT / "own_models.py").read_text())
    assert command("try", "mine.py:bare", "--target", "eager").status == 0
    assert all("execution.supervisor" in line for line in (tmp_path / "seen").read_text().splitlines())
