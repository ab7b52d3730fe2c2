"""report, badge, diff and merge."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from expecttest import assert_expected_inline
from playwright.sync_api import sync_playwright

from conformance.harness.report import pages
from conformance.harness.report.report import Report, Shard
from conformance.harness.report.shards import split
from tests.support.reports import HOSTILE, report, result

MIXED = report(
    result("a"),
    result("b", "wrong", message=HOSTILE, differs=True),
    result("c", "blocked"),
    result("a", "error", HOSTILE),
    shims=["dropout"],
)


@pytest.fixture
def saved(tmp_path):
    def save(*reports):
        for number, each in enumerate(reports):
            each.write(tmp_path / f"{number}.json")
        return [f"{number}.json" for number in range(len(reports))]

    return save


def test_reading_reports_never_imports_torch(python, saved):
    (file,) = saved(MIXED)
    for arguments in (["--help"], ["badge", file], ["diff", file, file], ["report", file]):
        done = python("-X", "importtime", "-m", "conformance", *arguments)
        assert done.status == 0 and not re.search(r"\| +torch$", done.output, re.MULTILINE)


def test_a_badge_shows_what_eased_the_score(in_process, saved, tmp_path):
    assert in_process("badge", *saved(MIXED), "--out", "b")[0] == 0
    assert json.loads((tmp_path / "b" / "acme.json").read_text()) == {
        "schemaVersion": 1,
        "label": "RNN conformance: acme",
        "message": "50% smoke, 1 silently wrong, 1/2 cases, shims: dropout, 1 blocked",
        "color": "c62828",
    }
    pictures = [ElementTree.parse(file).getroot() for file in (tmp_path / "b").glob("*.svg")]
    assert len(pictures) == 2 and not [node for root in pictures for node in root.iter() if "img" in node.tag]


@pytest.mark.parametrize(
    ("passed", "blocked", "opening", "colour"),
    [(2, 178, "inconclusive smoke", "666666"), (7, 3, "100% smoke", "9a6700"), (7, 0, "100% smoke", "2e7d32")],
)
def test_blocked_cases_earn_no_colour(in_process, saved, tmp_path, passed, blocked, opening, colour):
    run = report(*(result(n) for n in range(passed)), *(result(f"b{n}", "blocked") for n in range(blocked)))
    in_process("badge", *saved(run), "--out", "b")
    badge = json.loads((tmp_path / "b" / "acme.json").read_text())
    assert badge["message"].startswith(opening) and badge["color"] == colour


@pytest.mark.parametrize("done", [0, 1])
@pytest.mark.parametrize(
    "words", ["report --format=html", "report --format=markdown", "report --format=junit", "diff 0.json"]
)
def test_no_form_of_an_incomplete_report_looks_clean(in_process, saved, words, done):
    stopped = report(result("a"), complete=False)
    status, output = in_process(*words.split(), *saved(stopped.model_copy(update={"results": stopped.results[:done]})))
    shown = re.sub(r"(?s)<(style|script)>.*?</\1>", "", output)
    assert "incomplete" in shown and not re.search("100%|passes\\.|are the same", shown)
    assert status == (2 if "diff" in words else 0)
    assert ('errors="1"' in output) == ("junit" in words)


def test_a_badge_never_rounds_up(in_process, saved, tmp_path):
    in_process("badge", *saved(report(result("x", "fallback"), *(result(n) for n in range(9999)))), "--out", "b")
    assert "99.9% smoke" in (tmp_path / "b" / "acme.svg").read_text()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"complete": False}, "interrupted"),
        ({"filtered": True}, "filtered"),
        ({"shard": Shard(index=1, count=2, plan="p", total=2)}, "only shard 1/2"),
    ],
)
def test_a_badge_refuses_a_part_of_a_run(in_process, saved, tmp_path, change, words):
    status, output = in_process("badge", *saved(report(result("a"), **change)), "--out", "b")
    assert status == 2 and words in output and not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (MIXED.model_dump_json()[:-9], "cut short"),
        ('{"format": 2}', "newer"),
        ("[]", "top level"),
        ("[" * 10**5, "nested deeper"),
    ],
    ids=["truncated", "newer", "other", "nested"],
)
def test_a_bad_report_is_named(in_process, tmp_path, text, words):
    (tmp_path / "bad.json").write_text(text)
    status, output = in_process("report", "bad.json")
    assert status == 2 and "bad.json" in output and words in output


def test_diff(in_process, saved):
    old = report(result("a"), result("b", "error"), result("c"))
    new = report(result("a", "fallback"), result("b"), torch="2.14.0")
    status, output = in_process("diff", *saved(old, new))
    assert status == 1
    assert_expected_inline(
        output,
        """\
torch: 2.13.0 -> 2.14.0
Worse (1)
  rnn/values/a on acme: pass -> fallback  why it is fallback
Better (1)
  rnn/values/b on acme: error -> pass
Only in the first (1)
  rnn/values/c on acme: pass
""",
    )
    assert in_process("diff", "0.json", "0.json") == (0, "All 3 verdicts are the same.\n")


def shard(index, plan="p", count=2, machine=None, code=(), **more):
    made = report(result(index), shard=Shard(index=index, count=count, plan=plan, total=count, **dict(code)), **more)
    return made.model_copy(update={"environment": made.environment.model_copy(update=machine)})


@pytest.mark.parametrize(
    ("shards", "words"),
    [
        ([shard(1)], "2/2 is missing"),
        ([shard(1), shard(1), shard(2)], "1/2 is repeated"),
        ([shard(1), shard(2, torch="2.14.0")], "differ in packages"),
        ([shard(1), shard(2, edition=1)], "differ in edition"),
        ([shard(1), shard(2, machine={"python": "3.12.1"})], "differ in python"),
        ([shard(1), shard(2, machine={"platform": "linux-aarch64"})], "differ in platform"),
        ([shard(1), shard(2, plan="q")], "differ in selection"),
        ([shard(n, code={"source": {"acme.py": str(n)}}) for n in (1, 2)], "differ in acme.py"),
        ([shard(1), shard(2, code={"source": {"the corpus": "a"}})], "differ in the corpus"),
        ([shard(1), shard(2, complete=False)], "interrupted"),
        ([shard(1), MIXED], "not a shard"),
    ],
)
def test_merge_refuses(in_process, saved, tmp_path, shards, words):
    status, output = in_process("merge", *saved(*shards), "--out", "all.json")
    assert status == 2 and words in output and not (tmp_path / "all.json").exists()


def test_merged_shards_earn_a_badge(in_process, saved, tmp_path):
    assert in_process("merge", *saved(shard(2), shard(1)), "--out", "all.json")[0] == 0
    merged = Report.read(tmp_path / "all.json")
    assert (len(merged.results), merged.notes, merged.environment) == (2, [], shard(1).environment)
    assert in_process("badge", "all.json")[0] == 0


def test_shards_from_mixed_runners_merge_with_a_note(in_process, saved, tmp_path):
    narrow = {"python": "3.11.9", "cpu_features": ["avx2", "bf16"]}
    wide = {"python": "3.11.10", "cpu_features": ["avx512", "bf16", "fp16"]}
    shards = [shard(index, count=3, machine=machine) for index, machine in ((3, narrow), (2, wide), (1, narrow))]
    status, output = in_process("merge", *saved(*shards), "--out", "all.json")
    merged = Report.read(tmp_path / "all.json")
    assert status == 0 and (merged.environment.python, merged.environment.cpu_features) == ("3.11", ["bf16"])
    assert merged.notes == [
        "The shards differ in CPU features: avx2 bf16 in 1/3, 3/3; avx512 bf16 fp16 in 2/3.",
        "The shards differ in Python: 3.11.9 in 1/3, 3/3; 3.11.10 in 2/3.",
    ]
    assert all(note in output for note in merged.notes)


def test_shards_that_each_compiled_the_same_source_merge_with_a_note(in_process, saved):
    shards = [shard(n, code={"built": {"libacme.so": str(n)}}) for n in (1, 2)]
    status, output = in_process("merge", *saved(*shards), "--out", "all.json")
    assert status == 0 and "The shards differ in libacme.so" in output


def test_shards_share_out_every_job_evenly():
    costs = [30, 29, 1, *[2] * 30]
    shards = [split([(str(n), "t") for n in range(len(costs))], costs, f"{index}/4")[1] for index in (1, 2, 3, 4)]
    assert sorted(position for own in shards for position in own) == list(range(len(costs)))
    assert [sum(costs[position] for position in own) for own in shards] == [30] * 4


def test_junit_is_well_formed_and_counts():
    suite, other = ElementTree.fromstring(pages.junit([MIXED]))
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert "<img src=x" in suite.find("testcase/failure").text and "<img src=x" in other.get("name")


def test_markdown_keeps_text_as_text():
    from markdown_it import MarkdownIt

    rendered = MarkdownIt("commonmark").enable("table").render(pages.markdown([MIXED, MIXED]))
    assert not re.search("<(img|a|em|/script)[ >]", rendered) and "\x1b" not in rendered
    assert "<td>acme (2)</td>\n<td>50%</td>" in rendered and "&lt;img src=x" in rendered


def test_the_page_works_by_keyboard_in_chromium(tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    (tmp_path / "page.html").write_text(pages.html([MIXED]), encoding="utf-8")
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        assert page.locator("h2").all_inner_texts()[:3] == ["Support", "Causes", "Cases"]
        assert page.locator("#cases td button").all_inner_texts() == ["pass", "error", "wrong !", "blocked"]
        page.focus("#verdict")
        for key in ("Tab", "Tab", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        detail = page.inner_text("dialog[open]")
        assert "<img src=x" in detail and "rerun: rnn-conformance run --target a.py:t --case rnn/values/b" in detail
        page.keyboard.press("Escape")
        page.select_option("#verdict", "differs")
        assert page.inner_text("#count") == "1 of 3 cases"
        page.fill("#text", "nothing")
        assert page.locator("#cases tbody tr").count() == 0
        assert (page.title(), page.locator("img").count(), len(requests)) == ("RNN conformance", 0, 1)
