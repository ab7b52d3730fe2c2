"""One bisection: the ends, the search, and the boundaries once more."""

from collections import defaultdict

from conformance.harness.bisect.answer import Answer, Change, Sighting
from conformance.harness.bisect.builds import Build, missing_days
from conformance.harness.bisect.commits import compare_link
from conformance.harness.bisect.prober import Prober
from conformance.harness.bisect.probes import Mistake
from conformance.harness.bisect.question import Observation, Question
from conformance.harness.bisect.search import Boundary, Side, search
from conformance.harness.bisect.sources import Range
from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.text import single_line


class Bisection:
    def __init__(self, question: Question, found: Range, prober: Prober) -> None:
        self._question, self._range, self._prober = question, found, prober
        self._builds: list[Build] = found.builds
        self._seen: dict[int, Observation] = {}
        self._again: dict[tuple[int, str], list[Verdict]] = defaultdict(list)
        self._sides: dict[str, dict[Verdict, Side]] = {}

    def run(self, repeats: int) -> Answer:
        old, new = self._end(0, "old"), self._end(len(self._builds) - 1, "new")
        pairs = {case: (old.reading(case).verdict, new.reading(case).verdict) for case in old.readings | new.readings}
        untold = [case for case, pair in pairs.items() if Verdict.SKIPPED in pair]
        self._sides = {case: {a: "old", b: "new"} for case, (a, b) in pairs.items() if a != b and case not in untold}
        if not self._sides:
            self._prober.forget()
            verdicts = {a for case, (a, _) in pairs.items() if case not in untold}
            raise UsageError(
                f"{self._builds[0].name} and {self._builds[-1].name} both give "
                f"{verdicts.pop() if len(verdicts) == 1 else 'the same verdicts'}. There is nothing to bisect: "
                "move --old earlier or --new later, or check the case and the target."
            )
        boundaries = search(len(self._builds), list(self._sides), self._step)
        self._confirm(boundaries, repeats)
        order = sorted(boundaries, key=lambda case: (boundaries[case].first_new, boundaries[case].last_old))
        changes = [self._change(case, boundaries[case]) for case in order]
        if flaky := any(change.flaky for change in changes):
            self._prober.forget()
        return Answer(
            last_old=changes[0].last_old,
            first_new=changes[0].first_new,
            untested=changes[0].untested,
            flaky=flaky,
            question=self._question,
            source=self._range.origin,
            builds=[build.name for build in self._builds],
            probed=[self._builds[position].name for position in self._seen],
            changes=changes,
            unchanged=[case for case in pairs if case not in self._sides and case not in untold],
            skipped_at_an_end=untold,
        )

    def _end(self, position: int, side: Side) -> Observation:
        build = self._builds[position]
        seen = self._seen[position] = self._prober.probe(build, self._question.cases, f"--{side} build")
        if all(reading.verdict == Verdict.SKIPPED for reading in seen.readings.values()):
            reason = seen.untestable or next(iter(seen.readings.values())).message
            advice = f"Fix that, or give another --{side}"
            if len(self._builds) > 2:
                advice += f", such as {self._builds[1 if side == 'old' else -2].name}"
            raise UsageError(
                f"The --{side} build, {build.name}, cannot be tested: {single_line(reason).rstrip('.')}. {advice}."
            )
        return seen

    def _probe(self, position: int, cases: list[str], purpose: str, cached: bool = True) -> Observation:
        """The ends understood the question, so a build between them that does not is at fault itself."""
        saved = [name for name in self._question.cases if name.lower().endswith(".json")]  # these carry a seed
        try:
            return self._prober.probe(self._builds[position], self._question.cases if saved else cases, purpose, cached)
        except Mistake as error:
            return Observation(untestable=str(error))

    def _step(self, position: int, cases: list[str]) -> dict[str, Side]:
        seen = self._seen[position] = self._probe(position, cases, f"step {len(self._seen) - 1}")
        return {case: side for case in cases if (side := self._sides[case].get(seen.reading(case).verdict))}

    def _confirm(self, boundaries: dict[str, Boundary], repeats: int) -> None:
        cases_at = defaultdict(list)
        for case, boundary in boundaries.items():
            cases_at[boundary.last_old].append(case)
            cases_at[boundary.first_new].append(case)
        for position, cases in sorted(cases_at.items()) * repeats:
            seen = self._probe(position, cases, "confirming", cached=False)
            for case in cases:
                self._again[position, case].append(seen.reading(case).verdict)

    def _sighting(self, position: int, case: str) -> Sighting:
        seen = self._seen[position]
        return Sighting(
            build=self._builds[position].name,
            **seen.reading(case).model_dump(),
            commit=seen.commit,
            again=self._again[position, case],
            notes=seen.notes,
        )

    def _change(self, case: str, boundary: Boundary) -> Change:
        old, new = self._sighting(boundary.last_old, case), self._sighting(boundary.first_new, case)
        between = [self._sighting(position, case) for position in boundary.between]
        return Change(
            case=case,
            last_old=old.build,
            first_new=new.build,
            untested=[sighting.build for sighting in between],
            missing_days=missing_days(self._builds[boundary.last_old : boundary.first_new + 1]),
            flaky=old.wavers or new.wavers,
            old=old,
            new=new,
            between=between,
            compare=compare_link(self._question.package, old, new),
        )
