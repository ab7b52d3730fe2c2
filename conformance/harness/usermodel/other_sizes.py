"""Holding a build to a user's model at other sizes, and naming the line that keeps it from one."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

from conformance.harness.cases.case import Case
from conformance.harness.cases.check import check_result
from conformance.harness.core.adapter import Target
from conformance.harness.core.failure import Kind, Outcome, in_target
from conformance.harness.core.verdicts import Stage
from conformance.harness.pytorch.size_guards import Guard, Recording, recording_guards
from conformance.harness.targets.built import Built
from conformance.harness.targets.routes.base import Inputs
from conformance.harness.targets.routes.compile import CompileTarget
from conformance.harness.targets.subject import Subject
from conformance.harness.usermodel.building import building, placed
from conformance.harness.usermodel.dynamic import PreparedForSizes
from conformance.harness.usermodel.frozen import checks_no_size, only_raises, refuse
from conformance.harness.usermodel.oracle import ModelOracle
from conformance.harness.usermodel.size_range import Point

_RECOMPILATIONS = 6  # Dynamo gives up on a function after eight variants
_MOST_WAYS = 32  # through a model's branches


class SizeCheck:
    """`route` is the one that has made the file, if the target only calls that."""

    def __init__(self, case: Case, target: Subject, prepared: PreparedForSizes, route: Target | None = None) -> None:
        self._case, self._target, self._prepared, self._range = case, target, prepared, prepared.range
        self._compiles = isinstance(target.target, CompileTarget)
        self._unchecked = checks_no_size(route or target.target)
        self._recorded = Recording()
        self._point: Point | None = None  # of the call that is being made
        self._later_guards: list[Guard] = []  # on the way that led to it, if that is not the example's
        self._stream: Inputs | None = None  # the last call, if the route feeds a state back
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
                points = [self._range.example, *self._range.points(guards)]
                self._check_new_streams(built, points, guards)
                calls = chain(self._prepared.calls, self._calls(points, guards, oracle))
                in_step = all(self._check(built, oracle, inputs, guards) for inputs in calls)
                untried = self._untried_branch(built, oracle) if self._unchecked and in_step else None
        except Outcome as outcome:
            self._name_the_line(outcome)
            raise
        if untried:
            advice = "This file would take that side at any size, and the other could not be tried. Declare a max."
            refuse(self._prepared, self._prepared.told(untried), advice)
        sizes = self._range.described(guards, self._right, self._refused)
        bounded = any(root.high or root.low > 1 for root in self._range.roots.values())
        return f"{sizes}; the file does not check these bounds" if self._unchecked and bounded else sizes

    def _calls(self, points: Sequence[Point], guards: Sequence[Guard], oracle: ModelOracle) -> Iterator[Inputs]:
        """Those that eager PyTorch takes. A state may hold a stream to the batch of its first call."""
        prepared, example = self._prepared, self._range.example
        if not prepared.keeps_state:
            points = [point for point in points if point not in self._right]
        if self._compiles:
            anew = [point for point in points if 1 in point.values() or self._range.is_outside(point, guards)]
            points = [point for point in points if point not in anew[_RECOMPILATIONS:]]
        for point in points:
            moved = {name: value for name, value in point.items() if value != example[name]}
            inputs = self._drawn(point, oracle)
            if prepared.keeps_state and not (inputs and self._goes_on(inputs)):
                yield from filter(None, [self._drawn({**self._range.point_of(prepared.calls[0]), **moved}, oracle)])
            elif inputs:
                yield inputs
            elif len(moved) == 1 and not self._compiles:
                yield from self._longest_taken(*moved.popitem(), oracle)

    def _drawn(self, point: Point, oracle: ModelOracle) -> Inputs | None:
        plain = self._prepared.draws.resized(self._prepared.dims, point)
        return next(filter(oracle.takes, (self._prepared.draws.redrawn(plain), plain)), None)

    def _longest_taken(self, name: str, too_long: int, oracle: ModelOracle) -> Iterator[Inputs]:
        """A model may have a limit of its own, such as the length of a table."""
        taken, inputs = max(point[name] for point in (self._range.example, *self._right)), None
        while too_long - taken > 1:
            middle = (taken + too_long) // 2
            if drawn := self._drawn({**self._range.example, name: middle}, oracle):
                taken, inputs = middle, drawn
            else:
                too_long = middle
        yield from filter(None, [inputs])

    def _goes_on(self, inputs: Inputs) -> bool:
        """Whether the state keeps its shapes. Or else the model starts a new stream by itself, which no file does."""
        shapes = self._prepared.state_shapes
        return self._stream is None or shapes(inputs) == shapes(self._stream)

    def _check_new_streams(self, built: Built, points: Sequence[Point], guards: Sequence[Guard]) -> None:
        """At the sizes that the stream of the case's own calls cannot take. These calls are no steps of the trace."""
        __tracebackhide__ = True
        if not (restart := built.program.restart):
            return
        usual = self._prepared.state_shapes(self._prepared.calls[0])
        for point in points:
            inputs = self._drawn(point, oracle := self._prepared.oracle())
            if inputs and self._prepared.state_shapes(inputs) != usual:
                for _ in range(2):
                    if not self._check(built, oracle, inputs, guards, traced=False):
                        break
                restart()
                self._stream = None

    def _check(
        self, built: Built, oracle: ModelOracle, inputs: Inputs, guards: Sequence[Guard], traced: bool = True
    ) -> bool:
        """Returns whether the oracle is still in step with the build."""
        __tracebackhide__ = True
        self._point = point = self._range.point_of(inputs)
        if not (goes_on := self._goes_on(inputs)) or self._may_refuse(point, guards):
            if _refuses(built, placed(self._case, inputs)):
                self._refused += [point] if goes_on else []
                return True
            if oracle.keeps_state:
                oracle(*inputs)
                if not oracle.takes(inputs):
                    return False
        self._stream = inputs if built.program.restart else None
        inputs = placed(self._case, inputs)
        truth = oracle(*inputs)
        if oracle.unsettled:
            return not oracle.keeps_state
        if traced:
            results = built(*inputs)
        else:
            with in_target(Stage.RUN):
                if _is_nothing(results := built.program(*inputs)):
                    return False
        shapes = ", ".join(str(tuple(x.shape)) for x in inputs)
        check_result(results, truth, f"call {len(self._right) + 1}, input shapes {shapes}")
        self._right.append(point)
        return True

    def _untried_branch(self, built: Built, oracle: ModelOracle) -> Guard | None:
        """Where a file refuses no size, it must be right on each way through the model. One way leads to the next."""
        __tracebackhide__ = True
        prepared, ways = self._prepared, [(self._range, self._prepared.guards)]
        known = [{guard.code for guard in prepared.guards}]
        for sizes, guards in ways:
            for guard in guards:
                if sizes.fixed_by(guard) or (guard.place and only_raises(guard.place)) or prepared.has_python_loop:
                    continue
                beyond = [point for point in sizes.points(guards) if not sizes.holds(guard, point)]
                if not beyond or len(ways) > _MOST_WAYS:
                    if self._was_traced(guard):
                        return guard
                    continue
                point = min(beyond, key=lambda point: sum(abs(n - sizes.example[name]) for name, n in point.items()))
                if not (inputs := self._drawn(point, prepared.oracle())):
                    continue
                if point not in (*self._right, *self._refused):
                    self._later_guards = [guard]
                    for each in self._calls([point], [guard], oracle):
                        self._check(built, oracle, each, [guard])
                further = (around := self._range.around(point)).narrowing(prepared.probed(inputs))
                if point not in self._refused and (way := {guard.code for guard in further}) not in known:
                    known.append(way)
                    ways.append((around, further))
        return None

    def _was_traced(self, guard: Guard) -> bool:
        """Export leaves no guard for what it keeps in its graph, such as the `min` of a size."""
        return not self._recorded.traced or any(guard.place == own.place for own in self._recorded.guards)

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
        if guard := next((guard for guard in (*self._later_guards, *causes) if guard.line), None):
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
    """By a call that is no step of the trace, which holds only what must succeed."""
    try:
        results = built.program(*inputs)
    except Outcome:
        raise
    except Exception:
        return True
    return _is_nothing(results)


def _is_nothing(results: object) -> bool:
    """As the results are while a corpus is written."""
    return isinstance(results, list) and not results
