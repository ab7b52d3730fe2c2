"""A run as a person sees it in a terminal."""

from collections import Counter, defaultdict

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from conformance.harness.core.verdicts import Score, Verdict
from conformance.harness.report.profiles import PROFILES, profile_scores
from conformance.harness.report.report import Report, operator_score
from conformance.harness.report.text import cause_line, explain, lead, printable, single_line, versions

_PLAIN_PROGRESS_LINES = 10
_CAUSES = 20  # shared among the targets


def plain_console(**options: object) -> Console:
    """A console that never reads markup in what it prints."""
    return Console(markup=False, highlight=False, emoji=False, **options)  # type: ignore[arg-type]


def header(report: Report) -> list[str]:
    environment = report.environment
    lines = [
        f"rnn-conformance {report.version}, level {report.level}, device {environment.device}",
        f"Python {environment.python}, {versions(report)}",
        f"CPU features: {', '.join(environment.cpu_features) or 'none detected'}",
    ]
    lines += [f"{info.name} declares: {', '.join(info.declared)}" for info in report.targets if info.declared]
    lines += [f"{info.name} is {info.narrowed}" for info in report.targets if info.narrowed and not info.builtin]
    if report.shard:
        lines.append(f"Shard {report.shard}")
    if report.shims:
        lines.append(f"Shims: {', '.join(report.shims)}")
    return [printable(line) for line in lines + [f"Note: {note}" for note in report.notes]]


class ProgressBar:
    """A live bar on a terminal, and a line for every tenth of the work in a log."""

    def __init__(self, console: Console, total: int, done: int = 0, live: bool = True) -> None:
        self._console, self._total, self._done = console, total, done
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        self._bar = Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False)
        self._task = self._bar.add_task("", total=total, completed=done)
        if console.is_terminal and live:
            self._bar.start()

    def advance(self) -> None:
        self._done += 1
        self._bar.advance(self._task)
        filled, before = (done * _PLAIN_PROGRESS_LINES // self._total for done in (self._done, self._done - 1))
        if filled > before and not self._console.is_terminal:
            self._console.print(f"[{'#' * filled:{_PLAIN_PROGRESS_LINES}}] {self._done}/{self._total}")

    def close(self) -> None:
        if self._console.is_terminal:
            self._bar.stop()


def print_summary(console: Console, report: Report, *, differences: bool = True) -> None:
    for name in report.by_target():
        if report.score_of(name).counted or report.silently_wrong(name):
            console.print(single_line(f"{name}: {lead(report, name)}"), style="bold", soft_wrap=True)
    _print_causes(console, report)
    _print_scores(console, report)
    _print_profiles(console, report)
    different = [result for result in report.results if result.differs]
    # A run of one case is somebody following a rerun command, who wants the message even for a known failure.
    alone = [result for result in report.results if result.message] if len(report.results) == 1 else []
    new = [result for result in report.results if result.new and result.verdict != Verdict.PASS]
    for result in (new + different or alone) if differences else []:
        console.print("\n" + explain(report, result), soft_wrap=True)
    tally = Counter(result.verdict for result in report.results)
    counts = ", ".join(f"{tally[verdict]} {verdict}" for verdict in Verdict if tally[verdict])
    console.print(f"\n{len(report.results)} verdicts: {counts or 'none'}.")
    if new:
        what = "cases or artifacts" if any(result.repaired for result in new) else "cases"
        console.print(f"Failures of {what} that are newer than the baseline: {len(new)}. They do not fail the run.")
    if unblocked := sum(result.new and result.verdict == Verdict.PASS for result in report.results):
        console.print(f"Blocked in the baseline, and passing on a repaired artifact: {unblocked}.")
    for name in report.only_blocked():
        words = f"Nothing was learned about {name}: its cases are blocked, which means that they fail without it too."
        console.print(printable(words), style="bold red")
    if different:
        console.print(f"Not as expected: {len(different)}.", style="bold red")
    elif report.results and tally[Verdict.SKIPPED] == len(report.results):
        console.print("Nothing was tested: every case was skipped.", style="bold yellow")
    elif report.complete and not report.only_blocked():
        console.print(f"All {'other ' if new else ''}verdicts are as expected.", style="bold green")
    if not report.complete:
        console.print("The run is incomplete: it stopped early, and some cases have no verdict.", style="bold red")


def _cell(tally: Score) -> Text:
    if not tally.counted:
        return Text(tally.fraction, style="dim")
    style = "green" if tally.passed == tally.counted else "yellow" if tally.passed else "red"
    return Text(tally.fraction, style=style)


def _table(corner: str, targets: list[str]) -> Table:
    table = Table(corner, box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    for name in targets:
        table.add_column(Text(printable(name)), justify="right")
    return table


def _print_scores(console: Console, report: Report) -> None:
    cells: dict[tuple[str, str], list[Verdict]] = defaultdict(list)
    by_target = report.by_target()
    for result in report.results:
        cells[result.topic + ("" if result.scored else "*"), result.target].append(result.verdict)
    topics = list(dict.fromkeys(topic for topic, _ in cells))
    names = list(by_target)
    for group in _fit(names, console.width - max(map(len, topics), default=0) - 2):
        table = _table("topic", group)
        for topic in topics:
            if any((topic, name) in cells for name in group):
                table.add_row(topic, *(_cell(Score.of(cells.get((topic, name), []))) for name in group))
        table.add_section()
        totals = [report.score_of(name) for name in group]
        table.add_row("score", *map(report.shown_score, totals), style="bold")
        nodes = [operator_score(by_target[name]) for name in group]
        if any(total.counted for total in nodes):
            table.add_row(
                "ONNX operator score",
                *(report.shown_score(total) if total.counted else "-" for total in nodes),
                style="bold",
            )
        for apart in ("blocked", "skipped"):
            if any(getattr(total, apart) for total in totals):
                table.add_row(apart, *(str(getattr(total, apart)) for total in totals))
        console.print(table)
    if any(topic.endswith("*") for topic in topics):
        console.print("* not scored: random cases, cases with no specified answer, and your own models\n")


def _fit(names: list[str], width: int) -> list[list[str]]:
    """Column names in groups that each fit the width."""
    groups: list[list[str]] = []
    for name in names:
        if not groups or sum(max(len(other), 7) + 2 for other in [*groups[-1], name]) > width:
            groups.append([])
        groups[-1].append(name)
    return groups


def _print_profiles(console: Console, report: Report) -> None:
    """Only those that some target has run whole."""
    scores = {name: profile_scores(results, report.edition) for name, results in report.by_target().items()}
    whole = {name: {key: each for key, each in own.items() if each.whole} for name, own in scores.items()}
    for group in _fit([name for name in whole if whole[name]], console.width - max(map(len, PROFILES)) - 2):
        table = _table("profile", group)
        for profile in PROFILES:
            if any(profile in whole[name] for name in group):
                table.add_row(profile, *(whole[n][profile].percent if profile in whole[n] else "-" for n in group))
        console.print(table)


def _print_causes(console: Console, report: Report) -> None:
    targets = report.by_target()
    shown = max(_CAUSES // max(len(targets), 1), 2)
    for name in targets:
        if causes := [cause for cause in report.causes if cause.target == name]:
            console.print(
                printable(f"\nCauses of failures on {name}, each with a command for its smallest case"), style="bold"
            )
        for cause in causes[:shown]:
            console.print(f"  {cause_line(cause)}", soft_wrap=True)
            console.print(printable(f"    {cause.command}"), style="dim", soft_wrap=True)
        if rest := causes[shown:]:
            cases = sum(len(cause.cases) for cause in rest)
            console.print(f"  report.json has {len(rest)} more causes, with {cases} cases.")
