"""The `validate` command."""

import secrets
from typing import Annotated

from typer import Exit, Option

from conformance.harness.cli import options


def validate(
    shim: options.Shims = None,
    target: options.Targets = None,
    case: Annotated[list[str] | None, Option(metavar="GLOB", help="Only the claimed cases whose ids match.")] = None,
    level: Annotated[str, Option(metavar="LEVEL", help="The level of the claimed cases.")] = "standard",
    rest: Annotated[
        str, Option(metavar="LEVEL", help="The level of the other cases, which must not get worse.")
    ] = "smoke",
    frozen: Annotated[int, Option(metavar="N", min=0, help="The suite's programs to check, per target.")] = 50,
    drawn: Annotated[int, Option(metavar="N", min=0, max=10**5, help="Random programs to check, per target.")] = 50,
    usages: Annotated[bool, Option(help="Also check the hand-written uses of an RNN.")] = True,
    seed: Annotated[int | None, Option(metavar="N", help="The seed of the programs (default: random).")] = None,
    workers: options.Workers = "auto",
    timeout: options.Timeout = None,
    device: options.Device = None,
) -> None:
    """Check that shims fix what they claim and break nothing. Exits 1 if one does not."""
    from conformance.harness.runner.planning.settings import Settings
    from conformance.harness.workflows.validation import Programs, validate_shims

    claimed = Settings.parse(target=target, case=case, level=level, timeout=timeout, device=device)
    others = Settings.parse(target=target, level=rest, timeout=timeout, device=device)
    searched = others.model_copy(update={"seed": secrets.randbelow(10**6) if seed is None else seed})
    raise Exit(int(not validate_shims(shim or [], claimed, others, workers, Programs(searched, frozen, drawn, usages))))
