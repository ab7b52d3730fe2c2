"""Finding an adapter from what the user typed. It needs no torch, unless the adapter does."""

import pkgutil
from collections.abc import Collection
from importlib import import_module

from conformance.harness.core.adapter import Adapter, adapted
from conformance.harness.core.errors import UsageError, suggestion
from conformance.harness.system.loading import TARGET_ENTRY_POINTS, advertised, load_object
from conformance.harness.targets import vendors


def by_name() -> dict[str, str]:
    """As `module:attr`, the targets in `vendors/` and those of entry points. A vendor's own replaces ours."""
    modules = [import_module(f"{vendors.__name__}.{found.name}") for found in pkgutil.iter_modules(vendors.__path__)]
    shipped = {
        value.name: f"{module.__name__}:{attribute}"
        for module in modules
        for attribute, value in vars(module).items()
        if isinstance(value, Adapter)
    }
    return {**shipped, **advertised(TARGET_ENTRY_POINTS)}


def find_adapter(reference: str, builtin: Collection[str]) -> Adapter:
    """For an entry point's name, `file.py:attr` or `module:attr`. It may not have one of the `builtin` names."""
    installed = {} if ":" in reference else by_name()
    if ":" not in reference and reference not in installed:
        known = [*builtin, *installed]
        raise UsageError(
            f"Unknown target '{reference}'.{suggestion(reference, known)} "
            f"Choose from {', '.join(known)}, or give file.py:attr."
        )
    adapter = adapted(load_object(installed.get(reference, reference)))
    if not isinstance(adapter, Adapter):
        raise UsageError(
            f"{reference} is a {type(adapter).__name__}, not a target. Make one with compile_target, "
            "export_target, onnx_target, torchscript_target or kernel_target, "
            "or as an instance of a subclass of Target."
        )
    if not isinstance(adapter.name, str) or not adapter.name.strip():
        raise UsageError(f"The target {reference} has no name.")
    if adapter.name.lower() in builtin:
        raise UsageError(f"The target {reference} is named '{adapter.name}', like a built-in one. Rename it.")
    try:
        Adapter.of(adapter)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The target {reference} has a bad declaration: {error}.") from error
    return adapter
