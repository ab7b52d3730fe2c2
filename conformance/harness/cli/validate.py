"""The `validate` command."""

from typing import Annotated

from typer import Exit, Option

from conformance.harness.cli import options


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
    from conformance.harness.planning.settings import Settings
    from conformance.harness.workflows.validation import validate_shims

    claimed = Settings.parse(target=target, case=case, level=level, timeout=timeout, device=device)
    others = Settings.parse(target=target, level=rest, timeout=timeout, device=device)
    raise Exit(int(not validate_shims(shim or [], claimed, others, workers)))
