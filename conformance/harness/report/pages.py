"""One report, or several side by side, as HTML, Markdown or JUnit XML."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from conformance.harness.core.verdicts import Score, Verdict
from conformance.harness.report.causes import causes_of
from conformance.harness.report.markdown import fenced, plain, table
from conformance.harness.report.report import Cause, Report, Result
from conformance.harness.report.support import Row, support_rows
from conformance.harness.report.templates import render
from conformance.harness.report.text import explain, headline, lead, qualifiers, single_line, versions

# A job summary on GitHub may hold 1 MiB.
_MARKDOWN_CAUSES, _MARKDOWN_DIFFERENCES = 20, 50
_OPEN_CAUSES = 5


@dataclass
class Column:
    """One target of one report."""

    title: str
    report: Report
    results: list[Result]
    score: Score
    wrong: int
    lead: str
    notes: list[str]
    versions: str
    causes: list[Cause]


def columns_of(reports: Sequence[Report]) -> list[Column]:
    groups = [(n, report, *item) for n, report in enumerate(reports, 1) for item in _targets_of(report).items()]
    uses, columns = Counter(name for _, _, name, _ in groups), []
    causes = [report.causes or causes_of(report) for report in reports]  # an older report has none
    for number, report, name, results in groups:
        total = report.score_of(name)
        partial = {
            "incomplete": not report.complete,
            "filtered": report.filtered,
            f"shard {report.shard}": report.shard,
        }
        notes = [*qualifiers(report, name, total), *(note for note, holds in partial.items() if holds)]
        notes += [f"{new} new in edition {report.edition}"] if (new := sum(result.new for result in results)) else []
        title = single_line(name if uses[name] == 1 else f"{name} ({number})")
        own = [cause for cause in causes[number - 1] if cause.target == name]
        columns.append(
            Column(
                title,
                report,
                results,
                total,
                report.silently_wrong(name),
                lead(report, name),
                notes,
                versions(report),
                own,
            )
        )
    return columns


def _targets_of(report: Report) -> dict[str, list[Result]]:
    """An incomplete report also has a column for each target that got no verdict."""
    if report.complete:
        return report.by_target()
    return {info.name: [] for info in report.targets} | report.by_target() or {"run": []}


def _warnings(columns: Sequence[Column]) -> list[str]:
    stopped = ", ".join(column.title for column in columns if not column.report.complete)
    return [f"Incomplete: the run of {stopped} stopped early, and some cases have no verdict."] if stopped else []


def _support(columns: Sequence[Column]) -> list[Row]:
    return support_rows([(column.results, column.report.edition) for column in columns])


def html(reports: Sequence[Report]) -> str:
    columns = columns_of(reports)
    cells: dict[str, list[object]] = defaultdict(lambda: [None] * len(columns))
    for index, column in enumerate(columns):
        for result in column.results:
            heading, _, detail = explain(column.report, result).partition("\n")
            cells[result.case][index] = [result.verdict, result.differs, heading, detail]
    shown: dict[str, object] = {"support": _support(columns), "open_causes": _OPEN_CAUSES, "verdicts": list(Verdict)}
    shown["warnings"] = _warnings(columns)
    return render("page.html", columns=columns, rows=list(cells.items()), **shown)


def junit(reports: Sequence[Report]) -> str:
    """A difference is a failure. A known failure is skipped, as pytest reports an expected one."""
    return render("junit.xml", columns=columns_of(reports), headline=headline, explain=explain)


def markdown(reports: Sequence[Report]) -> str:
    columns = columns_of(reports)
    lines = ["## RNN conformance", "", *(line for text in _warnings(columns) for line in (f"**{plain(text)}**", ""))]
    lines += table(
        ["Target", "Score", "Silently wrong", "Passed", "Level", "Notes"],
        [
            [
                c.title,
                c.report.shown_score(c.score),
                str(c.wrong),
                f"{c.score.passed}/{c.score.counted}",
                c.report.level,
                ", ".join(c.notes),
            ]
            for c in columns
        ],
    )
    lines += [*(f"- {plain(text)}" for text in dict.fromkeys(column.versions for column in columns)), ""]
    for column in (column for column in columns if column.causes):
        rows = [[str(len(c.cases)), c.verdict, c.summary, c.command] for c in column.causes[:_MARKDOWN_CAUSES]]
        lines += [f"### Causes on {plain(column.title)}", "", *table(["Cases", "Verdict", "Cause", "Smallest"], rows)]
        if more := len(column.causes) - len(rows):
            lines += [f"report.json has {more} more causes.", ""]
    lines += ["### Support", ""]
    if rows := [[row.name, *(", ".join([cell.text, *cell.apart]) for cell in row.cells)] for row in _support(columns)]:
        lines += table(["Profile or feature", *(column.title for column in columns)], rows)
    topics: dict[str, list[list[Verdict]]] = defaultdict(lambda: [[] for _ in columns])
    for index, column in enumerate(columns):
        for result in column.results:
            topics[result.topic][index].append(result.verdict)
    rows = [[topic, *(Score.of(verdicts).fraction for verdicts in cells)] for topic, cells in topics.items()]
    lines += table(["Topic", *(column.title for column in columns)], rows)
    different = [(column.report, result) for column in columns for result in column.results if result.differs]
    if different:
        lines += [f"### {len(different)} not as expected", ""]
        lines += [line for pair in different[:_MARKDOWN_DIFFERENCES] for line in fenced(explain(*pair))]
        if len(different) > _MARKDOWN_DIFFERENCES:
            lines += [f"The first {_MARKDOWN_DIFFERENCES} are shown.", ""]
    return "\n".join(lines)


FORMATS: dict[str, Callable[[Sequence[Report]], str]] = {"html": html, "markdown": markdown, "junit": junit}
