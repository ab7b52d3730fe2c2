"""The `list` command."""

from enum import StrEnum
from typing import Annotated

from typer import Argument

from conformance.harness.cli import options


class Things(StrEnum):
    CASES = "cases"
    TARGETS = "targets"
    SHIMS = "shims"
    PROFILES = "profiles"


def list_things(
    what: Annotated[Things, Argument(case_sensitive=False)],
    target: options.Targets = None,
    shim: options.Shims = None,
    case: options.Cases = None,
    profile: options.Profiles = None,
    level: options.LevelName = None,
) -> None:
    """List the cases, targets, shims or profiles. Without --level, lists the cases of the full level."""
    from conformance.harness.report.text import printable
    from conformance.harness.runner.planning.settings import Settings
    from conformance.harness.workflows import list_things

    if what == Things.CASES:
        lines = list_things.list_cases(Settings.parse(target=target, case=case, profile=profile, level=level or "full"))
    elif what == Things.PROFILES:
        lines = list_things.list_profiles()
    else:
        lines = list_things.list_targets(target or []) if what == Things.TARGETS else list_things.list_shims(shim or [])
    print("\n".join(map(printable, lines)))
