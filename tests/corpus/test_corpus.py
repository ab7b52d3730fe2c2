"""corpus, run --corpus and judge."""

import json
import os
import re
import shutil
import subprocess
import sys
import unittest

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from onnx.backend.test import BackendTest, loader

from conformance.harness.core.errors import UsageError
from conformance.harness.corpus.draft import Draft
from conformance.harness.corpus.manifest import SCRIPT, Manifest, Script, checksum, folder_of, verify
from conformance.harness.corpus.tensors import read_tensor, write_tensor
from tests.conftest import ROOT, adapter
from tests.support.runtimes import Backend

GRU, RELU, NODE = "rnn/values/gru-bi-l2-f32", "rnn/values/relu-uni-l1-f32", "operators/nodes/gru-bi"
PADDING = "rnn/packed/padding-value-gru"
TWINS = "rnn/programs/gru-uni-l1-f32-dynamic-doltlfse"
WRITTEN = [GRU, RELU, NODE, TWINS, "rnn/state/chunks-lstm", PADDING, "rnn/values/gru-uni-l1-f64"]
CASES = [f"--case={case}" for case in (*WRITTEN, "rnn/values/lstmp-uni-l1-f32", "rnn/state/repeated-gru")]
FOLDER = folder_of(GRU)
SEEDED = settings(max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def write(folder, *options):
    words = [sys.executable, "-m", "conformance", "corpus", "--out", folder, "-n", "1", *options]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write(tmp_path_factory.mktemp("corpus") / "corpus", "--exporter=legacy", *CASES)


@pytest.fixture
def corpus(original, tmp_path):
    return shutil.copytree(original, tmp_path / "corpus")


@pytest.fixture
def no_torch(tmp_path):
    """An environment in which importing torch fails."""
    (tmp_path / "stub").mkdir()
    (tmp_path / "stub" / "torch.py").write_text("raise SystemExit('torch was imported')")
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path / "stub"), str(ROOT)])}


def test_a_corpus_gives_the_verdicts_of_a_live_run_without_torch(command, corpus, no_torch):
    targets = ["--target=tract-legacy", *(f"--target={adapter(name, 'runtimes')}" for name in ("narrow", "reuses"))]
    first = command("run", *targets, *CASES, "-n", 1)
    live, reports = first.verdicts, [first.report]
    done = command("run", *targets, "--corpus", corpus, "-n", 1, **no_torch)
    reports.append(done.report)
    held = {key: verdict for key, verdict in done.verdicts.items() if "repeated" not in key[0]}
    assert held == {key: live[key] for key in held} and len(held) == len(live) - 3, done.output
    assert {*done.verdicts.values()} == {"pass", "wrong", "error", "blocked", "skipped"}
    forms = [{(r["case"], r["target"]): (r["form"], r["repaired"]) for r in each["results"]} for each in reports]
    assert [key for key in held if forms[0][key] != forms[1][key]] == [] and forms[0][PADDING, "narrow"][1]
    assert (held[TWINS, "reuses"], held[GRU, "reuses"]) == ("wrong", "pass")
    assert "The results are those of tanh in place of relu" in done.output and done.report["filtered"]


@pytest.mark.long
def test_the_same_settings_give_the_same_bytes(tmp_path):
    options = [f"--case={GRU}", "--case=rnn/packed/unsorted-lstm", f"--case={NODE}", "--opset=20"]
    first = (write(tmp_path / "corpus", *options) / "manifest.json").read_bytes()
    assert (write(tmp_path / "corpus", *options) / "manifest.json").read_bytes() == first
    manifest = Manifest.read(tmp_path / "corpus")
    assert [(entry.unexported.stage, entry.repaired) for entry in manifest.cases if entry.unexported] == [
        ("export", True)
    ]
    assert manifest.cases[0].native == {FOLDER: True} and os.listdir(tmp_path) == ["corpus"]
    assert onnx.load(tmp_path / "corpus" / FOLDER / "model.onnx").opset_import[0].version == 20


def test_nothing_is_stored_twice(original):
    files = [file for file in original.rglob("*") if file.is_file()]
    assert len({checksum(file) for file in files}) == len({file.stat().st_ino for file in files}) < len(files)
    assert not list(original.rglob("exact.npy"))
    assert not list((original / folder_of(WRITTEN[-1])).rglob("remainder.npy"))  # float64 outputs are exact
    assert [entry.case for entry in Manifest.read(original).cases if entry.repaired] == [PADDING]


@pytest.mark.long
def test_a_case_is_added_to_an_earlier_corpus(corpus):
    before = Manifest.read(corpus)
    after = Manifest.read(write(corpus, "--exporter=legacy", "--resume", f"--case={GRU}", "--case=rnn/cells/loop-gru"))
    assert (after.cases[:-1], after.left_out, after.cases[-1].case) == (
        before.cases,
        before.left_out,
        "rnn/cells/loop-gru",
    )
    assert [verify(corpus, entry) for entry in after.cases] and os.listdir(corpus.parent) == ["corpus"]


def test_a_stopped_corpus_keeps_its_whole_cases_and_its_settings(original, tmp_path):
    manifest = Manifest.read(original)

    def draft(**changes):
        return Draft(tmp_path / "out", manifest.model_copy(update={"cases": [], "left_out": [], **changes}))

    with pytest.raises(UsageError, match="There is no corpus"):
        draft().resume(lambda case: True)
    (shutil.copytree(original, draft().folder) / "test_half_written").mkdir()
    with pytest.raises(UsageError, match="the seed has changed from 0 to 1"):
        draft(seed=1).resume(lambda case: True)
    (resumed := draft()).resume(lambda case: case == GRU)
    resumed.publish(filtered=True)
    assert sorted(os.listdir(tmp_path / "out")) == ["manifest.json", FOLDER] and resumed.case_ids == {GRU}


def test_a_folder_with_other_files_is_not_replaced(in_process, corpus):
    (corpus / FOLDER / "notes.txt").write_text("mine")
    status, output = in_process("corpus", "--out", corpus, f"--case={GRU}")
    assert status == 2 and "notes.txt is no part of a corpus" in output and (corpus / FOLDER / "notes.txt").exists()


def test_onnxs_own_runner_reads_it(corpus):
    runner = BackendTest(Backend)
    for test in loader.load_model_tests(corpus.parent, corpus.name):
        runner._add_model_test(test, "Ours")
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(runner.test_cases["OnnxBackendOursModelTest"]).run(result)
    failed = {re.search("rnn_[a-z]+", test.id())[0] for test, _ in result.failures + result.errors}
    # ONNX Runtime has no float64 GRU, and the stock exporter loses the padding value.
    assert failed == {"rnn_values", "rnn_packed"} and result.testsRun - len(result.skipped) == len(WRITTEN) + 2


def test_the_guide_works_as_typed(python, command, corpus, tmp_path, no_torch):
    script = re.search(r"```python\n(# board.py.*?)```", (ROOT / "docs" / "corpus.md").read_text(), re.DOTALL)[1]
    alone = "import sys; sys.modules.update(torch=None, conformance=None)\n"
    assert python("-c", alone + script).status == 0
    (tmp_path / "results" / FOLDER / "test_data_set_1" / "output_1.npy").unlink()
    (tmp_path / "results" / folder_of(NODE) / "test_data_set_0" / "output_0.npy").write_bytes(b"\x93NUMPY")
    done = command("judge", "corpus", "results", "--name", "board", "-n", 1, **no_torch)
    results = {result["case"]: result for result in done.report["results"]}
    verdicts = [results[case]["verdict"] for case in WRITTEN]
    assert (done.status, verdicts) == (1, ["error", "pass", "error", "pass", "pass", "pass", "error"]), done.output
    assert "NOT_IMPLEMENTED" in results[WRITTEN[-1]]["message"] or "double" in results[WRITTEN[-1]]["message"]
    assert "no test_rnn_values_gru-bi-l2-f32/test_data_set_1/output_1.pb or .npy" in results[GRU]["message"]
    assert "rerun: rnn-conformance judge corpus results --name board --case" in done.output
    assert "supplied results" in command("report", "rnn-results/report.json", "--format=markdown").output


def test_the_expected_outputs_are_no_results(in_process, corpus, tmp_path):
    status, output = in_process("judge", corpus, corpus, "--name=board")
    assert status == 2 and "is the corpus itself" in output
    results = shutil.copytree(corpus, tmp_path / "results")
    for file in (results / folder_of(RELU)).glob("*/output_*.pb"):  # the board got this far
        np.save(file.with_suffix(".npy"), read_tensor(file))
    for file in (results / folder_of(NODE)).glob("*/output_*.pb"):  # and happened to round exactly
        write_tensor(file, read_tensor(file), onnx.load_tensor(file).name)
    status, output = in_process("judge", corpus, results, "--name=board", "-n1", *CASES[:3])
    found = {r["case"]: r["verdict"] for r in json.loads((tmp_path / "rnn-results/report.json").read_text())["results"]}
    assert (status, found) == (1, {GRU: "error", RELU: "pass", NODE: "pass"}) and "expected output" in output


def judged(in_process, corpus, results):
    assert in_process("judge", corpus, results, "--name=board", "-n1", *CASES[:5])[0] == 1
    return json.loads((results.parent / "rnn-results/report.json").read_text())


def perfect(corpus, results):
    for file in corpus.glob("*/*/output_*.pb"):
        (copy := results / file.relative_to(corpus)).parent.mkdir(parents=True, exist_ok=True)
        np.save(copy.with_suffix(".npy"), read_tensor(file))
    return results


def test_missing_results_are_one_cause_and_a_boards_errors_are_its_own(in_process, corpus, tmp_path):
    results = perfect(corpus, tmp_path / "results")
    shutil.rmtree(results / FOLDER)
    (results / folder_of(RELU) / "test_data_set_1" / "output_0.npy").unlink()
    shutil.rmtree(results / folder_of(TWINS) / "test_data_set_0")
    (results / folder_of(NODE) / "test_data_set_1" / "Error.txt").write_bytes(b"\xef\xbb\xbf\r\nno GRU on the NPU\r\n")
    (results / folder_of(WRITTEN[4]) / "error.txt").write_text("\n")
    report = judged(in_process, corpus, results)
    assert sorted(sorted(cause["cases"]) for cause in report["causes"]) == [[NODE], sorted([GRU, RELU, TWINS])]
    assert [r["message"] for r in report["results"] if r["case"] == NODE] == ["no GRU on the NPU"]


def test_an_error_beside_the_data_sets_is_that_of_the_step_which_has_no_results(in_process, corpus, tmp_path):
    results = perfect(corpus, tmp_path / "results")
    shutil.rmtree(results / FOLDER)
    shutil.rmtree(results / folder_of(RELU) / "test_data_set_1")
    for case in (GRU, RELU, NODE):
        (results / folder_of(case)).mkdir(exist_ok=True)
        (results / folder_of(case) / "error.txt").write_text("out of SRAM")
    failures = {r["case"]: r["failure"] for r in judged(in_process, corpus, results)["results"] if r["failure"]}
    assert {case: (each["text"], each["step"]) for case, each in failures.items()} == {
        GRU: ("out of SRAM", 1),
        RELU: ("out of SRAM", 3),
        NODE: ("out of SRAM", 3),
    }


def rewrite(corpus, change):
    manifest = json.loads((corpus / "manifest.json").read_text())
    change(manifest)
    (corpus / "manifest.json").write_text(json.dumps(manifest))


def files(manifest):
    return next(entry["files"] for entry in manifest["cases"] if entry["case"] == GRU)


def link_out(corpus):
    (corpus / FOLDER / "model.onnx").rename(corpus.parent / "model.onnx")
    (corpus / FOLDER / "model.onnx").symlink_to(corpus.parent / "model.onnx")


def drop_the_checks(corpus):
    script = json.loads((file := corpus / FOLDER / SCRIPT).read_text())
    file.write_text(json.dumps({**script, "steps": [step for step in script["steps"] if step["do"] != "check"]}))
    rewrite(corpus, lambda manifest: files(manifest).update({f"{FOLDER}/{SCRIPT}": checksum(file)}))


DAMAGE = {
    "does not match its checksum": lambda corpus: (corpus / FOLDER / "model.onnx").write_bytes(b""),
    "is missing": lambda corpus: (corpus / FOLDER / "test_data_set_0" / "input_0.pb").unlink(),
    "larger than the limit": lambda corpus: os.truncate(corpus / FOLDER / "model.onnx", 2**29),
    "leads out of the corpus": link_out,
    "leaves a call unchecked": drop_the_checks,
    "leaves its folder": lambda corpus: rewrite(corpus, lambda m: m["cases"][0]["files"].update({"../x": ""})),
    "no checksum for": lambda corpus: rewrite(corpus, lambda m: files(m).pop(f"{FOLDER}/model.onnx")),
    "cannot pass": lambda corpus: rewrite(corpus, lambda m: m["left_out"][0].update(verdict="pass")),
    "lists a case twice": lambda corpus: rewrite(corpus, lambda m: m["cases"].append(m["cases"][0])),
    "Upgrade": lambda corpus: rewrite(corpus, lambda m: m.update(edition=99)),
    "is no corpus": lambda corpus: (corpus / "manifest.json").unlink(),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_damaged_corpus_is_refused_with_the_cause(in_process, corpus, words):
    DAMAGE[words](corpus)
    status, output = in_process("judge", corpus, corpus, "--name=board")
    assert status == 2 and words in output, output


@pytest.mark.parametrize(
    ("option", "words"),
    [("--target=compile", "names no ONNX target"), ("--shim=all", "--shim cannot"), ("-n1", "needs a --target")],
)
def test_what_a_corpus_cannot_serve_is_refused(in_process, original, option, words):
    status, output = in_process("run", "--corpus", original, option)
    assert status == 2 and words in output, output


def test_a_runtime_that_computes_with_torch_is_a_fallback(command, original):
    done = command("run", "--corpus", original, "--target", adapter("with_torch", "runtimes"), "--case", GRU)
    assert list(done.verdicts.values()) == ["fallback"], done.output


def spoiled(data, edits, end):
    data = bytearray(data)
    for place, byte in edits:
        data[place % len(data)] = byte
    return bytes(data[:end])


EDITS = st.lists(st.tuples(st.integers(0, 10**5), st.integers(0, 255)), max_size=3)
ENDS = st.none() | st.integers(0, 200)


@seed(0)
@SEEDED
@given(name=st.sampled_from(["remainder.npy", "output_1.pb"]), edits=EDITS, end=ENDS)
def test_any_tensor_file_is_read_or_refused(original, tmp_path, name, edits, end):
    data = (original / FOLDER / "test_data_set_0" / name).read_bytes()
    (tmp_path / name).write_bytes(spoiled(data, [(place % 128, byte) for place, byte in edits], end))
    try:
        assert read_tensor(tmp_path / name).nbytes <= 8 * len(data)
    except ValueError as error:
        assert f"{name} cannot be read" in str(error)


@seed(0)
@SEEDED
@given(edits=EDITS, end=ENDS)
def test_any_manifest_is_read_or_refused(original, corpus, edits, end):
    (corpus / "manifest.json").write_bytes(spoiled((original / "manifest.json").read_bytes(), edits, end))
    try:
        for entry in Manifest.read(corpus).cases:
            verify(corpus, entry)
            assert all(Script.read(corpus / folder / SCRIPT).calls for folder in entry.folders)
    except UsageError as error:
        assert str(corpus) in str(error)


def test_nothing_is_unpickled_and_no_other_file_is_read(tmp_path):
    np.save(tmp_path / "a.npy", np.array([print], dtype=object))
    outside = onnx.TensorProto(data_type=1, dims=[1], data_location=onnx.TensorProto.EXTERNAL)
    (tmp_path / "b.pb").write_bytes(outside.SerializeToString())
    for name, words in (("a.npy", "Python objects"), ("b.pb", "in another file")):
        with pytest.raises(ValueError, match=words):
            read_tensor(tmp_path / name)
