"""The file that `try --save` keeps of a user's model, and the script that calls it."""

import runpy

import numpy as np
import pytest
import torch

from conformance.harness.report.try_record import RANGE, SCRIPT, case_id
from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.execution.jobs import Ask
from conformance.harness.usermodel import model_files
from conformance.harness.usermodel.examine import examine
from conformance.harness.usermodel.user_model import load
from conformance.harness.workflows.trying.artifacts import calling_code, folder_names, publish
from tests.conftest import adapter
from tests.support.jobs import job_of

WITH_TORCHSCRIPT = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")


def model(name):
    return adapter(name, "shipped_models")


def saved(folder, name, case, target, *shims):
    job = job_of(case_id(model(name), case), target, model=model(name), shims=list(shims))
    return execute(job.but(task=Ask(do="save", answer=str(folder))))[0].result


def test_a_users_text_stays_text_and_a_result_that_is_not_compared_is_kept(tmp_path):
    folder = tmp_path / "it's \\ \x1b{here}"
    assert saved(folder, "oddly_named", "values", "onnx-legacy").message == ""
    exec(code := calling_code(folder / "model.onnx"), names := {})
    assert len(names["results"]) == 2 and "\x1b" not in code


@pytest.mark.parametrize(
    ("name", "target", "shim"),
    [
        pytest.param("packing", "export", "packed", marks=pytest.mark.long),
        pytest.param("buffered", "jit-trace", "packed", marks=[pytest.mark.long, WITH_TORCHSCRIPT]),
        pytest.param("buffered", "export-core", "loop", marks=pytest.mark.long),
        ("packing", "onnx-legacy", "onnx-legacy"),
    ],
)
def test_a_file_is_right_at_other_sizes_without_this_package(tmp_path, name, target, shim):
    assert saved(tmp_path, name, "dynamic", target, shim).message == ""
    assert "shape[0] from 1 up" in (tmp_path / RANGE).read_text()


def test_a_file_that_needs_this_package_fails_its_check(tmp_path, monkeypatch):
    monkeypatch.setattr(model_files, "_SCRIPT", "import conformance.shims\n" + model_files._SCRIPT)
    result = saved(tmp_path, "oddly_named", "values", "onnx-legacy")
    assert result.verdict == "error" and "without this package, the file raises ModuleNotFoundError" in result.message


def test_a_counter_that_the_model_reads_is_refused_by_name(tmp_path):
    assert "a file cannot keep calls," in saved(tmp_path, "forgetful", "values", "export").message
    assert not list(tmp_path.iterdir())


def test_a_note_names_the_state():
    assert "a state between calls in state," in examine(model("streaming"), 0).notes[0]


@pytest.mark.parametrize("name", ["../../up", "/root", "", "A", "a"])
def test_a_targets_name_leads_to_a_folder_of_its_own(name):
    names = folder_names(["a", f"{name}", "_"])
    assert len(set(names.values())) == len(names) and not set(names[name]) & set("./")


def test_a_route_without_a_file_keeps_none_from_an_earlier_trial(tmp_path):
    (made := tmp_path / "made").mkdir()
    for file in (SCRIPT, "model.onnx", RANGE):
        (made / file).write_text(file)
    assert publish(made, tmp_path, "onnx") == "artifacts/onnx/model.onnx"
    (mine := tmp_path / "artifacts" / "onnx" / "mine.txt").touch()
    assert publish(None, tmp_path, "onnx") is None and list(mine.parent.iterdir()) == [mine]


@pytest.mark.parametrize(
    ("name", "target", "inputs"),
    [
        ("streaming", "onnx-legacy", ["input0", "state.0", "state.1"]),
        pytest.param("streaming", "onnx", ["input0", "state.0", "state.1"], marks=pytest.mark.long),
        pytest.param("buffered", "onnx", ["input0", "h"], marks=pytest.mark.long),
    ],
)
def test_the_script_feeds_a_state_back_and_starts_a_new_stream(tmp_path, name, target, inputs):
    assert saved(tmp_path, name, "dynamic", target, target).message == ""
    names, eager = runpy.run_path(str(tmp_path / SCRIPT)), load(model(name), 0).model
    assert [value.name for value in names["session"].get_inputs()] == inputs
    names["state"].clear()
    for chunk in torch.randn(3, 5, 2 if name == "buffered" else 7, 4):
        np.testing.assert_allclose(names["call"](chunk.numpy())[0], eager(chunk).detach(), atol=1e-5)
