"""`bisect` from end to end, on an index on loopback, folders of wheels and interpreters."""

import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import venv
import zipfile
from pathlib import Path

import psutil
import pytest

from conformance.harness.bisect import disk
from conformance.harness.bisect.answer import Answer
from tests.bisect.builds import ENDS, boundary, nightlies, nightly, version
from tests.conftest import ROOT
from tests.support.nightlies import Index, commit_of, save, wheel


def test_a_planted_regression_among_missing_refused_and_broken_builds(python, answer, tmp_path):
    files = nightlies(missing=(3, 7)) | {nightly(8)[0]: 403, nightly(9)[0]: b"no zip"}
    files |= dict(
        [nightly(10, source="import libcuda"), nightly(11, states="2.13.0"), nightly(12, requires=["nowhere"])]
    )
    files[f"torch-{version(7)}-cp27-cp27m-win32.whl"] = 404
    without_torch = "import sys; sys.modules['torch'] = None; from conformance.harness.cli.main import main; main()"
    with Index(files, login="me:p@ss/word") as index:
        url = index.url.replace("//", "//me:p%40ss%2Fword@")
        done = python("-c", without_torch, "bisect", "--script", "test.py", "--index-url", url, *ENDS)
    assert done.status == 0, done.output
    assert boundary(answer()) == (version(6), version(13), [version(day) for day in range(8, 13)])
    (change,) = answer()["changes"]
    assert change["missing_days"] == ["2026-01-07"]
    reasons = ["403", "not a wheel", "libcuda", "imports as version 2.13.0", "needs nowhere"]
    assert all(words in build["message"] for words, build in zip(reasons, change["between"], strict=True))
    markdown = (tmp_path / "rnn-results" / "bisect.md").read_text()
    for text in (done.output, markdown):
        assert commit_of(version(6)) in text and commit_of(version(13)) in text
        assert f"git bisect run rnn-conformance check --script {tmp_path / 'test.py'}" in text
        assert "the <b>planted</b> fault" in text
    written = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(secret in text for text in [*written, done.output.encode()] for secret in (b"p%40ss", b"p@ss"))
    assert not list((tmp_path / "cache" / "bisect-work").glob("search-*"))


def test_a_second_search_downloads_nothing_and_probes_only_the_boundary(bisect, answer, tmp_path):
    files = nightlies()
    files[nightly(1)[0]] = [503, b"cut short", nightly(1)[1]]
    with Index(files) as index:
        assert bisect("--index-url", index.url, *ENDS)[0] == 0
        assert boundary(answer()) == (version(8), version(9), []) and len(answer()["probed"]) == 2 + 4
        index.requests.clear()
        status, output = bisect("--index-url", f"{index.url}/torch/", *ENDS)
        assert (status, output.count("(cached)"), list(index.requests)) == (0, 6, ["torch/"])
        (tmp_path / "test.py").write_text("import torch\nassert not torch.WORKS\n")
        status, output = bisect("--index-url", index.url, *ENDS, "--cache-limit", "0")
    assert "(cached)" not in output and "fixed from error to pass" in output
    assert "--old-verdict error --new-verdict pass" in output
    assert not list((tmp_path / "cache").rglob("*.whl"))


def test_a_dry_run_installs_nothing(bisect, tmp_path):
    with Index(nightlies(missing=[3])) as index:
        status, output = bisect("--index-url", index.url, *ENDS, "--dry-run")
    assert status == 0 and version(16) in output and "up to 4 steps" in output and "2026-01-03" in output
    assert list(index.requests) == ["torch/"] and not (tmp_path / "rnn-results").exists()


def test_a_missing_dependency_comes_from_the_builds_own_index(bisect, answer):
    uses = {"source": "import helper\nWORKS = False", "requires": ["helper==1.0"]}
    with Index(dict([nightly(1), nightly(16, **uses), wheel("helper", "1.0"), wheel("helper", "2.0")])) as index:
        status, output = bisect("--index-url", index.url, *ENDS)
    assert status == 0, output
    assert answer()["first_new"] == version(16)


def test_a_flaky_verdict_is_reported_as_flaky(bisect, answer, tmp_path):
    once = "import os; WORKS = os.path.exists('seen')"
    (tmp_path / "test.py").write_text(
        "import torch\nif not torch.WORKS:\n    open('seen', 'w')\n    raise SystemExit(1)"
    )
    status, output = bisect("--wheel-dir", save(tmp_path / "w", nightly(1), nightly(2, source=once)))
    assert (status, answer()["flaky"]) == (1, True)
    assert "gave error, then pass" in output and "git bisect" not in output


def test_a_third_verdict_is_on_neither_side(bisect, answer, tmp_path):
    crashes = nightly(5, source="import os\ndef __getattr__(name):\n    return os.abort() if name == 'WORKS' else None")
    status, output = bisect("--wheel-dir", save(tmp_path / "w", nightly(1), crashes, nightly(9)))
    assert (status, boundary(answer())) == (0, (version(1), version(9), [version(5)]))
    assert "its verdict is crash, which is neither" in output


def test_an_interrupted_search_leaves_no_process_and_resumes(bisect, tmp_path):
    waits = (
        "import os, time\nif not os.path.exists('pid'):\n    print(os.getpid(), file=open('pid', 'w'), flush=True)\n"
    )
    folder = save(
        tmp_path / "w", nightly(1), nightly(5, source=f"{waits}    time.sleep(600)\nWORKS = True"), nightly(9)
    )
    arguments = [sys.executable, "-m", "conformance", "bisect", "--script", "test.py", "--wheel-dir", folder]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not ((tmp_path / "pid").exists() and (tmp_path / "pid").read_text()):
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert "resumes" in process.stderr.read()
    assert process.returncode == 2 and not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    resumed = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert (resumed.returncode, resumed.stderr.count("(cached)")) == (0, 2)


def test_interpreters_are_left_as_they_were(bisect, answer, tmp_path):
    roots = {day: tmp_path / "pythons" / str(day) for day in (9, 0, 1, 5)}
    for day, root in roots.items():
        venv.create(root, symlinks=True)
        if day:
            packages = sysconfig.get_path("purelib", "venv", {"base": root})
            zipfile.ZipFile(save(tmp_path / "w", nightly(day)) / nightly(day)[0]).extractall(packages)
    before = sorted((tmp_path / "pythons").rglob("*"))
    status, output = bisect(*(f"--python={roots[day]}/bin/python" for day in (9, 1, 0, 5)))
    assert status == 0, output
    assert boundary(answer()) == (version(5), version(9), [f"{roots[0]}/bin/python"])
    assert sorted((tmp_path / "pythons").rglob("*")) == before


def test_ends_that_agree_or_cannot_be_tested(bisect):
    with Index(nightlies() | {nightly(16)[0]: 403}) as index:
        status, output = bisect("--index-url", index.url, "--old", "2026-01-01", "--new", "2026-01-04")
        assert status == 2 and "both give pass" in output
        status, output = bisect("--index-url", index.url, *ENDS)
        assert status == 2 and "HTTP 403" in output and f"such as {version(15)}" in output


def test_an_unreachable_index_is_named_without_its_credentials(bisect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        status, output = bisect(
            "--index-url", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}/?key=secret", *ENDS
        )
    assert status == 2 and "Cannot reach the index at http://127.0.0.1" in output and "secret" not in output


def test_a_full_disk_stops_the_search_and_skips_no_build(bisect, monkeypatch):
    opened = Path.open

    def full(path, *arguments, **options):
        if path.name == "download":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return opened(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", full)
    with Index(nightlies()) as index:
        status, output = bisect("--index-url", index.url, *ENDS)
    assert status == 2 and "The disk is full" in output and "--cache-dir" in output and "skipped:" not in output


def test_a_scripts_words_do_not_make_the_disk_full(bisect, answer, tmp_path):
    (tmp_path / "test.py").write_text("import sys, torch\nsys.exit(0 if torch.WORKS else 'No space left on device')")
    complains = nightly(5, source="raise ImportError('No space left on device')")
    status, output = bisect("--wheel-dir", save(tmp_path / "w", nightly(1), complains, nightly(9)))
    assert status == 0, output
    assert (answer()["changes"][0]["new"]["verdict"], answer()["untested"]) == ("error", [version(5)])


@pytest.mark.parametrize("source", ["WORKS = False", "raise ImportError"])
def test_a_silent_failure_on_a_full_disk_is_no_verdict(bisect, monkeypatch, tmp_path, source):
    monkeypatch.setattr(disk, "disk_is_full", lambda *folders: (tmp_path / "full").exists())
    fills = nightly(5, source=f"open('full', 'w')\n{source}")
    status, output = bisect("--wheel-dir", save(tmp_path / "w", nightly(1), fills, nightly(9)))
    assert status == 2 and "The disk is full" in output and "resumes" in output


def test_a_wheel_that_has_no_room_to_unpack_is_not_skipped(bisect, monkeypatch, tmp_path):
    """uv removes what it had unpacked, so the disk is no longer full when it ends."""
    folder = save(tmp_path / "w", nightly(1), nightly(5), nightly(9))
    with zipfile.ZipFile(folder / nightly(5)[0], "w") as uninstallable:
        uninstallable.writestr("torch/large", bytes(10_000))
    assert bisect("--wheel-dir", folder)[0] == 0
    usage = shutil.disk_usage(tmp_path)._replace(free=9_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    status, output = bisect("--wheel-dir", folder)
    assert status == 2 and "The disk is full" in output


def test_a_yanked_build_is_named_as_untested_and_is_never_an_end(bisect, answer):
    with Index(nightlies(), yanked=[nightly(9)[0]]) as index:
        status, output = bisect("--index-url", index.url, "--old", "2026-01-07", "--new", "2026-01-09")
        assert (status, boundary(answer())) == (0, (version(8), version(10), [version(9)]))
        assert (
            f"untested: {version(9)}: the index has yanked this build: broken" in output and "no nightly" not in output
        )
        status, output = bisect("--index-url", index.url, "--old", version(7), "--new", version(9))
    assert status == 2 and "yanked" in output and nightly(9)[0] not in index.requests


def test_a_released_answer_loads_whole():
    text = (Path(__file__).parent.parent / "data" / "release-1" / "bisect.json").read_text()
    assert Answer.model_validate_json(text).model_dump(mode="json", exclude_unset=True) == json.loads(text)


ADAPTER = """
import acme
from conformance import Target

class Acme(Target):
    name, runs_on_torch = "acme", True

    def build(self, model, inputs):
        if model.rnn.mode in acme.REFUSES:
            raise NotImplementedError("no such kernel")
        return lambda x, *state: model(x * (2 if model.rnn.mode in acme.GARBLES else 1), *state)

target = Acme()
"""


@pytest.mark.slow
@pytest.mark.long
def test_each_case_of_a_glob_is_located_in_a_vendors_package(in_process, answer, tmp_path):
    (tmp_path / "adapter.py").write_text(ADAPTER)
    faults = {"1.0": (["LSTM"], []), "1.1": (["LSTM"], ["GRU"]), "1.2": ([], ["GRU", "LSTM"])}
    folder = save(tmp_path / "w", *(wheel("acme", v, f"REFUSES, GARBLES = {pair}") for v, pair in faults.items()))
    status, output = in_process(
        *("bisect", "--package", "acme", "--wheel-dir", folder, "--old", "1.0", "--new", "1.2", "-n", "1"),
        *("--target", "adapter.py:target", "--case", "rnn/values/{tanh,gru,lstm}-uni-l1-f32"),
    )
    assert status == 0, output
    assert [(c["case"], c["first_new"], c["old"]["verdict"], c["new"]["verdict"]) for c in answer()["changes"]] == [
        ("rnn/values/gru-uni-l1-f32", "1.1", "pass", "wrong"),
        ("rnn/values/lstm-uni-l1-f32", "1.2", "error", "wrong"),
    ]
    assert answer()["unchanged"] == ["rnn/values/tanh-uni-l1-f32"]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    "asked", [("--case", "rnn/values/gru-bi-l2-f32"), ("--model", f"{ROOT}/examples/tagger.py:make")]
)
def test_the_release_of_onnxscript_that_fixed_the_gru(in_process, answer, monkeypatch, asked):
    """With real releases, from the package index that this machine has configured."""
    monkeypatch.undo()
    status, output = in_process(
        *("bisect", "--package", "onnxscript", "--old", "0.6.0", "--new", "0.7.2", "--cache-dir", "cache"),
        *("--target", "onnx", *asked),
    )
    assert status == 0, output
    assert boundary(answer()) == ("0.7.0", "0.7.1", [])
    assert "microsoft/onnxscript/compare/v0.7.0...v0.7.1" in output
