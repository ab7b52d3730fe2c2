"""`check`, and the exit statuses that `git bisect run` reads."""

import os
import subprocess
import sys

import pytest

from conformance.harness.bisect import disk
from conformance.harness.bisect.checking import Sides
from conformance.harness.core.verdicts import Verdict
from tests.conftest import adapter

CASE = "rnn/values/gru-uni-l1-f32"
KERNEL = """
from conformance import Target

class Kernel(Target):
    name, runs_on_torch = "kernel", True

    def build(self, model, inputs):
        return lambda x, *state: model(x * {scale}, *state)

target = Kernel()
"""


@pytest.mark.parametrize(
    ("old", "new", "statuses"),
    [
        (None, None, {"pass": 0, "wrong": 1, "crash": 1, "timeout": 1, "fallback": 1, "skipped": 125, "blocked": 125}),
        ("Wrong", "pass", {"wrong": 0, "pass": 1, "error": 125, "skipped": 125}),
        ("error", None, {"error": 0, "pass": 1, "wrong": 1, "skipped": 125}),
        (None, "wrong", {"error": 0, "pass": 0, "wrong": 1, "skipped": 125}),
    ],
)
def test_sides(old, new, statuses):
    assert {word: Sides.parse(old, new).status(Verdict(word)) for word in statuses} == statuses


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--target", "eager", "--case", "rnn/values/gru-uni-l1-f23"], 255, "No case matches"),
        (["--target", "eagre", "--case", CASE], 255, "Did you mean 'eager'"),
        (["--target", "absent.py:target", "--case", CASE], 255, "no file absent.py"),
        (["--target", "eager", "--cas", CASE], 255, "--cas"),
        (["--target", "eager"], 255, "Give --target and --case"),
        (["--target", "eager", "--case", CASE, "--build", "no-such-tool"], 255, "cannot run --build"),
        (["--target", "eager", "--case", CASE, "--build", "exit 3"], 125, "--build command exited with status 3"),
        (["--target", adapter("segfaults"), "--case", CASE], 1, "crash"),
    ],
)
def test_statuses(in_process, arguments, status, words):
    got, output = in_process("check", *arguments)
    assert got == status and words in output, output


@pytest.mark.parametrize("source", ["raise ImportError('libtorch')", "import os; os.abort()"])
def test_a_torch_that_does_not_import_is_skipped(command, tmp_path, source):
    (tmp_path / "torch.py").write_text(source)
    done = command("check", "--target", "eager", "--case", CASE)
    assert done.status == 125 and "does not import" in done.output


def test_a_full_disk_is_known_by_checking(in_process, monkeypatch, tmp_path):
    (tmp_path / "test.py").write_text("raise SystemExit('No space left on device')")
    question = ("check", "--script", "test.py", "--package", "packaging")
    status, output = in_process(*question)
    assert status == 1 and "test.py: error" in output
    monkeypatch.setattr(disk, "disk_is_full", lambda *folders: True)
    for build in ([], ["--build", "exit 3"]):
        status, output = in_process(*question, *build)
        assert status == 255 and "The disk is full" in output


@pytest.mark.slow
@pytest.mark.long
def test_git_bisect_finds_a_planted_commit(tmp_path):
    variables = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}

    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, env=variables, text=True).strip()

    git("init", "-q")
    commits = []
    for number, scale in enumerate(["1", "1 syntax error", "1", "2", "2"]):
        (tmp_path / "kernel.py").write_text(KERNEL.format(scale=scale) + f"# {number}\n")
        git("add", ".")
        git("commit", "-qm", str(number))
        commits.append(git("rev-parse", "HEAD"))
    git("bisect", "start", commits[-1], commits[0])
    git("checkout", "-q", commits[1])
    git("bisect", "run", sys.executable, "-m", "conformance", "check", "--target", "kernel.py:target", "--case", CASE)
    assert git("rev-parse", "refs/bisect/bad") == commits[3]
    assert f"git bisect skip {commits[1]}" in git("bisect", "log")
