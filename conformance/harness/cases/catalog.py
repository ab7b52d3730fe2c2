"""Every case of the suite, found by reading the `test_<topic>.py` files."""

import importlib
from collections.abc import Iterator
from functools import cache

from conformance.harness.cases.case import Case
from conformance.harness.cases.config import Config
from conformance.harness.cases.cover import program_case
from conformance.harness.core.errors import UsageError
from conformance.harness.report.editions import DRAWN, PROGRAMS
from conformance.harness.system.files import PACKAGE, SUITES


def topics() -> list[str]:
    """Each `<suite>/<topic>`, with the core matrix first."""
    files = [(suite, file) for suite in SUITES for file in sorted((PACKAGE / suite).glob("test_*.py"))]
    return sorted((f"{suite}/{file.stem.removeprefix('test_')}" for suite, file in files), key="rnn/values".__ne__)


def _cases_of(topic: str) -> Iterator[Case]:
    """A case's name is its function's, then its own. A function named after the topic adds nothing.

    A function without `@cases` is one case, on a GRU.
    """
    suite, subject = topic.split("/")
    for name, requirement in vars(importlib.import_module(f"conformance.{suite}.test_{subject}")).items():
        if name.startswith("test_") and requirement is not None:
            prefix = "" if name == f"test_{subject}" else name.removeprefix("test_").replace("_", "-")
            for case in getattr(requirement, "cases", [Case()]):
                own = {"requirement": name.removeprefix("test_").replace("_", "-"), **case.own_axes}
                words = "-".join(filter(None, [prefix, case.name])) or subject
                yield case.but(id=f"{topic}/{words}", requirement=requirement, own_axes=own)


@cache
def catalog() -> dict[str, Case]:
    found: dict[str, Case] = {}
    for case in (case for topic in topics() for case in _cases_of(topic)):
        if found.setdefault(case.id, case) is not case:
            raise RuntimeError(f"two cases have the id {case.id}")
    return found


def find(case_id: str) -> Case | None:
    """Any config after `DRAWN` is a case, and so is any program after `PROGRAMS`. Only the catalogue's are scored."""
    if case_id in catalog() or not case_id.startswith((DRAWN, PROGRAMS)):
        return catalog().get(case_id)
    drawn = case_id.startswith(DRAWN)
    try:
        case = (
            Case(config=Config.parse(case_id.removeprefix(DRAWN)))
            if drawn
            else program_case(case_id.removeprefix(PROGRAMS))
        )
    except ValueError as error:
        raise UsageError(f"{case_id} is not a {'drawn case' if drawn else 'program'}: {error}.") from error
    like = next(other for name, other in catalog().items() if name.startswith("rnn/values/" if drawn else PROGRAMS))
    return case.but(scored=False, id=case_id, requirement=like.requirement)
