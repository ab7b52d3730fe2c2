"""Whether shims leave any usage worse than stock PyTorch does, on its defaults or with `allow_rnn`."""

from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from conformance.harness.core.verdicts import Verdict
from conformance.harness.runner.execution.child_call import ChildEnded, call_in_child, loading
from conformance.harness.runner.planning.settings import Settings

Outcome = tuple[Verdict, str]


class Attempt(NamedTuple):
    usage: str
    allow_rnn: bool

    def __str__(self) -> str:
        return f"{self.usage} {'with allow_rnn' if self.allow_rnn else 'on defaults'}"


def is_worse(with_shims: Verdict, without: Verdict) -> bool:
    """What was right must stay right, and a refusal must not become a wrong result or a crash."""
    if without == Verdict.PASS:
        return with_shims != Verdict.PASS
    return without == Verdict.ERROR and with_shims in (Verdict.WRONG, Verdict.CRASH)


def harmed_usages(references: list[str], settings: Settings) -> tuple[int, list[str]]:
    """How many usages ran on the chosen targets, and a line for each that is harmed."""
    attempts = call_in_child(_attempts, settings, seconds=settings.timeout)
    shimmed = _outcomes(attempts, references, settings.timeout)
    failed = [attempt for attempt in attempts if shimmed[attempt][0] != Verdict.PASS]
    stock = _outcomes(failed, [], settings.timeout)
    return len(attempts), [
        f"{attempt}: {shimmed[attempt][0]} (without shims: {stock[attempt][0]}): {shimmed[attempt][1]}"
        for attempt in failed
        if is_worse(shimmed[attempt][0], stock[attempt][0])
    ]


def _attempts(settings: Settings) -> list[Attempt]:
    from conformance.harness.runner.planning.selection import choose_targets, why_unavailable
    from conformance.shims.usages.catalog import USAGES

    targets = {target.name for target in choose_targets(settings).values() if not why_unavailable(target, "cpu")}
    return [
        Attempt(name, allow_rnn)
        for name, usage in USAGES.items()
        for allow_rnn in (False, True)
        if usage.target in targets and (not allow_rnn or (usage.inside and usage.target in ("compile", "inductor")))
    ]


def _outcomes(attempts: list[Attempt], references: list[str], seconds: float) -> dict[Attempt, Outcome]:
    """All in one process, or if that ends early, each in its own."""
    try:
        return call_in_child(_run, attempts, references, seconds=seconds) if attempts else {}
    except ChildEnded as error:
        if len(attempts) == 1:
            return {attempts[0]: (Verdict.CRASH, f"the process {error.how}")}
        return {attempt: _outcomes([attempt], references, seconds)[attempt] for attempt in attempts}


def _run(attempts: list[Attempt], references: list[str]) -> dict[Attempt, Outcome]:
    from conformance import shims
    from conformance.harness.pytorch import compat
    from conformance.shims.usages.catalog import USAGES

    block, outcomes = partial(shims.applied, *shims.resolve(*references)), {}
    for attempt in attempts:
        with loading("the usage"), compat.allow_rnn() if attempt.allow_rnn else nullcontext():
            outcomes[attempt] = USAGES[attempt.usage].outcome(block)
    return outcomes
