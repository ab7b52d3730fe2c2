"""The built-in targets, and the route for an adapter that a factory made."""

from types import SimpleNamespace

from conformance.harness.core.adapter import DECLARABLE, Adapter, Target
from conformance.harness.core.needs import Tier
from conformance.harness.targets.routes.base import Eager
from conformance.harness.targets.routes.compile import CompileTarget, Inductor
from conformance.harness.targets.routes.export import AotInductor, CoreExport, Export, VendorExport
from conformance.harness.targets.routes.jit import TorchScript, VendorScript
from conformance.harness.targets.routes.kernel import KernelTarget
from conformance.harness.targets.routes.onnx import OnnxRuntime, OnnxTarget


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
named = SimpleNamespace(**BUILTIN)  # for a reference of the form module:attribute


def as_target(adapter: Adapter) -> Target:
    """As the adapter now stands."""
    if isinstance(adapter, Target):
        return adapter
    route = adapter.route
    assert route
    target: Target
    match route.kind:
        case "onnx":
            target = OnnxTarget(adapter.name, route.function, route.exporter, route.opset)
        case "trace" | "script":
            target = VendorScript(adapter.name, route.kind, route.function)
        case _:
            routes = {"compile": CompileTarget, "export": VendorExport, "kernel": KernelTarget}
            target = routes[route.kind](adapter.name, route.function)
    target.options, target.controls, target.route_expresses = adapter.options, route.controls, target.expresses
    return target.declare(**{name: getattr(adapter, name) for name in DECLARABLE})
