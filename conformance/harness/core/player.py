"""The one player of traces: for a live run, a corpus, `judge` and a bug report."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from conformance.harness.core.adapter import Adapter, Run, load_file
from conformance.harness.core.compare import WrongValues, compare
from conformance.harness.core.failure import (
    Failure,
    Kind,
    Mismatch,
    Outcome,
    attempt,
    failed,
    in_target,
    require,
    stages,
)
from conformance.harness.core.trace import Backward, Call, Check, Edit, Load, Step, Update
from conformance.harness.core.values import Flat, as_array, contents, is_tensor, leaves, outline
from conformance.harness.core.verdicts import Stage


class Player:
    """Each step returns, or raises an `Outcome`.

    `load` gives an object with a method `call(step)`, and if the trace trains, `backward(step, call, results)` and
    `update(step)`. `listener` is told of each step before it is taken, so that a crash loses none.
    """

    def __init__(self, load: Callable[[Load], Any] | None = None) -> None:
        self._load = load
        self.listener: Callable[[int, Step], None] = lambda place, step: None
        self.steps: list[Step] = []
        self.calls = 0  # in all its traces
        self.failed = False  # whether the last of them did
        self.returned: dict[int, Any] = {}  # by the place of the step
        #: The error and the limit of the check that came closest to its limit, among those that passed.
        self.closest: tuple[float, int] | None = None

    def forget(self) -> None:
        """Begin another trace."""
        self.steps, self.returned = [], {}

    def place_of(self, results: Any) -> int | None:
        """Of the step that returned this very object."""
        return next((place for place in reversed(self.returned) if self.returned[place] is results), None)

    def play(self, step: Step, results: Any = None, counted: bool = True) -> Any:
        """`results` are for a check that is of no step. A step that a control does not take is not `counted`."""
        __tracebackhide__ = True
        place = len(self.steps)
        self.listener(place, step)
        if not isinstance(step, Check):
            stages.step += counted and isinstance(step, Load | Call | Backward)
            stages.later = isinstance(step, Edit) or sum(isinstance(each, Call) for each in (*self.steps, step)) > 1
        self.steps.append(step)
        self.failed = True
        returned = self._take(place, step, results)
        self.failed = False
        return returned

    def _take(self, place: int, step: Step, results: Any) -> Any:
        __tracebackhide__ = True
        match step:
            case Load():
                assert self._load
                self.returned[place] = self._load(step)
            case Call(refused=str()):
                self._refuse(step)
            case Call():
                self.returned[place] = self._call(step)
            case Backward():
                call = self._call_at(step.call)
                self.returned[place] = self.returned[call.load].backward(step, call, self.returned[step.call])
            case Edit():
                self._edit(step)
            case Update():
                return self.returned[step.load].update(step)
            case Check():
                self._check(step, results if step.of is None else self.returned[step.of])
        return self.returned.get(place)

    def _call_at(self, place: int) -> Call:
        call = self.steps[place]
        assert isinstance(call, Call)
        return call

    def _call(self, step: Call) -> Any:
        __tracebackhide__ = True
        self.calls += 1
        before = contents(step.inputs) if step.keeps_inputs else None
        with in_target(Stage.RUN):
            results = self.returned[step.load].call(step)
        require(not before or before == contents(step.inputs), f"{step.keeps_inputs} wrote to an input", Kind.MEMORY)
        return results

    def _refuse(self, step: Call) -> None:
        __tracebackhide__ = True
        try:
            self._call(step)
        except Outcome as outcome:
            if outcome.failure.kind != Kind.RAISED:
                raise
        else:
            require(False, f"{step.refused} was accepted, but eager PyTorch rejects it", Kind.ACCEPTED)

    def _edit(self, step: Edit) -> None:
        __tracebackhide__ = True
        others = leaves(self.returned[step.call])
        edited = others.pop(step.place)
        watched = {"another result": others, "an input": self._call_at(step.call).inputs if step.inputs else ()}
        before = {name: contents(values) for name, values in watched.items()}
        memory = edited.detach() if is_tensor(edited) else edited
        memory += 1
        for name, values in watched.items():
            if contents(values) != before[name]:
                raise failed(Kind.MEMORY, Stage.COMPARE, f"{name} changed too: they share memory", context=step.context)

    def _check(self, step: Check, results: Any) -> None:
        __tracebackhide__ = True
        facts: dict[str, Any] = {"context": step.context, "gradient": step.gradients}
        wanted = f"({', '.join(['tensor'] * len(step.expected))})" if isinstance(results, Flat) else step.structure
        if outline(results) != wanted:
            text = f"the result has the structure {outline(results)}, expected {wanted}"
            raise failed(Kind.STRUCTURE, Stage.COMPARE, text, **facts)
        for name, result in zip(step.names, leaves(results), strict=True):
            if getattr(result, "is_meta", False):
                raise failed(Kind.STRUCTURE, Stage.COMPARE, f"{name} is a meta tensor, which holds no values", **facts)
        with attempt(Stage.RUN):  # a device may report its error only now
            found = list(map(as_array, leaves(results)))
        limit = step.tolerance.limit
        comparison = compare(step.names, found, step.expected, step.tolerance if step.values else None)
        if comparison.faults:
            name, fault = comparison.faults[0]
            facts |= {"tensor": name, "place": fault.place, "error": comparison.error, "limit": limit}
            failure = Failure(fault.kind, Stage.COMPARE, str(comparison), eps=step.tolerance.eps, **facts)
            raise self._traced(Mismatch(failure, WrongValues.of(found, step.expected, step.tolerance)), step)
        if (error := comparison.error) is not None and (not self.closest or error / limit > np.divide(*self.closest)):
            self.closest = error, limit

    def _traced(self, mismatch: Mismatch, check: Check) -> Mismatch:
        mismatch.check = check
        if check.of is not None and isinstance(call := self.steps[check.of], Call):
            since = self.steps[check.of + 1 : -1]
            mismatch.fresh = all(isinstance(step, Check) and not step.values for step in since)
            mismatch.source = self.returned[call.load]
        return mismatch


class OnArrays:
    """A runtime that takes and gives NumPy arrays, as a player calls it."""

    def __init__(self, run: Run, states: int = 0) -> None:
        self._run, self._states = run, states
        self._state: list[Any] = []

    @classmethod
    def load(cls, adapter: Adapter, step: Load, options: Mapping[str, Any]) -> "OnArrays":
        assert adapter.route
        with in_target(Stage.LOWER):
            options = {**adapter.options, **options}
            return cls(
                load_file(adapter.route.function, Path(step.artifact), options, lambda: step.example), step.states
            )

    def call(self, step: Call) -> Flat:
        """Memory is shared, so that a runtime which reuses a buffer is seen to."""
        results = leaves(self._run(*step.inputs[: len(step.inputs) - len(self._state)], *self._state))
        if self._states:
            results, self._state = results[: -self._states], list(map(np.array, results[-self._states :]))
        return Flat(
            np.require(each, requirements=["W", "E"]) if hasattr(each, "__array__") else each for each in results
        )


def require_evidence(*sources: Callable[[], object] | None) -> None:
    """The verdict is `fallback` if any of these gives a reason."""
    __tracebackhide__ = True
    for source in filter(None, sources):
        with in_target(Stage.RUN):
            reason = source()
        if reason:
            raise failed(Kind.FALLBACK, Stage.RUN, str(reason))
