"""The `try` command."""

from typing import Annotated

from typer import Argument, Exit, Option

from conformance.harness.cli import options


def try_model(
    model: Annotated[str, Argument(metavar="FILE.py:FUNCTION", help="Returns (model, inputs[, dynamic_shapes]).")],
    target: options.Targets = None,
    option: options.BackendOptions = None,
    workers: options.Workers = "auto",
    timeout: options.Timeout = None,
    device: options.Device = None,
    seed: options.Seed = None,
    out: options.OutFolder = None,
    save: Annotated[bool, Option("--save", help="Keep each route's working file, and show how to call it.")] = False,
) -> None:
    """Check that your own model compiles and exports right. Exits 1 if a target fails even with shims."""
    from conformance.harness.runner.planning.settings import Settings
    from conformance.harness.workflows.trying import session

    settings = Settings.parse(
        model=[model], target=target, option=option, timeout=timeout, device=device, seed=seed, out=out
    )
    raise Exit(session.try_model(settings, workers, save))
