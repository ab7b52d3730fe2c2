"""What the releases wrote still opens, and the programs of their docs still run.

The files in data/release-1 are of commit 42ccc39, and those in data/release-2 of commit 49484e2.
None is ever renewed.
"""

import json
import re
import shutil
import tomllib
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from conformance.harness.report.editions import listed
from conformance.harness.report.journal import read_journal
from conformance.harness.report.report import Report
from conformance.harness.report.try_record import Trial

RELEASED = Path(__file__).parent.parent / "data" / "release-1"
SECOND = RELEASED.with_name("release-2")
INTERFACES = [json.loads((folder / "interface.json").read_text()) for folder in (RELEASED, SECOND)]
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
        assert_survives(
            {key: value for key, value in part.items() if key not in ("shard", "results", "causes")}, merged
        )
        for result in part["results"]:
            assert_survives(result, results[result["case"], result["target"]])


@pytest.fixture
def second(released_files, tmp_path):
    shutil.copytree(SECOND, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize(("release", "words"), [(RELEASED, (RELU, "forwarding")), (SECOND, (GRU, "flawed"))])
def test_a_report_opens_whole(in_process, tmp_path, release, words):
    old = read(Path(shutil.copy(release / "report.json", tmp_path)))
    for form in ("html", "markdown", "junit"):
        status, output = in_process("report", "report.json", "--format", form)
        assert status == 0 and all(word in output for word in words)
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
    sizes = Counter(entry.edition for entry in listed().values())
    assert (sizes[1], sizes[2]) == (1213, 1543) and set(listed()) <= set(command("list", "cases").output.split())


@pytest.mark.parametrize(("name", "flags"), [item for each in INTERFACES for item in each["commands"].items()])
def test_every_flag_exists(in_process, name, flags):
    status, output = in_process(*name.split(), "--help")
    assert status == 0 and set(flags) <= set(re.findall(r"(?m)^  (-[\w-]+)", output))


def test_every_pytest_flag_exists(python):
    output = python("-m", "pytest", "-p", "rnn_conformance_plugin", "--help").output
    assert {flag for each in INTERFACES for flag in each["pytest"]} <= set(re.findall(r"(?m)^  (--rnn-[\w-]+)", output))


def test_adapters(command):
    verdicts = dict.fromkeys(["runtime", "legacy", "lowered", "compiled", "subclass"], "pass")
    verdicts |= dict.fromkeys(["witnessed", "forwarding"], "fallback")
    done = command("run", "-n", "1", "--case", GRU, *each("--target", *(f"acme.py:{name}" for name in verdicts)))
    assert done.verdicts == {(GRU, name): verdict for name, verdict in verdicts.items()}, done.output


@pytest.mark.long
def test_a_shim(command):
    case = "guards/hooks/added-pre-gru"
    options = ["--shim", "late_hooks.py:shim", "--target", "compile", "--case", case]
    done = command("validate", "-n", "1", *options, "--frozen=1", "--drawn=1", "--seed=0")
    assert done.status == 0 and re.search("fixes 1|no longer needed", done.output), done.output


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


@pytest.mark.parametrize(("kind", "name"), [(Report, "report.json"), (Trial, "try.json")])
def test_a_record_of_the_second_release_loses_nothing(kind, name):
    assert_survives(read(SECOND / name), kind.model_validate(read(SECOND / name)).model_dump(mode="json"))


def test_its_journal_opens_and_cannot_be_finished_by_other_code(second, in_process, tmp_path):
    heading, results = read_journal(tmp_path)
    lines = list(map(json.loads, (SECOND / "journal.jsonl").read_text().splitlines()))
    assert_survives(lines, [each.model_dump(mode="json") for each in (heading, *results)])
    status, output = in_process("run", "--resume", "--out", ".")
    assert status == 2 and "has changed since the run began" in output


def test_its_baseline_and_its_saved_case_hold(second, command, tmp_path):
    saved, cases = read(SECOND / "saved-case.json"), tomllib.loads((SECOND / "baseline.toml").read_text())["target"]
    run = ["run", "-n", "1", "--target", "flawed.py:target", "--baseline", "baseline.toml"]
    done = command(*run, *each("--case", *cases["flawed"], "saved-case.json"))
    assert {case: verdict for (case, _), verdict in done.verdicts.items()} == {
        **cases["flawed"],
        saved["case"]: "wrong",
    }
    (message,) = [result["message"] for result in done.report["results"] if result["case"] == saved["case"]]
    assert re.search(r"got \S+, expected \S+", saved["message"])[0] in message


def test_its_corpus_serves_the_adapter_and_the_board_of_its_docs(second, command, python):
    expected = {RELU: "pass", "rnn/programs/tanh-uni-l1-f32-edited": "pass", "operators/nodes/gru-bi": "pass"}
    expected["rnn/values/lstmp-uni-l1-f32"] = "blocked"
    done = command("run", "-n", "1", "--corpus", "corpus", "--target", "acme.py:target")
    assert {case: verdict for (case, _), verdict in done.verdicts.items()} == expected, done.output
    assert python("board.py").status == 0
    done = command("judge", "corpus", "results", "--name", "board", "-n", "1")
    assert {case: verdict for (case, _), verdict in done.verdicts.items()} == expected, done.output


def test_the_scanned_cell_of_its_docs(second, python):
    done = python("-c", "from scanned_cell import outputs; assert outputs.shape == (9, 3, 6)")
    assert done.status == 0, done.output
