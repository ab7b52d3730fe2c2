"""The `validate` command."""

import itertools
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from conformance.harness.cli import options
from conformance.harness.errors import UsageError

if TYPE_CHECKING:
    from conformance.harness.execution.jobs import Job
    from conformance.harness.planning.settings import Settings

_SHOWN = 20


def validate(
    shim: options.Shims = None,
    target: options.Targets = None,
    case: Annotated[list[str] | None, Option(metavar="GLOB", help="Only these of the claimed cases.")] = None,
    level: Annotated[str, Option(metavar="LEVEL", help="The level of the claimed cases.")] = "standard",
    rest: Annotated[str, Option(metavar="LEVEL", help="The level at which to look for breakage.")] = "smoke",
    workers: options.Workers = "auto",
    timeout: options.Timeout = None,
    device: options.Device = None,
) -> None:
    """Hold each shim to its claims. Exits 1 if one does not fix a case that it claims, or breaks another."""
    from conformance import shims
    from conformance.harness.execution.scheduler import Pool, worker_count
    from conformance.harness.planning.selection import check_device
    from conformance.harness.planning.settings import Settings
    from conformance.harness.results.terminal import plain_console
    from conformance.harness.results.text import headline, printable
    from conformance.harness.workflows.validation import validate_shim
    from conformance.shims.mechanism.registry import expand

    settings = Settings.parse(target=target, case=case, level=level, timeout=timeout, device=device)
    check_device(settings.device)
    candidates = _jobs(settings)
    others = _jobs(Settings.parse(target=target, level=rest, timeout=timeout, device=device))
    asked = {found: reference for reference in shim or ["all"] for found in expand(reference)}
    spelled = {found: found.name if reference.lower() == "all" else reference for found, reference in asked.items()}
    shims.resolve(*asked)
    claims = {found: [job for job in candidates if found.covers(job.case, job.target)] for found in asked}
    if empty := [found.name for found, jobs in claims.items() if not jobs and (shim or not (target or case))]:
        raise UsageError(f"The shim {empty[0]} claims none of the selected cases. Check its claims, or try 'full'.")

    console, count, failed = plain_console(soft_wrap=True), itertools.count(1), False
    with (
        console.status("") as status,
        Pool(settings.forks, worker_count(workers), lambda: status.update(f"{next(count)} verdicts")) as pool,
    ):
        for found, claimed in claims.items():
            if not claimed:
                console.print(f"{found.name}: not validated, as it claims none of the selected cases")
                continue
            ordered = shims.resolve(found, among=list(asked))
            finding = validate_shim(pool, found, [spelled.get(s, s.name) for s in ordered], claimed, others)
            failed = failed or not finding.holds
            scope = f"{finding.claimed} claimed cases and {finding.others} others were run"
            console.print(printable(f"{found.name}: {finding.summary} ({scope})"))
            for label, results in (("does not fix", finding.unfixed), ("breaks", finding.broken)):
                for result in results[:_SHOWN]:
                    console.print(f"  {label} {headline(result)}: {printable(result.message.splitlines()[0])}")
                if len(results) > _SHOWN:
                    console.print(f"  {label} {len(results) - _SHOWN} more")
    raise Exit(int(failed))


def _jobs(settings: "Settings") -> list["Job"]:
    from conformance.harness.planning.selection import choose_targets, plan

    return plan(settings, choose_targets(settings))
