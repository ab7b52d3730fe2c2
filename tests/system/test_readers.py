"""Whatever a file holds, its reader gives the contents or an error that names the file."""

import json
import os

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.baseline import Baseline, update_baseline
from conformance.harness.report.pages import FORMATS
from conformance.harness.report.report import Report
from conformance.harness.system import files
from tests.support.reports import report, result

quick = settings(database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
names = st.text(min_size=1, max_size=8)
results = st.lists(
    st.builds(result, st.sampled_from("abc"), st.sampled_from(list(Verdict)), names, st.text()),
    min_size=1,
    max_size=5,
    unique_by=lambda each: (each.case, each.target.lower()),
)
SAMPLES = {
    Report: report(result("a", "wrong"), result("b")).model_dump_json(indent=1).encode(),
    Baseline: b'format = 1\n\n[target."acme"]\n# why\n"rnn/values/a" = "error"  #: refused\n',
}


@seed(0)
@quick
@given(results)
def test_a_report_comes_back_whole_and_shows_in_every_format(tmp_path, found):
    written = report(*found)
    written.write(tmp_path / "report.json")
    assert Report.read(tmp_path / "report.json") == written
    assert all(show([written]) for show in FORMATS.values())


@seed(0)
@quick
@given(results)
def test_a_run_matches_the_baseline_that_it_wrote(tmp_path, found):
    path = tmp_path / "baseline.toml"
    path.unlink(missing_ok=True)
    update_baseline(path, report(*found))
    text = path.read_text()
    assert not any(Baseline.read(path).judge(each).differs for each in found)
    update_baseline(path, report(*found))
    assert path.read_text() == text


@pytest.mark.parametrize("model", SAMPLES)
@seed(0)
@quick
@given(st.data())
def test_a_damaged_file_is_read_or_named(tmp_path, model, data):
    sample, path = SAMPLES[model], tmp_path / "damaged"
    start = data.draw(st.integers(0, len(sample)))
    patch = data.draw(st.binary(max_size=4) | st.sampled_from([b"[", b"null", b"1e999", b'"', b"9" * 5000]))
    path.write_bytes(sample[:start] + patch + sample[data.draw(st.integers(start, len(sample))) :])
    try:
        assert isinstance(model.read(path), model)
    except UsageError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (Report, '{"notes": ' + "[" * 100_000),
        (Baseline, "target = " + "{a = " * 40 + "1" + "}" * 40),
        (Baseline, "[" + "a." * 100_000 + "a]"),
    ],
    ids=["arrays", "tables", "dots"],
)
def test_deep_nesting_is_refused(tmp_path, model, text):
    (tmp_path / "deep").write_text(text)
    with pytest.raises(UsageError, match="nested deeper than the limit of 32"):
        model.read(tmp_path / "deep")


def test_brackets_in_text_are_no_nesting(tmp_path):
    (tmp_path / "flat").write_text(json.dumps({"message": '\\"' + "[" * 99 + "a." * 99}))
    assert "[" * 99 in files.read_json(tmp_path / "flat")["message"]


def test_another_encoding_is_refused(tmp_path):
    (tmp_path / "wide").write_text("format = 1", encoding="utf-16")
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        Baseline.read(tmp_path / "wide")


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", files.MAX_BYTES + 1)
    with pytest.raises(UsageError, match="larger than the limit of 256 MiB"):
        Report.read(tmp_path / "large")


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        with open("/dev/full", "w") as device:
            device.write("x")

    (tmp_path / "baseline.toml").write_bytes(SAMPLES[Baseline])
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UsageError, match="No space left"):
        update_baseline(tmp_path / "baseline.toml", report(result("b", "wrong")))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [SAMPLES[Baseline]]
