"""One way to read a score."""

import html
import io
import json

import pytest

from conformance.harness.report import editions, terminal
from conformance.harness.report.report import TargetInfo
from tests.support.reports import report, result

GREEN = ("2e7d32", "557c14")


def case(name, verdict="pass", **more):
    return result("", verdict, **more).model_copy(update={"case": name})


@pytest.fixture
def shown(in_process, tmp_path):
    def show(run):
        run.write(tmp_path / "report.json")
        terminal.print_summary(terminal.plain_console(file=(summary := io.StringIO())), run)
        assert in_process("badge", "report.json", "--out", "b")[0] == 0
        forms = {
            form: html.unescape(in_process("report", "report.json", "--format", form)[1])
            for form in ("html", "markdown")
        }
        badges = {file.stem: json.loads(file.read_text()) for file in (tmp_path / "b").glob("*.json")}
        return {"summary": summary.getvalue(), **forms, **badges}

    return show


def test_every_form_leads_with_one_figure_that_includes_a_vendors_operators(shown):
    forms = shown(report(*map(result, "abc"), case("operators/nodes/gru-bi", "wrong")))
    assert forms["summary"].startswith("acme: 75% (3 of 4 pass), 1 silently wrong\n")
    assert forms["html"].partition("<h1>")[2].split("\n")[1].endswith("75% (3 of 4 pass), 1 silently wrong</p>")
    assert "| acme | 75% | 1 | 3/4 |" in forms["markdown"]
    assert forms["acme"]["message"].startswith("75% smoke, 1 silently wrong, 3/4 cases")


def test_a_built_in_targets_figure_is_pytorchs_alone():
    run = report(result("a"), case("operators/nodes/gru-bi", "error"))
    run.targets = [TargetInfo(name="acme", reference="acme", builtin=True)]
    assert run.score_of("acme").percent == "100%"


@pytest.mark.parametrize(
    ("other", "green"),
    [
        (case("rnn/values/other", "wrong"), False),
        (case("rnn/properties/scripts-gru", "wrong", scored=False), False),
        (case("rnn/values/other", "error"), True),
        (case("operators/nodes/lstm-forward-zero-lens", "wrong", scored=False), True),
    ],
    ids=["scored", "drawn", "loud", "open-question"],
)
def test_no_badge_is_green_beside_a_silently_wrong_result(shown, other, green):
    profile = [case(name) for name, entry in editions.listed().items() if entry.profile == "float16"]
    forms = shown(report(*profile, other, edition=editions.CURRENT))
    assert forms["acme.float16"]["message"].startswith("100%")
    assert [forms[name]["color"] in GREEN for name in ("acme", "acme.float16")] == [green, green]
