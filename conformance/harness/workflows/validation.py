"""`validate`: holding a shim to its claims. Its cases run without and with it, then the rest, programs and usages."""

import itertools
import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rich.console import Console

from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Level, Verdict
from conformance.harness.report.report import Result
from conformance.harness.report.terminal import plain_console
from conformance.harness.report.text import headline, printable
from conformance.harness.runner.execution.child_call import call_in_child
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.execution.scheduler import Scheduler, worker_count
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.workflows.harm import HarmSearch, RunUnder, chosen_programs
from conformance.harness.workflows.harmed_usages import harmed_usages

_SHOWN, _SHRUNK = 20, 3


class Programs(NamedTuple):
    """How many of each kind a target gets. The settings have the seed that chooses them."""

    settings: Settings
    frozen: int
    drawn: int
    usages: bool = True


@dataclass
class ShimTrial:
    """What one shim is to be tried on."""

    name: str
    references: list[str]  # they turn on the shims that it needs, and last the shim itself
    names: list[str]  # of the same
    claims: bool  # one that only saves time has none
    claimed: list[Job]
    others: list[Job]


@dataclass
class Effect:
    """What one shim did. The results in the lists are those with the shim on."""

    claimed: int = 0
    fixed: list[Result] = field(default_factory=list)
    unfixed: list[Result] = field(default_factory=list)
    broken: list[Result] = field(default_factory=list)

    @property
    def holds(self) -> bool:
        return not self.unfixed and not self.broken

    @property
    def summary(self) -> str:
        wrongs = {"does not fix": self.unfixed, "breaks these": self.broken}
        if faults := [f"{words} {len(results)}" for words, results in wrongs.items() if results]:
            return " and ".join(faults)
        if not self.claimed:
            return "none of its cases can be tested here"
        return f"fixes {len(self.fixed)}" if self.fixed else "no longer needed on this torch"


def validate_shims(references: list[str], claimed: Settings, rest: Settings, workers: str, programs: Programs) -> bool:
    """Prints what each shim does, and returns whether all hold. No reference means every built-in shim."""
    count, console = worker_count(workers), plain_console(soft_wrap=True)
    trials = call_in_child(_trials, references or ["all"], claimed, rest, seconds=claimed.timeout)
    if (idle := [t.name for t in trials if t.claims and not t.claimed]) and (
        references or not (claimed.target or claimed.case)
    ):
        raise UsageError(f"The shim {idle[0]} claims none of the selected cases. Check its claims.")
    done: dict[str, Result] = {}
    verdicts = itertools.count(1)
    with console.status("") as status, Scheduler(claimed.forks, count) as scheduler:

        def run_under(jobs: Sequence[Job], shims: list[str]) -> list[Result]:
            keys = [job.but(shims=shims).model_dump_json() for job in jobs]
            new = [key for key in dict.fromkeys(keys) if key not in done]
            results = scheduler.run(
                [Job.model_validate_json(key) for key in new], lambda: status.update(f"{next(verdicts)} verdicts")
            )
            done.update(zip(new, results, strict=True))
            return [done[key] for key in keys]

        holds = True
        for trial in trials:
            if trial.claims and not trial.claimed:
                console.print(f"{trial.name}: not validated, as it claims none of the selected cases")
                continue
            _tell(console, trial, effect := _effect(trial, run_under))
            holds = holds and effect.holds
        # All together, as a user has them. A harm is then traced to one.
        on = dict(pair for trial in trials for pair in zip(trial.names, trial.references, strict=True))
        jobs = call_in_child(
            chosen_programs,
            programs.settings,
            programs.frozen,
            programs.drawn,
            seconds=claimed.timeout + programs.drawn,
        )
        inquiry = HarmSearch(list(on.values()), list(on), programs.settings, run_under)
        holds = (not jobs or _does_no_harm(console, inquiry, jobs)) and holds
        return (not programs.usages or _harms_no_usage(console, inquiry)) and holds


def _trials(references: list[str], claimed: Settings, rest: Settings) -> list[ShimTrial]:
    from conformance import shims
    from conformance.harness.runner.planning.environment import check_device
    from conformance.harness.runner.planning.selection import choose_shims, choose_targets, select_jobs
    from conformance.shims.mechanism.registry import BUILTIN, expand

    candidates, others = (select_jobs(settings, choose_targets(settings)) for settings in (claimed, rest))
    check_device(claimed.device)
    # By name, so that one which this torch cannot take is an error, and is not left out.
    references = [name for word in references for name in (BUILTIN if word.lower() == "all" else [word])]
    choose_shims(references)
    asked = {shim: shim.name if shim.name in BUILTIN else word for word in references for shim in expand(word)}
    trials = []
    for shim in asked:
        chain = shims.resolve(shim, among=list(asked))
        on, names = [asked.get(each, each.name) for each in chain], [each.name for each in chain]
        own = [job for job in candidates if shim.covers(*job.key)]
        if shim.claims and not own:  # the slow targets get few cases below the full level
            full = claimed.model_copy(update={"level": Level.FULL})
            own = [job for job in select_jobs(full, choose_targets(full)) if shim.covers(*job.key)]
        rest_of = [job for job in others if not shim.covers(*job.key)]
        trials.append(ShimTrial(shim.name, on, names, bool(shim.claims), own, rest_of))
    return trials


def _effect(trial: ShimTrial, run_under: RunUnder) -> Effect:
    """Without the shim, those that it needs still stay on."""
    jobs, effect = trial.claimed + trial.others, Effect()
    # A case that is not claimed and passes tells nothing more.
    telling = [
        (job, result, index < len(trial.claimed))
        for index, (job, result) in enumerate(zip(jobs, run_under(jobs, trial.references), strict=True))
        if result.verdict != Verdict.SKIPPED and (index < len(trial.claimed) or result.verdict != Verdict.PASS)
    ]
    without = run_under([job for job, _, _ in telling], trial.references[:-1])
    for (_, result, promised), before in zip(telling, without, strict=True):
        was, now = before.verdict == Verdict.PASS, result.verdict == Verdict.PASS
        effect.claimed += promised
        if was and not now:
            effect.broken.append(result)
        elif promised and not was:
            (effect.fixed if now else effect.unfixed).append(result)
    return effect


def _tell(console: Console, trial: ShimTrial, effect: Effect) -> None:
    scope = f"{effect.claimed} claimed cases and {len(trial.others)} others were run"
    summary = effect.summary if trial.claims or not effect.holds else "claims no case, and breaks none"
    console.print(printable(f"{trial.name}: {summary} ({scope})"))
    for label, results in (("does not fix", effect.unfixed), ("breaks", effect.broken)):
        for result in results[:_SHOWN]:
            console.print(f"  {label} {headline(result)}: {printable(result.message.partition(chr(10))[0])}")
        if len(results) > _SHOWN:
            console.print(f"  {label} {len(results) - _SHOWN} more")


def _does_no_harm(console: Console, inquiry: HarmSearch, programs: list[Job]) -> bool:
    harmed = inquiry.harmed(programs)
    finding = f"{len(harmed)} are harmed" if harmed else "no harm"
    console.print(f"programs: {finding} ({len(programs)} were run, with seed {inquiry.settings.seed})")
    for job in harmed[:_SHOWN]:
        console.print(printable(f"  {job.case} on {job.target}"))
    explained = [(job, inquiry.explained(job)) for job in harmed[:_SHRUNK]]
    for job, harm in {(harm.result.case, job.target): (job, harm) for job, harm in explained}.values():
        found, shims = harm.result, (f"--shim={reference}" for reference in inquiry.references)
        rerun = shlex.join(["--target", job.setup.reference, *shims, "--case", found.case, f"--seed={found.seed}"])
        lines = [found.message, f"without shims: {harm.without}", found.program, f"rerun: rnn-conformance run {rerun}"]
        console.print(printable(f"{harm.shim}: harms, at the smallest, ") + headline(found))
        console.print(printable(textwrap.indent("\n".join(filter(None, lines)), "  ")))
    return not harmed


def _harms_no_usage(console: Console, inquiry: HarmSearch) -> bool:
    count, harmed = harmed_usages(inquiry.references, inquiry.settings)
    if count:
        console.print(f"usages: {f'{len(harmed)} are harmed' if harmed else 'no harm'} ({count} were run)")
    for line in harmed:
        console.print(printable("  " + line.partition("\n")[0]))
    return not harmed
