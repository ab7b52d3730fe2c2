"""A bisection in words: its outlook, and its answer for the terminal and as Markdown for an upstream issue."""

import textwrap
from itertools import groupby

from conformance.harness.results.markdown import fenced, plain, table
from conformance.harness.results.text import printable, single_line
from conformance.harness.results.verdicts import Verdict
from conformance.harness.workflows.bisect.answer import Answer, Change, Sighting
from conformance.harness.workflows.bisect.builds import missing_days
from conformance.harness.workflows.bisect.commits import git_commands
from conformance.harness.workflows.bisect.search import most_steps
from conformance.harness.workflows.bisect.sources import Range


def outlook(found: Range, repeats: int) -> str:
    builds = found.builds
    return single_line(
        f"{len(builds)} builds, {builds[0].name} to {builds[-1].name}, from {found.origin}. One change takes up to "
        f"{most_steps(len(builds))} steps if none is skipped, plus 2 for the ends and {2 * repeats} to confirm."
    )


def dry_run(found: Range, repeats: int) -> str:
    lines = [single_line(build.name) for build in found.builds]
    if days := missing_days(found.builds):
        lines.append(f"No nightly on: {', '.join(map(str, days))}")
    return "\n".join([*lines, outlook(found, repeats)])


def _groups(answer: Answer) -> list[list[Change]]:
    """Cases that changed in the same way at the same build are told together."""

    def key(change: Change) -> tuple[object, ...]:
        ends = answer.builds.index(change.first_new), answer.builds.index(change.last_old)
        return *ends, change.old.verdict, change.new.verdict, change.flaky

    return [list(group) for _, group in groupby(sorted(answer.changes, key=key), key)]


def _title(answer: Answer, group: list[Change]) -> str:
    change, question = group[0], answer.question
    subject = (change.case if len(group) == 1 else f"{len(group)} cases") + f" on {question.target}" * bool(
        question.target
    )
    if change.flaky:
        return f"{subject}: flaky, so the builds below are not to be trusted"
    kind = (
        "fixed"
        if change.new.verdict == Verdict.PASS
        else "regressed"
        if change.old.verdict == Verdict.PASS
        else "changed"
    )
    where = "between" if change.untested else "in"
    builds = f"{change.last_old} and {change.first_new}" if change.untested else change.first_new
    return f"{subject}: {kind} from {change.old.verdict} to {change.new.verdict} {where} {question.package} {builds}"


def _sides(change: Change) -> list[tuple[str, Sighting]]:
    return [("last old", change.old), ("first new", change.new)]


def _remarks(group: list[Change]) -> list[str]:
    change, lines = group[0], []
    if len(group) > 1:
        lines.append(f"cases: {', '.join(other.case for other in group)}; the messages are those of the first")
    for sighting in change.between:
        reason = (
            sighting.message if sighting.verdict == Verdict.SKIPPED else f"it gives a third verdict, {sighting.verdict}"
        )
        lines.append(f"untested: {sighting.build}: {reason}")
    if change.missing_days:
        lines.append(f"no nightly on: {', '.join(map(str, change.missing_days))}")
    for _, side in _sides(change):
        lines += [f"flaky: {side.build} gave {side.verdict}, then {', '.join(side.again)}"] * side.wavers
        lines += [f"note: with {side.build}, {note}" for note in side.notes]
    return lines


def _scope(answer: Answer) -> str:
    text = f"Probed {len(answer.probed)} of {len(answer.builds)} builds from {answer.source}."
    text += f" Shims: {', '.join(answer.question.shims)}." * bool(answer.question.shims)
    text += f" Cases that agree at both ends: {len(answer.unchanged)}." * bool(answer.unchanged)
    return text + f" Skipped at an end: {', '.join(answer.skipped_at_an_end)}." * bool(answer.skipped_at_an_end)


def terminal(answer: Answer) -> str:
    lines = []
    for group in _groups(answer):
        change = group[0]
        lines.append(single_line(_title(answer, group)))
        for label, side in _sides(change):
            lines.append(f"  {label}: {side.build}, commit {side.commit or 'unknown'}: {side.verdict}")
            lines += textwrap.indent(side.message, "    ").splitlines()
        lines += [f"  {single_line(remark)}" for remark in _remarks(group)]
        lines += [f"  compare: {change.compare}"] * bool(change.compare)
        if not change.flaky:
            lines += [f"  to find the commit, in a checkout of {answer.question.package}:"]
            lines += [f"    {command}" for command in git_commands(answer.question, change)]
        lines.append("")
    return printable("\n".join([*lines, _scope(answer)]))


def markdown(answer: Answer) -> str:
    lines = []
    for group in _groups(answer):
        change = group[0]
        lines += [f"## {plain(_title(answer, group))}", ""]
        rows = [[label, side.build, side.commit or "unknown", side.verdict] for label, side in _sides(change)]
        lines += table(["", "Build", "Commit", "Verdict"], rows)
        remarks = [*map(plain, _remarks(group)), *[f"compare: {change.compare}"] * bool(change.compare)]
        lines += [*(f"- {remark}" for remark in remarks), ""] if remarks else []
        for _, side in _sides(change):
            lines += [f"With {plain(side.build)}:", "", *fenced(side.message)] * bool(side.message)
        if not change.flaky:
            lines += ["To find the commit:", "", *fenced("\n".join(git_commands(answer.question, change)))]
    return printable("\n".join([*lines, plain(f"Found with rnn-conformance {answer.version}. {_scope(answer)}"), ""]))
