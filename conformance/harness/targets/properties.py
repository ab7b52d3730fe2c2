"""A property on a target: Hypothesis draws many programs in the case's own process, and shrinks one that fails."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from hypothesis import Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from conformance.harness.cases.axes import ACTIONS
from conformance.harness.cases.case import Case
from conformance.harness.cases.cover import program_case
from conformance.harness.cases.program_text import listing
from conformance.harness.cases.recipe import Recipe
from conformance.harness.cases.strategies import UNHURRIED
from conformance.harness.core.failure import Outcome, same_failure
from conformance.harness.core.needs import Tier
from conformance.harness.core.verdicts import Stage
from conformance.harness.report.editions import PROGRAMS
from conformance.harness.targets.programs import ProgramRun
from conformance.harness.targets.subject import Subject

# A property gets about this many seconds, by the target's `cost`, and between so many examples.
_SECONDS, _FEWEST, _MOST = 8, 3, 25
_SHRINKS_AN_EXAMPLE, _SCRIPT_STEPS = 8, 8
_BEFORE_A_VENDOR = (Stage.CAPTURE, Stage.EXPORT, Stage.VALIDATE)


class _Failed(Exception):
    pass


class _Enough(BaseException):
    """Not an Exception, so that Hypothesis lets it through."""


class _Search:
    def __init__(self, case: Case, target: Subject) -> None:
        self._case, self._target = case, target
        affordable = int(_SECONDS / max(target.target.cost, 1e-3)) if target.target.tier == Tier.ALL else 0
        examples = min(max(affordable, _FEWEST), _MOST)
        self.settings = settings(
            UNHURRIED,
            max_examples=examples,
            stateful_step_count=_SCRIPT_STEPS,
            phases=[Phase.generate, Phase.shrink],
            report_multiple_bugs=False,
            verbosity=Verbosity.quiet,
        )
        self._shrinks = examples * _SHRINKS_AN_EXAMPLE
        self._smallest: Outcome | None = None
        self._passed_over: Outcome | None = None
        self._passed = False

    def case_for(self, recipe: Recipe) -> Case:
        """Its tensors are those that the program gets under its own id."""
        self._shrinks -= self._smallest is not None
        if self._shrinks < 0:
            raise _Enough
        torch.compiler.reset()
        self._target.start_again()
        return self._case.but(config=recipe.config, id=PROGRAMS + recipe.label)

    @contextmanager
    def trying(self, drawn: Callable[[], Recipe], shown: bool = True) -> Iterator[None]:
        """Shrinking must not slide from one failure into another."""
        try:
            yield
        except Outcome as outcome:
            label = (recipe := drawn()).label
            told = f"{PROGRAMS}{label}:\n{listing(recipe)}" if shown else recipe.config.label
            outcome.failure = replace(outcome.failure, text=f"{outcome.failure.text}\nwith {told}")
            outcome.axes, outcome.program = (program_case(label).axes, label) if shown else ({}, None)
            # What PyTorch cannot hand to a vendor would end the search before it reached any fault of the vendor's.
            withheld = self._target.target.controls and outcome.failure.stage in _BEFORE_A_VENDOR
            if withheld or not outcome.verdict.counts_against:
                self._passed_over = self._passed_over or outcome
            elif same_failure(outcome.failure, (self._smallest or outcome).failure):
                self._smallest = outcome
                raise _Failed from None

    def vouch(self) -> None:
        """For a program that has run to its end."""
        self._target.demand_evidence()
        self._passed = True

    def conclude(self, test: Callable[[], Any]) -> None:
        __tracebackhide__ = True
        with suppress(_Failed, _Enough, Flaky):
            test()
        self._target.builds.clear()
        if outcome := self._smallest or (None if self._passed else self._passed_over):
            raise outcome


def for_all(
    case: Case, target: Subject, recipes: st.SearchStrategy[Recipe], check: Callable[[Case, Recipe], None], shown: bool
) -> None:
    """Ends with the verdict of the smallest recipe that fails `check`, and if it is to be `shown`, with its source."""
    __tracebackhide__ = True
    search = _Search(case, target)

    @seed(case.entropy)
    @search.settings
    @given(recipes)
    def test(recipe: Recipe) -> None:
        drawn = search.case_for(recipe)
        with search.trying(lambda: recipe, shown):
            check(drawn, recipe)
            search.vouch()

    search.conclude(test)


def for_all_scripts(case: Case, target: Subject, recipes: st.SearchStrategy[Recipe]) -> None:
    """The same, with a state machine that chooses each action while the program is running."""
    __tracebackhide__ = True
    search = _Search(case, target)

    @seed(case.entropy)
    class Scripts(RuleBasedStateMachine):
        program: ProgramRun | None = None  # while its steps succeed

        @initialize(recipe=recipes)
        def start(self, recipe: Recipe) -> None:
            self.recipe = replace(recipe, actions="")
            with search.trying(lambda: recipe):
                self.program = ProgramRun(search.case_for(recipe), target, recipe)
            self.act("l")

        @rule(letter=st.sampled_from(ACTIONS))
        def step(self, letter: str) -> None:
            self.act(letter)

        def act(self, letter: str) -> None:
            if program := self.program:
                self.program, self.recipe = None, replace(self.recipe, actions=self.recipe.actions + letter)
                with search.trying(lambda: self.recipe):
                    program.act(letter)
                    self.program = program

        def teardown(self) -> None:
            if self.program:
                with search.trying(lambda: self.recipe):
                    self.program.finish()
                    search.vouch()

    search.conclude(lambda: run_state_machine_as_test(Scripts, settings=search.settings))
