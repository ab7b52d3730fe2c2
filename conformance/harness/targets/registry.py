"""The built-in targets, and finding any target from what the user typed."""

import pkgutil
from functools import cache
from importlib import import_module

from conformance.harness.cases.case import Tier
from conformance.harness.core.errors import UsageError, suggestion
from conformance.harness.core.runtimes import as_adapter, is_backend
from conformance.harness.system.loading import TARGET_ENTRY_POINTS, advertised, load_object
from conformance.harness.targets import vendors
from conformance.harness.targets.declarations import check_declarations
from conformance.harness.targets.routes.base import Eager, Target
from conformance.harness.targets.routes.compile import CompileTarget, Inductor
from conformance.harness.targets.routes.export import AotInductor, CoreExport, Export
from conformance.harness.targets.routes.jit import TorchScript
from conformance.harness.targets.routes.onnx import OnnxRuntime, onnx_target


def _builtin(target: Target, tier: Tier, cost: float) -> tuple[str, Target]:
    target.tier, target.cost, target.runs_on_torch = tier, cost, True
    # Even in eager, fake tensors and optimizers load Dynamo.
    target.warms_like = "compile" if isinstance(target, Eager) else target.name
    return target.name, target


BUILTIN = dict(
    [
        _builtin(Eager(), Tier.ALL, 0.05),
        _builtin(CompileTarget("compile", "aot_eager"), Tier.MAIN, 0.5),
        _builtin(Inductor("inductor", "inductor"), Tier.NATIVE, 4),
        _builtin(Export("export"), Tier.MAIN, 0.2),
        _builtin(Export("export-strict", strict=True), Tier.VARIANT, 0.4),
        _builtin(CoreExport("export-core"), Tier.VARIANT, 0.7),
        _builtin(AotInductor("aoti"), Tier.NATIVE, 7),
        _builtin(OnnxRuntime("onnx", "dynamo"), Tier.MAIN, 0.6),
        _builtin(OnnxRuntime("onnx-legacy", "legacy"), Tier.MAIN, 0.1),
        _builtin(TorchScript("jit-trace", "trace"), Tier.VARIANT, 0.1),
        _builtin(TorchScript("jit-script", "script"), Tier.VARIANT, 0.15),
    ]
)


def by_name() -> dict[str, str]:
    """As `module:attr`, the targets in `vendors/` and those of entry points. A vendor's own replaces ours."""
    modules = [import_module(f"{vendors.__name__}.{found.name}") for found in pkgutil.iter_modules(vendors.__path__)]
    shipped = {
        value.name: f"{module.__name__}:{attribute}"
        for module in modules
        for attribute, value in vars(module).items()
        if isinstance(value, Target)
    }
    return {**shipped, **advertised(TARGET_ENTRY_POINTS)}


@cache
def resolve(reference: str) -> Target:
    """The target for a built-in name, an entry point's name, `file.py:attr` or `module:attr`."""
    if reference.lower() in BUILTIN:
        return BUILTIN[reference.lower()]
    installed = by_name()
    if ":" not in reference and reference not in installed:
        known = [*BUILTIN, *installed]
        raise UsageError(
            f"Unknown target '{reference}'.{suggestion(reference, known)} "
            f"Choose from {', '.join(known)}, or give file.py:attr."
        )
    target = load_object(installed.get(reference, reference))
    if is_backend(target):
        target = onnx_target(*as_adapter(target))
    if not isinstance(target, Target):
        raise UsageError(
            f"{reference} is a {type(target).__name__}, not a target. Make one with compile_target, "
            "export_target or onnx_target, or as an instance of a subclass of Target."
        )
    if not isinstance(target.name, str) or not target.name.strip():
        raise UsageError(f"The target {reference} has no name.")
    if BUILTIN.get(target.name.lower(), target) is not target:
        raise UsageError(f"The target {reference} is named '{target.name}', like a built-in one. Rename it.")
    try:
        check_declarations(target)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The target {reference} has a bad declaration: {error}.") from error
    return target
