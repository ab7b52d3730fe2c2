import pytest
from packaging.version import Version

from conformance import shims
from conformance.harness.cases.catalog import catalog, find
from conformance.harness.cases.cover import read_cover
from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Score, Verdict
from conformance.harness.pytorch.compat import cpu_features
from conformance.harness.report.expectations import SHIPPED, ExpectationFile, Expectations, nearest
from conformance.harness.report.globs import matches
from conformance.harness.report.report import Environment, Result
from conformance.harness.system.files import read_toml, write_atomically
from conformance.harness.targets.routes.builtin import BUILTIN
from conformance.harness.usermodel.cases import model_cases
from conformance.harness.workflows.harm import is_harm

FILE = """format = 1
[recorded]
torch = ["2.13.0", "2.16.0"]

[[expect]]
case = "rnn/values/{gru,lstm}-*"
target = "onnx"
verdict = "error"
stage = "validate"
reason = "a reason"
versions = { torch = "<2.14" }
cpu = "!bf16"
"""


def environment_of(torch, features):
    return Environment(
        python="3", platform="p", packages={"torch": torch}, torch_commit="", cpu_features=features, device="cpu"
    )


def load(tmp_path, text=FILE, torch="2.13.0+cpu", features=(), encoding="utf-8"):
    (tmp_path / "known.toml").write_bytes(text.encode(encoding))
    return Expectations.load(tmp_path, environment_of(torch, features))


def differs(expectations, verdict, stage="validate", case="rnn/values/gru-x"):
    return expectations.judge(
        Result(case=case, target="onnx", verdict=verdict, stage=stage, message="", seconds=0)
    ).differs


def test_expectations_are_strict(tmp_path):
    expectations = load(tmp_path)
    assert not differs(expectations, "error") and not expectations.notes
    assert differs(expectations, "pass") and differs(expectations, "wrong") and differs(expectations, "error", "run")
    assert differs(expectations, "error", case="rnn/values/tanh-x")


def test_a_fault_that_shows_sometimes_explains_that_failure_and_demands_none(tmp_path):
    occasional = 'case = "rnn/*"\ntarget = "onnx"\nverdict = "wrong"\nstage = "compare"\nreason = "sizes decide"\n'
    expectations = load(
        tmp_path, FILE.replace("[[expect]]", f"[[expect]]\n{occasional}sometimes = 'rnn/x'\n[[expect]]")
    )
    other = "rnn/values/tanh-x"
    assert not differs(expectations, "wrong", "compare", other) and not differs(expectations, "pass", case=other)
    assert differs(expectations, "error", case=other) and differs(expectations, "wrong", "run", other)
    assert differs(expectations, "pass") and not differs(expectations, "error")  # a strict entry stays strict
    assert differs(expectations, "wrong", "compare", "rnn/programs/" + read_cover()[0].label)  # it has one verdict
    failure = Result(case=other, target="onnx", verdict="wrong", stage="compare", message="", seconds=0)
    assert expectations.explaining(failure, "onnx", [{}]) is None


@pytest.mark.parametrize(
    ("features", "message", "harm"),
    [
        (["bf16", "bf16-emulated"], "got nan", False),
        (["bf16", "bf16-emulated"], "got 2", True),
        (["bf16"], "got nan", True),
    ],
)
def test_no_shim_is_blamed_for_the_nan_of_emulated_bfloat16(features, message, harm):
    """Stock PyTorch refuses the program. With shims it reaches eager's kernel, and that kernel's fault."""
    case = find("rnn/programs/lstm-bi-l1-bf16-nobias-t10-b53-i53-h27-sequences-nonfinite-view")
    common = {"case": case.id, "target": "inductor", "axes": case.axes, "message": message, "seconds": 0}
    without, shimmed = (
        Result(verdict="error", stage="capture", **common),
        Result(verdict="wrong", stage="compare", **common),
    )
    expectations = Expectations.load(SHIPPED, environment_of("2.13.0", features), ["capture", "packed"])
    assert is_harm(without, shimmed, expectations) == harm


def test_versions_and_cpu_features_decide(tmp_path):
    assert differs(load(tmp_path, torch="2.16.0"), "error")
    assert differs(load(tmp_path, features=["bf16"]), "error")


@pytest.mark.parametrize(
    ("width", "kernels", "instructions", "emulated"),
    [
        ("AVX512", True, False, True),
        ("AVX512", True, True, False),
        ("AVX512", False, False, False),
        ("SVE", True, False, False),
    ],
)
def test_a_cpu_that_emulates_bfloat16_is_told_apart(monkeypatch, width, kernels, instructions, emulated):
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: width)
    monkeypatch.setattr("torch.ops.mkldnn._is_mkldnn_bf16_supported", lambda: kernels)
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: instructions)
    assert ("bf16-emulated" in cpu_features()) == emulated


def test_an_unknown_version_takes_the_nearest_and_says_so(tmp_path):
    expectations = load(tmp_path, torch="2.14.0.dev20260601+cpu")
    assert not differs(expectations, "error")
    assert "nearest version, 2.13.0" in expectations.notes[0]


@pytest.mark.parametrize(("version", "expected"), [("2.6.0", "2.13.0"), ("2.15.1", "2.16.0"), ("3.0.0", "2.16.0")])
def test_nearest(version, expected):
    assert str(nearest(Version(version), ["2.13.0", "2.16.0"])) == expected


def test_files_as_people_save_them(tmp_path):
    text = FILE.replace('"error"', '"Error"').replace('"onnx"', '"ONNX"').replace("reason =", "Reason =")
    assert not differs(load(tmp_path, text.replace("\n", "\r\n\r\n"), encoding="utf-8-sig"), "error")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"error"', '"eror"', "expect #1 verdict"),
        ('reason = "a reason"', "", "expect #1 reason: Field required"),
        ("cpu =", "cpus =", "expect #1 cpus"),
        ('"<2.14"', '"about 2"', "Invalid specifier"),
        ("format = 1", "format = 2", "newer"),
        ("[[expect]]", "[[expect]", "line 5"),
    ],
)
def test_a_malformed_file_is_named_with_the_cause(tmp_path, old, new, words):
    with pytest.raises(UsageError, match="known.toml") as error:  # noqa: RUF043
        load(tmp_path, FILE.replace(old, new))
    assert words in str(error.value)


@pytest.fixture(scope="module")
def shipped():
    return [e for file in SHIPPED.glob("*.toml") for e in ExpectationFile.model_validate(read_toml(file)).expect]


def test_every_shipped_glob_matches_something(shipped):
    for entry in shipped:
        for globs, names in (
            (entry.case, [*catalog(), *(case.id for case in model_cases("any.py:make"))]),
            (entry.target, BUILTIN),
        ):
            assert not [glob for glob in globs if not any(matches(name, glob) for name in names)]


def test_an_occasional_fault_names_a_case_that_it_covers(shipped):
    named = [(entry, find(entry.sometimes)) for entry in shipped if entry.sometimes]
    assert named and all(entry.covers(case.id, entry.target[0], case.axes) for entry, case in named)


def test_every_shim_with_claims_claims_a_known_failure(shipped):
    """Or `validate` would call it no longer needed on a torch that has its fault."""

    def mends(shim):
        claimed = ((case, target) for case in catalog().values() for target in BUILTIN if shim.covers(case.id, target))
        return any(entry.covers(case.id, target, case.axes) for case, target in claimed for entry in shipped)

    assert [shim.name for shim in shims.resolve("all") if shim.claims and not mends(shim)] == []


def test_scores_round_down_and_leave_out_what_was_not_tested():
    assert Score.of([Verdict.PASS] * 9999 + [Verdict.FALLBACK]).percent == "99.9%"
    assert Score.of([Verdict.PASS, Verdict.SKIPPED, Verdict.BLOCKED]).percent == "100%"
    assert Score.of([Verdict.SKIPPED]).percent == "n/a"


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "file").write_text("old")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(UsageError, match="No space left"):
        write_atomically(tmp_path / "file", "new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]
