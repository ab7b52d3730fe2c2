"""The usages, and how each ends."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from conformance.harness.core.errors import describe
from conformance.harness.core.verdicts import Verdict
from conformance.shims.usages import programs, routes
from conformance.shims.usages.programs import AlsoDetached, Dense, Looped, Packed
from conformance.shims.usages.routes import as_module, by_aoti, by_decomposing, by_inductor, compiled, exported


@dataclass(frozen=True)
class Usage:
    target: str  # the built-in one whose work it is
    model: Callable[[], nn.Module]
    route: routes.Route
    action: Callable[[Any, Tensor], Any]
    #: Whether the shims stay on throughout. If not, the route leaves their block.
    inside: bool = True

    def outcome(self, block: routes.Block) -> tuple[Verdict, str]:
        """A pass if it gives eager's results, with the shims of `block` or with none."""
        expected = self._results(routes.eager, nullcontext)
        try:
            with block() if self.inside else nullcontext():
                found = self._results(self.route, block)
        except Exception as error:
            return Verdict.ERROR, describe(error)
        try:
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
        except (AssertionError, TypeError) as error:
            return Verdict.WRONG, " ".join(str(error).split())
        return Verdict.PASS, ""

    def _results(self, route: routes.Route, block: routes.Block) -> Any:
        torch.compiler.reset()
        torch.manual_seed(0)
        model, x = self.model(), torch.randn(*[programs.SIZE] * 3)
        return self.action(route(model, x, block), x)


def _compiled(target: str, backend: str) -> dict[str, Usage]:
    usage, route = partial(Usage, target), compiled(backend)
    return {
        f"{target}-detached": usage(lambda: AlsoDetached(Dense()), route, programs.call),
        f"{target}-spectral-norm": usage(programs.spectral, route, programs.training),
    }


def _decomposed(name: str, length: Any) -> dict[str, Usage]:
    usage, route = partial(Usage, "export-core", Dense), exported(length, as_module, decomposed=True)
    trained = exported(length, by_inductor, decomposed=True)
    return {
        f"{name}-length-second-derivative": usage(route, programs.gradient_penalty),
        f"{name}-length-late-second-derivative": usage(route, programs.gradient_penalty, inside=False),
        f"{name}-length-late-tangent": usage(route, programs.tangent, inside=False),
        f"{name}-length-late-inductor": Usage("inductor", Dense, trained, programs.gradients, inside=False),
    }


def _old_opset(nonlinearity: str) -> Usage:
    return Usage("onnx", partial(Dense, nn.RNN, nonlinearity=nonlinearity), routes.through_onnx(13), programs.call)


def _looped(name: str, length: Any) -> dict[str, Usage]:
    usage, route = partial(Usage, "export", Looped), exported(length, as_module)
    trained = exported(length, by_inductor, decomposed=True)
    return {
        f"loop-{name}-length-second-derivative": usage(route, programs.gradient_penalty),
        f"loop-{name}-length-late-gradients": usage(route, programs.gradients, inside=False),
        f"loop-{name}-length-late-second-derivative": usage(route, programs.gradient_penalty, inside=False),
        f"loop-{name}-length-late-tangent": usage(route, programs.tangent, inside=False),
        f"loop-{name}-length-late-inductor": Usage("inductor", Looped, trained, programs.gradients, inside=False),
        f"loop-{name}-length-inductor": Usage("inductor", Looped, trained, programs.gradients),
    }


_LENGTH, _AOT_EAGER, _ATEN_ONLY = Dim("length"), compiled("aot_eager"), compiled(routes.aten_only)
USAGES = {
    **_compiled("compile", "aot_eager"),
    **_compiled("inductor", "inductor"),
    "packed-detached": Usage("compile", lambda: AlsoDetached(Packed()), _AOT_EAGER, programs.call),
    "vectorized-jacobian": Usage("compile", Dense, _AOT_EAGER, programs.vectorized_jacobian),
    "packed-vectorized-jacobian": Usage("compile", Packed, _AOT_EAGER, programs.vectorized_jacobian),
    "aten-only-lengths": Usage("compile", Dense, _ATEN_ONLY, programs.other_lengths),
    "aten-only-lstm": Usage("compile", partial(Dense, nn.LSTM), _ATEN_ONLY, programs.gradients),
    "aten-only-packed": Usage("compile", Packed, _ATEN_ONLY, programs.gradients),
    **_decomposed("auto", Dim.AUTO),
    **_decomposed("named", _LENGTH),
    "late-decomposed-length": Usage(
        "export-core", Dense, exported(_LENGTH, by_decomposing), programs.other_lengths, inside=False
    ),
    "late-decomposed-dropout": Usage(
        "export-core",
        partial(Dense, nn.LSTM, num_layers=2, dropout=1.0),
        exported(None, by_decomposing),
        programs.call,
        inside=False,
    ),
    "late-aoti-length": Usage("aoti", Dense, exported(_LENGTH, by_aoti), programs.other_lengths, inside=False),
    **_looped("auto", Dim.AUTO),
    **_looped("named", _LENGTH),
    "loop-lengths": Usage("compile", Looped, _AOT_EAGER, programs.other_lengths),
    "loop-with-a-counter": Usage("compile", partial(Looped, 0.9), _AOT_EAGER, programs.other_lengths),
    "loop-aten-only": Usage("compile", Looped, _ATEN_ONLY, programs.other_lengths),
    "loop-late-aoti-length": Usage("aoti", Looped, exported(_LENGTH, by_aoti), programs.other_lengths, inside=False),
    "onnx-without-eval": Usage(
        "onnx",
        lambda: Dense(nn.LSTM, num_layers=2, dropout=0.5).eval(),
        routes.through_onnx(18, training=True),
        programs.call,
    ),
    "onnx-opset-13-tanh": _old_opset("tanh"),
    "onnx-opset-13-relu": _old_opset("relu"),
}
