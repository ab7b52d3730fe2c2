"""`list`: what exists, as lines. Whatever may import a user's code is asked in another process."""

from conformance.harness.core.errors import UsageError
from conformance.harness.report.editions import CURRENT
from conformance.harness.report.profiles import PROFILES, requirements_of
from conformance.harness.runner.execution.child_call import call_in_child, loading
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.runner.planning.survey import survey
from conformance.harness.system.loading import TARGET_ENTRY_POINTS, advertised


def list_cases(settings: Settings) -> list[str]:
    return list(dict.fromkeys(job.case for job in survey(settings).jobs))


def list_profiles() -> list[str]:
    sizes = {name: sum(map(len, requirements_of(name, CURRENT))) for name in PROFILES}
    return [f"{name:20} {sizes[name]:4} cases: {words}" for name, words in PROFILES.items()]


def list_targets(references: list[str]) -> list[str]:
    """Unless it was asked for, an installed target that does not even load is just unavailable."""
    installed = [] if references else list(advertised(TARGET_ENTRY_POINTS))
    reasons = call_in_child(_availability, references, installed)
    for name in installed:
        try:
            reasons |= call_in_child(_availability, [name], [])
        except UsageError as error:
            reasons[name] = " ".join(str(error).split())
    return [f"{name:20} {f'unavailable: {reason}' if reason else 'available'}" for name, reason in reasons.items()]


def list_shims(references: list[str]) -> list[str]:
    return call_in_child(_shim_lines, references)


def _availability(references: list[str], but_for: list[str]) -> dict[str, str | None]:
    from conformance.harness.runner.planning.selection import why_unavailable
    from conformance.harness.targets.adapters import by_name
    from conformance.harness.targets.registry import resolve
    from conformance.harness.targets.routes.builtin import BUILTIN

    reasons = {}
    for reference in references or [name for name in (*BUILTIN, *by_name()) if name not in but_for]:
        with loading(reference):
            target = resolve(reference)
        reasons[reference] = why_unavailable(target, "cpu")
    return reasons


def _shim_lines(references: list[str]) -> list[str]:
    from conformance import shims
    from conformance.harness.runner.planning.selection import choose_shims
    from conformance.shims.mechanism.registry import BUILTIN, left_out

    lines = []
    for shim in choose_shims(references or ["all", *(name for name in shims.available() if name not in BUILTIN)]):
        with loading(shim.name):
            line = f"{shim.name:12} {'needed' if shim.has_fault() else 'not needed'} on this torch: {shim.fault}"
        lines.append(line + (f"; needs {', '.join(shim.needs)}" if shim.needs else ""))
    if not references or "all" in map(str.lower, references):
        lines += [f"{name:12} left out of all: {reason}" for name, reason in left_out().items()]
    return lines
