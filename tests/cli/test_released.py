"""What commit 42ccc39 wrote, named and documented still works. Its files are in released/, and are never renewed.

These tests use the command line and public names alone, so they pass on that commit too.
"""

import inspect
import json
import re
import shutil
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import pytest

import conformance
from conformance.harness.report.editions import listed

RELEASED = Path(__file__).parent.parent / "data" / "release-1"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())
GRU, RELU, HALF = "rnn/values/gru-uni-l1-f32", "rnn/values/relu-uni-l1-f32", "rnn/values/gru-uni-l1-f16"
FLAWED = ("run", "-n", "1", "--target", "acme.py:flawed")


@pytest.fixture(autouse=True)
def released_files(tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)


def read(path):
    return json.loads(path.read_text())


def each(flag, *values):
    return [word for value in values for word in (flag, value)]


def assert_survives(old, new):
    """Every value is where it was. Keys may have been added."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_survives(value, new[key])
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_survives(*pair)
    else:
        assert old == new


def assert_merged(parts, path):
    merged = read(path)
    results = {(result["case"], result["target"]): result for result in merged["results"]}
    assert len(results) == sum(len(part["results"]) for part in parts)
    for part in parts:
        assert_survives({key: value for key, value in part.items() if key not in ("shard", "results")}, merged)
        for result in part["results"]:
            assert_survives(result, results[result["case"], result["target"]])


def test_a_report_opens_whole(in_process, tmp_path):
    old = read(RELEASED / "report.json")
    for form in ("html", "markdown", "junit"):
        status, output = in_process("report", "report.json", "--format", form)
        assert status == 0 and RELU in output and "forwarding" in output
    assert len(ElementTree.fromstring(output).findall(".//testcase")) == len(old["results"])
    # As the only shard of a run, it is read and written again.
    alone = {"index": 1, "count": 1, "plan": "", "total": len(old["results"])}
    (tmp_path / "alone.json").write_text(json.dumps({**old, "shard": alone}))
    assert in_process("merge", "alone.json", "--out", "again.json")[0] == 0
    assert_merged([old], tmp_path / "again.json")
    assert in_process("diff", "report.json", "again.json")[0] == 0


def test_shards_merge_whole(in_process, tmp_path):
    assert in_process("merge", "shard-1.json", "shard-2.json", "--out", "all.json")[0] == 0
    assert_merged([read(RELEASED / f"shard-{index}.json") for index in (1, 2)], tmp_path / "all.json")


def test_a_baseline_holds_and_an_update_changes_no_byte(command, tmp_path):
    done = command(*FLAWED, *each("--case", GRU, RELU, HALF), "--baseline", "baseline.toml")
    assert done.status == 0, done.output
    held = {result["case"]: result["expected"]["verdict"] for result in done.report["results"]}
    assert held == {GRU: "wrong", RELU: "crash", HALF: "error"}
    assert command(*FLAWED, "--case", GRU, "--baseline", "baseline.toml", "--update-baseline").status == 0
    assert (tmp_path / "baseline.toml").read_bytes() == (RELEASED / "baseline.toml").read_bytes()


def test_expectations_hold_under_their_conditions(command):
    done = command(*FLAWED, *each("--case", GRU, RELU), "--expectations", "expectations.toml")
    assert done.status == 0, done.output
    expected = {
        GRU: {"verdict": "wrong", "stage": "compare", "reason": "It negates the input."},
        RELU: {"verdict": "crash", "stage": "lower", "reason": "It aborts.", "link": None},
    }
    expected[GRU]["link"] = "https://example.com/7"
    assert_survives(expected, {result["case"]: result["expected"] for result in done.report["results"]})


def test_a_saved_case_gives_the_same_failure(command):
    saved, done = read(RELEASED / "saved-case.json"), command(*FLAWED, "--case", "saved-case.json")
    (result,) = done.report["results"]
    assert done.status == 1
    assert_survives({key: saved[key] for key in ("case", "seed", "target", "verdict")}, result)
    assert re.search(r"got \S+, expected \S+", saved["message"])[0] in result["message"]


def test_every_case_id_exists(command):
    released = [case for case, entry in listed().items() if entry.edition == 1]
    assert len(set(released)) == 1213 and set(released) <= set(command("list", "cases").output.split())


@pytest.mark.parametrize("name", INTERFACE["commands"])
def test_every_flag_exists(in_process, name):
    status, output = in_process(*name.split(), "--help")
    assert status == 0 and set(INTERFACE["commands"][name]) <= set(re.findall(r"(?m)^  (-[\w-]+)", output))


def test_every_pytest_flag_exists(python):
    output = python("-m", "pytest", "-p", "rnn_conformance_plugin", "--help").output
    assert set(INTERFACE["pytest"]) <= set(re.findall(r"(?m)^  (--rnn-[\w-]+)", output))


def assert_binds(parameters, function):
    """The shortest old call binds, and the longest does with any number of its arguments by position, each in place."""
    old, new = inspect.signature(eval(f"lambda {parameters[1:-1]}: None")).parameters, inspect.signature(function)
    kinds = {each.kind for each in old.values()}
    named = [name for name, each in old.items() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    positional = [name for name in named if old[name].kind == inspect.Parameter.POSITIONAL_OR_KEYWORD]
    new.bind(**{name: name for name in named if old[name].default is inspect.Parameter.empty})
    for count in range(len(positional) + 1):
        bound = new.bind(*positional[:count], **{name: name for name in named[count:]})
        assert all(bound.arguments.get(name) == name for name in positional[:count])
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        new.bind(*positional, "one", "more")
    if inspect.Parameter.VAR_KEYWORD in kinds:
        assert inspect.Parameter.VAR_KEYWORD in {each.kind for each in new.parameters.values()}


@pytest.mark.parametrize(("module", "name"), [(m, name) for m, names in INTERFACE["names"].items() for name in names])
def test_every_name_exists_and_takes_its_old_calls(module, name):
    value, old = getattr(import_module(module), name), INTERFACE["names"][module][name]
    assert name in import_module(module).__all__
    if isinstance(old, list):
        assert set(old) <= set(value.__members__)
    elif old is not None:
        assert_binds(old, value)


def test_adapters(command):
    verdicts = dict.fromkeys(["runtime", "legacy", "lowered", "compiled", "subclass"], "pass")
    verdicts |= dict.fromkeys(["witnessed", "forwarding"], "fallback")
    done = command("run", "-n", "1", "--case", GRU, *each("--target", *(f"acme.py:{name}" for name in verdicts)))
    assert done.verdicts == {(GRU, name): verdict for name, verdict in verdicts.items()}, done.output


def test_a_shim(command):
    case = "guards/hooks/added-pre-gru"
    options = ["--shim", "late_hooks.py:shim", "--target", "compile", "--case", case]
    done = command("validate", "-n", "1", *options, "--frozen=1", "--drawn=1", "--seed=0")
    assert done.status == 0 and re.search("fixes 1|no longer needed", done.output), done.output


def test_a_requirement(command, tmp_path):
    root, copy = Path(conformance.__file__).parent.parent, tmp_path / "copy"
    for folder in ("conformance", "fixtures"):
        shutil.copytree(root / folder, copy / folder)
    shutil.copy(root / "rnn_conformance_plugin.py", copy)
    shutil.copy(RELEASED / "requirement.py", copy / "conformance" / "rnn" / "test_added.py")
    done = command("run", "-n", "1", "--target", "jit-trace", "--case", "rnn/added/*", PYTHONPATH=str(copy))
    assert done.verdicts == {
        ("rnn/added/negated-relu", "jit-trace"): "pass",
        ("rnn/added/single-state-tanh", "jit-trace"): "skipped",
        ("rnn/added/single-state-gru", "jit-trace"): "pass",
        ("rnn/added/single-state-lstm", "jit-trace"): "wrong",
    }, done.output
    assert done.status == 1 and "there are two states" in done.output


PACKED = """
import torch
import conformance.shims.packed
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

program, rnn = torch.export.load("packed.pt2"), torch.nn.GRU(2, 3, bidirectional=True)
rnn.load_state_dict({name.removeprefix("rnn."): weight for name, weight in program.state_dict.items()})
x, lengths = torch.linspace(-1, 1, 24).view(4, 3, 2), torch.tensor([2, 3, 1])
packed, state = rnn(pack_padded_sequence(x, lengths, enforce_sorted=False))
assert "rnn_conformance.pack" in str(program.graph)
torch.testing.assert_close(program.module()(x, lengths), (pad_packed_sequence(packed)[0], state))
"""


def test_a_program_exported_under_the_packed_shim(python):
    done = python("-c", PACKED)
    assert done.status == 0, done.output
