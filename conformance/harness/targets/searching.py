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

from conformance.harness.results.editions import PROGRAMS
from conformance.harness.results.outcome import Outcome
from conformance.harness.spec.case import Case, Tier
from conformance.harness.spec.grammar import ACTIONS, Recipe
from conformance.harness.spec.listing import listing
from conformance.harness.spec.strategies import UNHURRIED
from conformance.harness.targets.scripts import Player
from conformance.harness.targets.subject import Subject

# A property gets about this many seconds, by the target's `cost`, and between so many examples.
_SECONDS, _FEWEST, _MOST = 8, 3, 25
_SHRINKS_AN_EXAMPLE, _SCRIPT_STEPS = 8, 8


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

    def case_for(self, recipe: Recipe) -> Case:
        """Its tensors are those that the program gets under its own id."""
        self._shrinks -= self._smallest is not None
        if self._shrinks < 0:
            raise _Enough
        torch.compiler.reset()
        self._target.builds.clear()
        return self._case.but(config=recipe.config, id=PROGRAMS + recipe.label)

    @contextmanager
    def trying(self, remark: Callable[[], str]) -> Iterator[None]:
        """Shrinking must not slide from one verdict into another."""
        try:
            yield
        except Outcome as outcome:
            if outcome.verdict.counts_against and outcome.verdict == (self._smallest or outcome).verdict:
                outcome.message += f"\n{remark()}"
                self._smallest = outcome
                raise _Failed from None

    def conclude(self, test: Callable[[], Any]) -> None:
        __tracebackhide__ = True
        with suppress(_Failed, _Enough, Flaky):
            test()
        self._target.builds.clear()
        if self._smallest:
            raise self._smallest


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
        with search.trying(lambda: _told(recipe) if shown else f"with {recipe.config.label}"):
            check(drawn, recipe)
            target.demand_evidence()

    search.conclude(test)


def for_all_scripts(case: Case, target: Subject, recipes: st.SearchStrategy[Recipe]) -> None:
    """The same, with a state machine that chooses each action while the program is running."""
    __tracebackhide__ = True
    search = _Search(case, target)

    @seed(case.entropy)
    class Scripts(RuleBasedStateMachine):
        player: Player | None = None  # while its steps succeed

        @initialize(recipe=recipes)
        def start(self, recipe: Recipe) -> None:
            self.recipe = replace(recipe, actions="")
            with search.trying(str):
                self.player = Player(search.case_for(recipe), target, recipe)
            self.act("l")

        @rule(letter=st.sampled_from(ACTIONS))
        def step(self, letter: str) -> None:
            self.act(letter)

        def act(self, letter: str) -> None:
            if player := self.player:
                self.player, self.recipe = None, replace(self.recipe, actions=self.recipe.actions + letter)
                with search.trying(lambda: _told(self.recipe)):
                    player.act(letter)
                    self.player = player

        def teardown(self) -> None:
            if self.player:
                with search.trying(lambda: _told(self.recipe)):
                    self.player.finish()
                    target.demand_evidence()

    search.conclude(lambda: run_state_machine_as_test(Scripts, settings=search.settings))


def _told(recipe: Recipe) -> str:
    return f"with {PROGRAMS}{recipe.label}:\n{listing(recipe)}"
