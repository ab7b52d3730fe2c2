"""Searches that take turns with the workers. Each yields the jobs that it needs next, and is sent their results."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import TypeVar

from conformance.harness.report.report import Result
from conformance.harness.runner.execution.jobs import Job

Name = TypeVar("Name")
Found = TypeVar("Found")
Results = list[Result | None]  # None for a job that got no verdict
Search = Generator[list[Job], Results, Found]


def in_rounds(searches: Mapping[Name, Search[Found]], run: Callable[[Sequence[Job]], Results]) -> dict[Name, Found]:
    """What each search returns. A round runs the next jobs of all of them."""
    found: dict[Name, Found] = {}
    answers: dict[Name, Results | None] = dict.fromkeys(searches)
    while answers:
        asked = {}
        for name, answer in answers.items():
            try:
                asked[name] = next(searches[name]) if answer is None else searches[name].send(answer)
            except StopIteration as end:
                found[name] = end.value
        results = iter(run([job for jobs in asked.values() for job in jobs]) if asked else ())
        answers = {name: [next(results) for _ in jobs] for name, jobs in asked.items()}
    return {name: found[name] for name in searches}
