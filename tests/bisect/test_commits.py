"""The commands that lead from two builds to a commit."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from conformance.harness.bisect.answer import Change, Sighting
from conformance.harness.bisect.commits import git_commands
from conformance.harness.bisect.question import Question
from tests.conftest import ROOT
from tests.support.nightlies import save, wheel

VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ALLOW_PROTOCOL": "file",
    **{f"GIT_{who}_{key}": "test@example.invalid" for who in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")},
}


def shell(folder, commands, **variables):
    folder.mkdir(exist_ok=True)
    variables = {**os.environ, **VARIABLES, **variables}
    return subprocess.check_output(["sh", "-ec", commands], cwd=folder, env=variables, text=True).strip()


def history(tmp_path):
    """Five commits on main, of which the fourth moves a submodule to a fault, and nightlies of the first and last."""
    shell(
        tmp_path / "kernel", "git init -q; for w in True False; do echo $w > works; git add .; git commit -qm $w; done"
    )
    upstream, main = tmp_path / "upstream", []
    shell(upstream, "git init -qb main; git submodule -q add ../kernel; git -C kernel checkout -q HEAD~")
    for number in range(5):
        move = "git -C kernel checkout -q -;" * (number == 3)
        main.append(shell(upstream, f"{move} git add .; git commit -qm {number} --allow-empty; git rev-parse HEAD"))
    shell(tmp_path, "git clone -q --recursive upstream checkout")
    nightly = 'git commit-tree {0}^{{tree}} -m "2026-01-0{1} nightly release ({0})"'
    first = shell(upstream, nightly.format(main[0], 1))
    second = shell(upstream, f"{nightly.format(main[-1], 2)} -p {first}")
    shell(upstream, f"git branch nightly {second}")
    return main, [first, second]


def test_the_printed_commands_find_a_fault_in_a_submodule_from_another_folder(in_process, tmp_path):
    main, nightlies = history(tmp_path)
    (tmp_path / "my test.py").write_text("import torch\nassert torch.WORKS")
    for day, commit in enumerate(nightlies, 1):
        source = f"version.git_version, WORKS = {commit!r}, {day == 1}"
        save(tmp_path / "w", wheel("torch", f"2.15.0.dev2026010{day}", source))
    status, output = in_process("bisect", "--script", "my test.py", "--wheel-dir", "w", "--cache-dir", "cache")
    assert status == 0, output
    assert json.loads((tmp_path / "rnn-results" / "bisect.json").read_text())["changes"][0]["compare"] is None

    tools = {
        "pip": 'echo "WORKS = $(cat kernel/works)" > ../site/torch.py',
        "rnn-conformance": f'exec {shlex.quote(sys.executable)} -m conformance "$@"',
    }
    for name, line in tools.items():
        (save(tmp_path / "site", (name, f"#!/bin/sh\n{line}\n".encode())) / name).chmod(0o755)
    printed = shell(
        tmp_path / "checkout",
        output.partition("in a checkout of torch:\n")[2].partition("\n\n")[0],
        PATH=f"{tmp_path / 'site'}:{os.environ['PATH']}",
        PYTHONPATH=f"{tmp_path / 'site'}:{ROOT}",
    )
    assert f"https://github.com/pytorch/pytorch/compare/{main[0]}...{main[-1]}" in printed
    assert shell(tmp_path / "checkout", "git rev-parse refs/bisect/bad") == main[3]


def test_every_file_of_the_question_is_named_by_its_whole_path(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("gru", "lstm"):
        saved = {"format": 1, "case": f"rnn/properties/drawn-{name}-uni-l1-f32", "seed": 7}
        (tmp_path / f"{name}.json").write_text(json.dumps(saved))
    question = Question(target="a.py:target", shims=["all", "s/b.py:shim"], cases=["gru.json", "lstm.json", "rnn/*"])
    assert shlex.split(question.command("rnn/properties/drawn-gru-uni-l1-f32")) == [
        *("rnn-conformance", "check", "--target", f"{tmp_path}/a.py:target", "--case", f"{tmp_path}/gru.json"),
        *("--shim", "all", "--shim", f"{tmp_path}/s/b.py:shim"),
    ]
    assert "--case rnn/values/gru-uni-l1-f32" in question.command("rnn/values/gru-uni-l1-f32")


def test_a_module_in_the_working_folder_is_found_from_another(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "mine", ("adapter.py", b"from tests.support.adapters import segfaults"))
    command = Question(target="mine.adapter:segfaults", cases=["rnn/*"]).command("rnn/values/gru-uni-l1-f32")
    command = command.replace("rnn-conformance check", f"{shlex.quote(sys.executable)} -m conformance check")
    assert ": crash" in shell(tmp_path / "elsewhere", f"{command} || true", PYTHONPATH=str(ROOT))


@pytest.mark.parametrize(
    ("package", "builder", "installed"),
    [
        ("ONNXRuntime", "build.sh --config Release --build_wheel", "build/Linux/Release/dist/new.whl"),
        ("onnxruntime-gpu", "--skip_tests --use_cuda", "build/Linux/Release/dist/new.whl"),
        ("iree_base_compiler", "cmake --build ../iree-build", "-e ../iree-build/compiler -e ../iree-build/runtime"),
        ("iree-base-runtime", "cmake --build ../iree-build", "-e ../iree-build/compiler -e ../iree-build/runtime"),
        ("onnxscript", "git submodule update", "--no-build-isolation -e ."),
    ],
)
def test_each_package_is_built_in_its_own_way(tmp_path, package, builder, installed):
    old = Sighting(build="1.0", verdict="pass", message="", commit=None, again=[], notes=[])
    new = Sighting(build="2.0", verdict="wrong", message="", commit=None, again=[], notes=[])
    change = Change.model_construct(case="rnn/values/gru-uni-l1-f32", old=old, new=new)
    words = shlex.split(git_commands(Question(package=package, target="onnx", cases=[change.case]), change)[-1])
    save(tmp_path / "build/Linux/Release/dist", ("stale.whl", b""))
    for tool in ("git", "cmake", "pip", "build.sh"):
        makes = "touch build/Linux/Release/dist/new.whl" if tool == "build.sh" else ""
        (save(tmp_path, (tool, f'#!/bin/sh\necho {tool} "$@"\n{makes}\n'.encode())) / tool).chmod(0o755)
    *before, last = shell(tmp_path, words[words.index("--build") + 1], PATH=f"{tmp_path}:/usr/bin:/bin").splitlines()
    assert builder in "\n".join(before) and last.startswith("pip install") and last.endswith(installed)
    assert "stale" not in last
