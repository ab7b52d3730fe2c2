"""Holding a build to a user's model at other sizes, and naming the line that keeps it from one."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from conformance.harness.cases.case import Case
from conformance.harness.cases.check import check_result
from conformance.harness.core.failure import Kind, Outcome
from conformance.harness.pytorch.size_guards import Guard, Recording, recording_guards
from conformance.harness.targets.built import Built
from conformance.harness.targets.routes.base import Inputs
from conformance.harness.targets.routes.compile import CompileTarget
from conformance.harness.targets.subject import Subject
from conformance.harness.usermodel.building import building, placed
from conformance.harness.usermodel.dynamic import PreparedForSizes
from conformance.harness.usermodel.oracle import ModelOracle
from conformance.harness.usermodel.size_range import Point

_RECOMPILATIONS = 6  # Dynamo gives up on a function after eight variants


class SizeCheck:
    def __init__(self, case: Case, target: Subject, prepared: PreparedForSizes) -> None:
        self._case, self._target, self._prepared, self._range = case, target, prepared, prepared.range
        self._compiles = isinstance(target.target, CompileTarget)
        self._recorded = Recording()
        self._point: Point | None = None  # of the call that is being made
        self._right: list[Point] = []
        self._refused: list[Point] = []

    def run(self) -> str:
        """Raises the verdict, or returns the range in which the build is right."""
        __tracebackhide__ = True
        try:
            with ExitStack() as stack:
                with recording_guards() as self._recorded:
                    built, oracle = stack.enter_context(building(self._case, self._target, self._prepared))
                own = self._range.narrowing(self._recorded.guards)
                guards = own if self._recorded.traced else self._prepared.guards
                for inputs in self._calls(guards, oracle):
                    if not self._check(built, oracle, inputs, guards):
                        break
        except Outcome as outcome:
            self._name_the_line(outcome)
            raise
        return self._range.described(guards, self._right, self._refused)

    def _calls(self, guards: Sequence[Guard], oracle: ModelOracle) -> Iterator[Inputs]:
        """Those that eager PyTorch takes. A state may hold a stream to the batch of its first call."""
        prepared, example = self._prepared, self._range.example
        yield from prepared.calls
        points = [example, *self._range.points(guards)]
        if not prepared.keeps_state:
            points = [point for point in points if point not in self._right]
        if self._compiles:
            anew = [point for point in points if 1 in point.values() or self._range.is_outside(point, guards)]
            points = [point for point in points if point not in anew[_RECOMPILATIONS:]]
        for point in points:
            options = [prepared.draws.resized(prepared.dims, point)]
            if prepared.keeps_state:
                moved = {name: value for name, value in point.items() if value != example[name]}
                first = self._range.point_of(prepared.calls[0])
                options.append(prepared.draws.resized(prepared.dims, {**first, **moved}))
            drawn = (inputs for plain in options for inputs in (prepared.draws.redrawn(plain), plain))
            if inputs := next(filter(oracle.takes, drawn), None):
                yield inputs

    def _check(self, built: Built, oracle: ModelOracle, inputs: Inputs, guards: Sequence[Guard]) -> bool:
        """Returns whether the oracle is still in step with the build."""
        __tracebackhide__ = True
        self._point = point = self._range.point_of(inputs)
        if self._may_refuse(point, guards):
            if _refuses(built, placed(self._case, inputs)):
                self._refused.append(point)
                return True
            if oracle.keeps_state:
                oracle(*inputs)
                if not oracle.takes(inputs):
                    return False
        inputs = placed(self._case, inputs)
        truth = oracle(*inputs)
        if oracle.unsettled:
            return not oracle.keeps_state
        shapes = ", ".join(str(tuple(x.shape)) for x in inputs)
        check_result(built(*inputs), truth, f"call {len(self._right) + 1}, input shapes {shapes}")
        self._right.append(point)
        return True

    def _may_refuse(self, point: Point, guards: Sequence[Guard]) -> bool:
        """Outside a guard, or at a size of 1, which export does not promise. Fixing a size is no excuse."""
        if self._compiles:
            return False
        roots = self._range.roots
        if any(value == 1 != roots[name].given and not roots[name].demands_one for name, value in point.items()):
            return True
        return self._range.is_outside(point, [guard for guard in guards if not self._range.fixed_by(guard)])

    def _name_the_line(self, outcome: Outcome) -> None:
        """A route's own guards know best: it may have rolled a loop. The model's serve where they have no line."""
        if outcome.failure.kind in (Kind.DECLARED, Kind.FALLBACK, Kind.SKIPPED):
            return
        at_one = self._point is not None and 1 in self._point.values()
        causes = self._causes(self._range.narrowing(self._recorded.guards))
        if not any(guard.line for guard in causes):
            if at_one or (self._point is not None and not self._recorded.traced):
                causes = self._causes(self._prepared.guards)
            elif causes:  # an RNN has fixed the size before the model's own line could
                causes = list(filter(self._range.fixed_by, self._causes(self._prepared.guards)))
        lines = []
        if guard := next((guard for guard in causes if guard.line), None):
            lines.append(self._prepared.told(guard))
            outcome.axes = {**self._prepared.axes()[0], "line": lines[0]}
        if at_one:
            lines.append("If a size is never 1, declare it with min=2.")
        outcome.failure = replace(outcome.failure, text="\n".join([outcome.failure.text, *lines]))
        outcome.args = (outcome.failure.message,)

    def _causes(self, guards: Sequence[Guard]) -> list[Guard]:
        """Those that rule out this call. Or for a failed build, those that its declared sizes do not allow."""
        if (point := self._point) is not None:
            found = [guard for guard in guards if not self._range.holds(guard, point)]
        else:
            named = {size.root for size in self._range.sizes.values() if not size.hint and not self._compiles}
            narrow = [g for g in guards if any(n > 2 for name in named for n in self._range.flips(g, name))]
            found = [guard for guard in guards if self._range.fixed_by(guard) or guard in narrow]
        return sorted(found, key=lambda guard: not self._range.fixed_by(guard))


def _refuses(built: Built, inputs: Inputs) -> bool:
    """By a call that is no step of the trace, which holds only what must succeed. A corpus gives no results at all."""
    try:
        results = built.program(*inputs)
    except Outcome:
        raise
    except Exception:
        return True
    return isinstance(results, list) and not results
