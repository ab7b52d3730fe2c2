"""Which RNN of a model fails on its own, and the smallest case of the suite that fails as it does."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from conformance.harness.cases.case import Case
from conformance.harness.cases.catalog import catalog, find
from conformance.harness.cases.config import Config
from conformance.harness.core.adapter import Target
from conformance.harness.core.failure import Outcome, same_failure
from conformance.harness.core.needs import Need
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.editions import DRAWN
from conformance.harness.report.try_record import Culprit
from conformance.harness.targets.requirement import call_requirement
from conformance.harness.targets.subject import Subject
from conformance.harness.usermodel.cases import PREPARATIONS
from conformance.harness.usermodel.eager_trace import RnnCall
from conformance.harness.usermodel.linear_layers import with_linear_layers
from conformance.harness.usermodel.single_rnn import Parts
from conformance.harness.usermodel.user_model import UserModel

_DIRECTIONS = ("forward", "reverse")
_MOST_OF_A_TOPIC = 6


class CulpritSearch:
    """Of one failing case, whose argument is the user's model."""

    def __init__(self, case: Case, target: Target) -> None:
        self._case, self._target = case, target
        self._given: UserModel = case.arguments["given"]

    def culprit(self) -> Culprit | None:
        """The first in the order of the calls."""
        if (failure := self._failure_of(self._given)) is None:
            return None
        calls = PREPARATIONS[self._case.name](self._given, self._case.generator).seen.rnns
        for name, call in calls.items():
            parts = Parts(call, getattr(self._given.model.get_submodule(name), "dropout", 0))
            if (own := self._failure_of(parts.whole())) and _alike(own, failure):
                found = Culprit(module=name, description=repr(call.module), similar=self._similar(call, parts, own))
                return found if call.is_cell or own.verdict != Verdict.WRONG else self._narrowed(found, parts)
        with suppress(TypeError):
            if self._failure_of(replace(self._given, model=with_linear_layers(self._given.model))) is None:
                for name, call in calls.items():
                    only = replace(self._given, model=with_linear_layers(self._given.model, but_for=[name]))
                    if _alike(self._failure_of(only), failure):
                        return Culprit(module=name, description=repr(call.module), alone=False)
        return None

    def _narrowed(self, found: Culprit, parts: Parts) -> Culprit:
        """If no layer is wrong without the others, the first final state that is wrong in the stack tells."""
        directions = parts.config.directions
        stacked = ((*divmod(row, directions), parts.whole(row)) for row in range(parts.config.layers * directions))
        for rows in (parts.rows(), stacked):
            for layer, direction, given in rows:
                if (failure := self._failure_of(given)) and failure.verdict == Verdict.WRONG:
                    return found.model_copy(update={"layer": layer, "direction": _DIRECTIONS[direction]})
        return found

    def _similar(self, call: RnnCall, parts: Parts, failure: Outcome) -> str | None:
        def fails_alike(case: Case | None) -> bool:
            own = self._failure(case) if case else None
            # A large call gets no diagnosis.
            return own is not None and _alike(own, failure) and len({own.diagnosis, failure.diagnosis} - {None}) < 2

        config = parts.config.but(dropout=0)
        if not call.is_cell and fails_alike(_drawn(config)):
            while simpler := next((other for other in _simpler(config) if fails_alike(_drawn(other))), None):
                config = simpler
            return next(name for name in (f"rnn/values/{config.label}", DRAWN + config.label) if find(name))
        return next((case.id for case in self._neighbours(call, parts.config) if fails_alike(case)), None)

    def _neighbours(self, call: RnnCall, config: Config) -> Iterator[Case]:
        """The smallest cases of the topics that this RNN's use touches."""
        topics = {
            "rnn/cells/": call.is_cell,
            "rnn/packed/": not isinstance(call.input, torch.Tensor),
            "rnn/dynamic/": Need.DYNAMIC in self._case.needs,
            "rnn/dropout/": Need.GRADIENTS in self._case.needs and config.dropout,
            "rnn/gradients/": Need.GRADIENTS in self._case.needs,
        }
        taken = [c for c in catalog().values() if c.config.kind == config.kind and c.needs in self._target.expresses]
        for topic in (topic for topic, touched in topics.items() if touched):
            own = [case for case in taken if case.id.startswith(topic)]
            own.sort(key=lambda case: case.config.length * case.config.layers * case.config.directions)
            yield from own[:_MOST_OF_A_TOPIC]

    def _failure_of(self, given: UserModel) -> Outcome | None:
        return self._failure(self._case.but(arguments={"given": given}))

    def _failure(self, case: Case) -> Outcome | None:
        """None for a pass, and for whatever keeps the case from being tried."""
        torch.compiler.reset()
        try:
            call_requirement(case.but(seed=self._case.seed, device=self._case.device), Subject(self._target), False)
        except Outcome as outcome:
            return outcome if outcome.verdict in (Verdict.WRONG, Verdict.ERROR) else None
        except Exception:
            return None
        return None


def _alike(one: Outcome | None, other: Outcome) -> bool:
    return one is not None and same_failure(one.failure, other.failure)


def _drawn(config: Config) -> Case | None:
    with suppress(Exception):  # it cannot run, or is past a limit
        return find(DRAWN + config.label)
    return None


def _simpler(config: Config) -> Iterator[Config]:
    """Towards the core matrix: all at once, and then one axis at a time."""
    plain = Config(config.kind)
    changed = [name for name, value in vars(plain).items() if value != vars(config)[name]]
    yield from [plain] if changed else []
    yield from (config.but(**{name: vars(plain)[name]}) for name in changed)
    yield from [config.but(layers=2)] if config.layers > 2 else []
