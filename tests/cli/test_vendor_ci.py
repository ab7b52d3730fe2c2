"""What a vendor does in CI, against real back ends where that matters."""

import os
import re
import shutil
import socket
import subprocess
import sys

import pytest

from tests.conftest import ROOT, adapter

GRU = "rnn/values/gru-uni-l1-f32"
GUIDE = (ROOT / "docs" / "vendors.md").read_text()


@pytest.mark.parametrize(
    ("target", "case", "expected", "words"),
    [
        ("openvino-compile", "rnn/values/lstm-uni-l1-f32", "fallback", "aten::mkldnn_rnn_layer"),
        ("openvino-compile", "rnn/values/tanh-uni-l1-f32", "pass", ""),
        ("openvino-export", GRU, "pass", ""),
        ("openvino-onnx", GRU, "pass", ""),
        ("tract", GRU, "pass", ""),
        ("tract-legacy", "rnn/values/relu-uni-l1-f32", "wrong", "output is off"),
        ("onnx-reference", GRU, "pass", ""),
        (adapter("runtime"), "rnn/values/lstmp-uni-l1-f32", "pass", ""),
        (adapter("runtime_legacy"), "rnn/values/lstmp-uni-l1-f32", "blocked", "With the shims it is blocked"),
        (adapter("runtime"), "rnn/values/gru-uni-l1-f64", "error", "double"),
        (adapter("runtime"), "rnn/options/nan-propagates-gru", "wrong", "NaN"),
        (adapter("runtime_legacy"), "rnn/packed/padding-value-gru", "pass", ""),
        (adapter("lowers"), "rnn/dynamic/length-gru", "pass", ""),
        (adapter("forwards"), "guards/capture/default-gru", "fallback", "as the case is blocked without them"),
        (adapter("narrow"), "rnn/values/gru-uni-l1-f16", "error", "declared unsupported: float16"),
        (adapter("narrow"), "rnn/dynamic/batch-gru", "error", "declared unsupported: dynamic"),
        (adapter("narrow"), GRU, "fallback", "our own log"),
        (adapter("plug_in"), GRU, "pass", ""),
        (adapter("reduced"), GRU, "pass", ""),
    ],
    ids=lambda value: value.rpartition(":")[2],
)
def test_verdicts(verdict, target, case, expected, words):
    result = verdict(case, target)
    assert result.verdict == expected and words in result.message, result.message


def test_a_shim_lifts_a_blocked_case(verdict):
    assert verdict("rnn/values/lstmp-uni-l1-f32", adapter("runtime"), shim=["onnx"]).verdict == "pass"


def test_options_reach_the_back_end(verdict):
    message = verdict(GRU, adapter("with_options"), option=["fast=true", "name=a=b"]).message
    assert "{'level': 3, 'fast': True, 'name': 'a=b'}" in message


def test_a_baseline_turns_known_failures_green(in_process, tmp_path):
    run = ["run", "--target", adapter("miscounts"), "--case", GRU, "-n", 0, "--baseline", "known.toml"]
    assert "Add --update-baseline" in in_process(*run)[1]
    assert in_process(*run, "--update-baseline")[0] == 0
    assert in_process(*run)[0] == 0
    (tmp_path / "known.toml").write_text((tmp_path / "known.toml").read_text().replace('"wrong"', '"error"'))
    status, output = in_process(*run)
    assert status == 1 and "expected error: in the baseline" in output


@pytest.mark.long
def test_four_shards_merged_equal_one_run(in_process):
    run = ["run", "--target", adapter("miscounts"), "--target", adapter("refuses"), "--level", "smoke", "-n", 0]
    in_process(*run, "--out", "whole")
    for index in range(1, 5):
        in_process(*run, "--shard", f"{index}/4", "--out", index)
    assert in_process("merge", *(f"{index}/report.json" for index in range(1, 5)), "--out", "merged.json")[0] == 0
    assert in_process("diff", "whole/report.json", "merged.json")[0] == 0
    assert in_process("badge", "merged.json")[0] == 0


def test_a_socket_worker_on_loopback(command, tmp_path):
    shutil.copy(ROOT / "tests" / "support" / "adapters.py", tmp_path / "here.py")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "{}:{}".format(*probe.getsockname())
    script = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    with subprocess.Popen(script, cwd=tmp_path, stdout=subprocess.PIPE) as server:
        try:
            next(line for line in server.stdout if b"Accept" in line)
            done = command("run", "--target", "here.py:sleepy", "--case", GRU, "--tx", f"socket={address}")
        finally:
            server.kill()
    assert done.status == 0 and list(done.verdicts.values()) == ["pass"], done.output


@pytest.mark.parametrize(
    ("target", "case", "file", "words"),
    [
        ("tract-legacy", "rnn/values/relu-uni-l1-f32", "model.onnx", "FAILED: output is off"),
        (adapter("target", "forwarding_adapter"), GRU, "model_source.py", "PyTorch still ran aten::gru"),
        ("export-core", "rnn/dropout/all-dropped-gru", "program.pt2", "FAILED: call 1: y is off"),
        (
            adapter("doubles", "forwarding_adapter"),
            "rnn/gradients/all-gru",
            "model.pt",
            "FAILED: the backward pass of call 1: the gradient of",
        ),
    ],
    ids=["onnx", "compile", "export", "gradient"],
)
def test_repro_shows_the_failure_without_the_suite(in_process, tmp_path, target, case, file, words):
    status, output = in_process("repro", "--no-shrink", "--target", target, "--case", case, "--out", "bug")
    assert status == 0 and words in output, output
    assert (tmp_path / "bug" / file).exists()
    assert "not empty" in in_process("repro", "--target", target, "--case", case, "--out", "bug")[1]


def test_the_workflow_passes_actionlint(tmp_path):
    if not (actionlint := shutil.which("actionlint")):
        pytest.skip("actionlint is not on PATH")
    (tmp_path / "rnn.yml").write_text(re.search(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[1])
    assert subprocess.run([actionlint, os.fspath(tmp_path / "rnn.yml")]).returncode == 0


def test_the_workflow_runs_the_level_of_its_baseline():
    commands = re.findall(r"rnn-conformance run .*--baseline.*", GUIDE)
    assert any("--update-baseline" in command for command in commands) and len(commands) > 2
    assert len({tuple(re.findall(r"--level (\w+)", command)) for command in commands}) == 1


def test_the_workflows_actions_run_on_node_24():
    first = {"checkout": 5, "setup-python": 6, "upload-artifact": 6, "download-artifact": 7}
    used = re.findall(r"uses: actions/([\w-]+)@v(\d+)", GUIDE)
    assert used and [(name, major) for name, major in used if int(major) < first[name]] == []
