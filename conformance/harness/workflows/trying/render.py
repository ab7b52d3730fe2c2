"""A trial as a person sees it in a terminal."""

import json
import textwrap
from collections import defaultdict
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from conformance.harness.core.failure import without_details
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.report import Report
from conformance.harness.report.text import printable
from conformance.harness.report.try_record import Finding, Trial
from conformance.harness.workflows.trying.artifacts import calling_code

_MESSAGE_LINES = 2
_STYLES = {Verdict.PASS: "green", Verdict.SKIPPED: "dim", Verdict.BLOCKED: "yellow"}


def print_trial(console: Console, trial: Trial, stock: Report, shimmed: Report, compiling: set[str]) -> None:
    """`compiling` are the targets that go through `torch.compile`."""
    console.print(_table(stock, shimmed))
    console.print("The fewest shims for each route", style="bold")
    width = max((len(printable(name)) for name in trial.needs), default=0)
    for name, needs in trial.needs.items():
        remark = "  # for inference only: its gradients fail" if name in trial.inference_only else ""
        console.print(f"  {printable(name):{width}}  {_line(needs, name in compiling)}{remark}", soft_wrap=True)
    for note in (note for note in trial.notes if note not in stock.notes):
        console.print(printable(f"Note: {note}"), soft_wrap=True)
    if trial.ranges:
        console.print("\nThe sizes at which each file is right", style="bold")
    for name, sizes in trial.ranges.items():
        console.print(f"  {printable(name):{width}}  {printable(sizes)}", soft_wrap=True)
    groups: dict[tuple[object, ...], list[Finding]] = defaultdict(list)
    for finding in trial.findings:
        group = groups[
            finding.summary,
            finding.line or finding.whose == "known fault" or without_details(finding.message),
            finding.command,
        ]
        if not any((other.target, other.case) == (finding.target, finding.case) for other in group):
            group.append(finding)
    for group in groups.values():
        console.print("\n" + printable(_heading(group)), style="bold", soft_wrap=True)
        console.print(printable(textwrap.indent("\n".join(_details(group[0])), "  ")), soft_wrap=True)


def print_files(console: Console, trial: Trial, out: Path) -> None:
    """The code is not indented, so that it can be pasted."""
    for name, path in trial.artifacts.items():
        console.print(printable(f"\nSaved {out / path} for {name}. Call it like this:\n"), style="bold", soft_wrap=True)
        console.print(calling_code(out / path), end="", soft_wrap=True)
    for name, why in trial.unsaved.items():
        first, *rest = why.splitlines()
        console.print(printable(f"\nNo file for {name}: {first}"), style="bold", soft_wrap=True)
        for line in rest:
            console.print(printable(f"  {line}"), soft_wrap=True)
    if not trial.artifacts and not trial.unsaved:
        console.print("\nNone of these targets makes a file. Add --target export or --target onnx.", soft_wrap=True)


def _table(stock: Report, shimmed: Report) -> Table:
    cases = list(dict.fromkeys(result.case for result in stock.results))
    table = Table("\nroute", box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    for side in ("stock", "shimmed"):
        for place, case in enumerate(cases):
            table.add_column(f"{'' if place else side}\n{case.rpartition('/')[2]}", no_wrap=True)
    verdicts = [{(each.target, each.case): each.verdict for each in report.results} for report in (stock, shimmed)]
    for name in stock.by_target():
        row = [side.get((name, case)) for side in verdicts for case in cases]
        cells = [Text(verdict, style=_STYLES.get(verdict, "red")) if verdict else "-" for verdict in row]
        table.add_row(Text(printable(name)), *cells)
    return table


def _line(needs: list[str] | None, compiles: bool) -> str:
    """The compile routes let Dynamo capture RNNs, which it does not do unasked."""
    if needs is None:
        return "no shims make it work"
    statements = ["torch._dynamo.config.allow_rnn = True"] if compiles else []
    if not needs:
        return "none" + "".join(f", but set {statement}" for statement in statements)
    return "; ".join(
        [f"from conformance import shims; shims.install({', '.join(map(json.dumps, needs))})", *statements]
    )


def _heading(group: list[Finding]) -> str:
    cases: dict[str, list[str]] = defaultdict(list)
    for finding in group:
        cases[f"{finding.target} with shims" if finding.shimmed else finding.target].append(
            finding.case.rpartition("/")[2]
        )
    return ", ".join(f"{target} ({', '.join(names)})" for target, names in cases.items())


def _details(finding: Finding) -> list[str]:
    first, *rest = finding.message.splitlines()[:_MESSAGE_LINES] or [""]
    own = [finding.line] if finding.line else rest if finding.whose != "known fault" else []
    lines = [finding.summary, f"{finding.verdict}: {first}", *(line for line in own if line not in finding.summary)]
    if finding.command:
        lines += [
            "The smallest case of the suite that fails in the same way, with none of your code or weights:",
            f"  {finding.command}",
        ]
    return lines
