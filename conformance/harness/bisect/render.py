"""A bisection in words: its outlook, and its answer for the terminal and as Markdown for an upstream issue."""

import textwrap
from itertools import groupby

from conformance.harness.bisect.answer import Answer, Change, Sighting
from conformance.harness.bisect.builds import missing_days
from conformance.harness.bisect.commits import git_commands
from conformance.harness.bisect.search import most_steps
from conformance.harness.bisect.sources import Range
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.markdown import fenced, plain, table
from conformance.harness.report.text import printable, single_line


def outlook(found: Range, repeats: int) -> str:
    builds = found.builds
    return single_line(
        f"{len(builds)} builds, {builds[0].name} to {builds[-1].name}, from {found.origin}. The search tests the "
        f"oldest and the newest, takes up to {most_steps(len(builds))} steps for each change (more if a build cannot "
        f"be tested), and confirms it with {2 * repeats} more runs."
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
    subject = change.case if len(group) == 1 else f"{len(group)} cases"
    if question.target:
        subject += f" on {question.target}"
    if change.flaky:
        return f"{subject}: flaky. One build gave different verdicts, so the builds below may not be the cause"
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
        lines.append(f"cases: {', '.join(other.case for other in group)}; the messages are from the first case")
    for sighting in change.between:
        reason = sighting.message
        if sighting.verdict != Verdict.SKIPPED:
            reason = f"its verdict is {sighting.verdict}, which is neither the old nor the new one"
        lines.append(f"untested: {sighting.build}: {reason}")
    if change.missing_days:
        lines.append(f"no nightly on: {', '.join(map(str, change.missing_days))}")
    for _, side in _sides(change):
        if side.wavers:
            lines.append(f"flaky: {side.build} gave {side.verdict}, then {', '.join(side.again)}")
        lines += [f"note: with {side.build}, {note}" for note in side.notes]
    return lines


def _scope(answer: Answer) -> str:
    text = f"Tested {len(answer.probed)} of {len(answer.builds)} builds from {answer.source}."
    if answer.question.shims:
        text += f" Shims: {', '.join(answer.question.shims)}."
    if answer.unchanged:
        text += f" Cases with the same verdict on the oldest and the newest build: {len(answer.unchanged)}."
    if answer.skipped_at_an_end:
        text += f" Skipped on the oldest or the newest build: {', '.join(answer.skipped_at_an_end)}."
    return text


def terminal(answer: Answer) -> str:
    lines = []
    for group in _groups(answer):
        change = group[0]
        lines.append(single_line(_title(answer, group)))
        for label, side in _sides(change):
            lines.append(f"  {label}: {side.build}, commit {side.commit or 'unknown'}: {side.verdict}")
            lines += textwrap.indent(side.message, "    ").splitlines()
        lines += [f"  {single_line(remark)}" for remark in _remarks(group)]
        if change.compare:
            lines.append(f"  compare: {change.compare}")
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
        remarks = [plain(remark) for remark in _remarks(group)]
        if change.compare:
            remarks.append(f"compare: {change.compare}")
        lines += [*(f"- {remark}" for remark in remarks), ""] if remarks else []
        for _, side in _sides(change):
            if side.message:
                lines += [f"With {plain(side.build)}:", "", *fenced(side.message)]
        if not change.flaky:
            lines += ["To find the commit:", "", *fenced("\n".join(git_commands(answer.question, change)))]
    return printable("\n".join([*lines, plain(f"Found with rnn-conformance {answer.version}. {_scope(answer)}"), ""]))
