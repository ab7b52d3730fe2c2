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


@pytest.mark.parametrize(
    ("name", "target", "words"),
    [
        ("forgetful", "export", "A file cannot keep calls,"),
        ("warming_up", "onnx-legacy", "A file cannot keep counts,"),
        ("resetting", "onnx-legacy", "reads a tensor in Python: if done.any():"),
        ("resetting", "export", "branches on a tensor's values: assert steps.isfinite().all()"),
    ],
)
def test_what_a_file_would_freeze_is_refused_by_name_though_the_calls_are_right(name, target, words):
    result = execute(job_of(case_id(model(name), "values"), target, model=model(name)))[0].result
    assert result.verdict == "error" and words in result.axes["line"]


@pytest.mark.parametrize("target", ["export", pytest.param("onnx", marks=pytest.mark.long)])
def test_a_state_follows_a_batch_that_is_1_in_the_example_and_a_refusal_starts_no_stream(tmp_path, target):
    assert saved(tmp_path, "restarting", "dynamic", target, "onnx", "attribute-state", "size-one").message == ""
    assert (tmp_path / RANGE).read_text() == "chunk.shape[1] from 1 to 3"
    names, eager = runpy.run_path(str(tmp_path / SCRIPT)), load(model("restarting"), 0).model
    names["state"].clear()
    given = torch.Tensor.numpy if target == "onnx" else torch.clone
    with pytest.raises(Exception, match="<= 3"):
        names["call"](given(torch.randn(2, 4, 4)))
    for chunk in torch.randn(3, 2, 3, 4):
        np.testing.assert_allclose(names["call"](given(chunk))[0], eager(chunk).detach(), atol=1e-5)


def test_a_range_is_tried_up_to_the_models_own_limit(tmp_path):
    assert saved(tmp_path, "with_a_table", "dynamic", "onnx-legacy").message == ""
    assert (tmp_path / RANGE).read_text().endswith("(tried up to 20)")


@pytest.mark.parametrize(
    ("name", "state"), [("streaming", "state"), pytest.param("scripted", "total", marks=WITH_TORCHSCRIPT)]
)
def test_a_note_names_the_state(name, state):
    assert f"a state between calls in {state}," in "".join(examine(model(name), 0).notes)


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
    assert all("from 1 up" in size for size in (tmp_path / RANGE).read_text().split(", "))
    assert [value.name for value in names["session"].get_inputs()] == inputs
    names["state"].clear()
    for chunk in torch.randn(3, 5, 2 if name == "buffered" else 7, 4):
        np.testing.assert_allclose(names["call"](chunk.numpy())[0], eager(chunk).detach(), atol=1e-5)
