"""What a model does in Python, and a file therefore freezes, although a few calls need not show that."""

import ast
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from conformance import shims
from conformance.harness.cases.reference_model import duplicate
from conformance.harness.core.adapter import Target
from conformance.harness.core.failure import Kind, Outcome, failed
from conformance.harness.core.verdicts import Stage
from conformance.harness.pytorch.size_guards import Place, is_the_models, shown
from conformance.harness.pytorch.tensors import copies
from conformance.harness.targets.routes.export import AotInductor, ExportRoute
from conformance.harness.targets.routes.jit import TorchScript
from conformance.harness.targets.routes.onnx import OnnxTarget
from conformance.harness.usermodel.eager_trace import in_eager
from conformance.harness.usermodel.kept_state import held_in, python_state, state_names
from conformance.harness.usermodel.prepared import PreparedModel
from conformance.shims.kernels.onnx_attributes import Flow

_BRANCHES = ("__bool__", "equal", "allclose", "is_nonzero")
_READS = (*_BRANCHES, "__int__", "__index__", "__float__", "item", "tolist", "numpy")


def _traces_values(route: Target) -> bool:
    """TorchScript's tracer takes whatever Python reads of a tensor for a constant, and only warns."""
    if isinstance(route, TorchScript):
        return route.method == "trace"
    return isinstance(route, OnnxTarget) and route.exporter == "legacy"


def checks_no_size(route: Target) -> bool:
    """Whether its file takes the traced side of a branch at any size."""
    unmended = isinstance(route, OnnxTarget) and "onnx" not in shims.active()
    return unmended or _traces_values(route) or isinstance(route, AotInductor)


def only_raises(place: Place) -> bool:
    """Whether that line is in an `assert`, or in the test of an `if` that does nothing but raise."""
    file, number = place
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            if isinstance(node, ast.Assert | ast.If) and node.lineno <= number <= (node.test.end_lineno or 0):
                return isinstance(node, ast.Assert) or isinstance(node.body[0], ast.Raise)
    return False


class _Reads(TorchFunctionMode):
    def __init__(self, flow: Flow) -> None:
        super().__init__()
        self._flow = flow
        self.found: dict[Place, str] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        caller, name = sys._getframe(1), getattr(func, "__name__", "")
        if name in _READS and self._flow.marks(args) and is_the_models(caller.f_code.co_filename):
            self.found[caller.f_code.co_filename, caller.f_lineno] = name
        return func(*args, **(kwargs or {}))


def _values_read(prepared: PreparedModel) -> dict[Place, str]:
    """Where and how the model's Python reads values that come from its inputs or its state."""
    flow = Flow(set())
    reads = _Reads(flow)
    with in_eager(), torch.no_grad(), suppress(Exception):
        model, state = duplicate(prepared.model), state_names(prepared.model, prepared.example)
        for inputs in (copies(prepared.example), copies(prepared.example)):
            flow.mark([inputs, held_in(model, state)], "varies")
            with flow, reads:
                model(*inputs)
    return reads.found


def refuse(prepared: PreparedModel, line: str, advice: str) -> NoReturn:
    outcome = failed(Kind.RAISED, Stage.EXPORT, f"{line}\n{advice}")
    outcome.axes = {**prepared.axes()[0], "line": f"{line}\n{advice}"}
    raise outcome


@contextmanager
def refusing_what_is_frozen(route: Target, prepared: PreparedModel) -> Iterator[None]:
    """A block that passes has not shown a file to be right if its model counts calls, or branches on a value."""
    try:
        yield
    except Outcome as outcome:
        if outcome.failure.stage == Stage.EXPORT:
            _name_the_branch(outcome, prepared)
        raise
    if not isinstance(route, ExportRoute | OnnxTarget) and not _traces_values(route):
        return
    with in_eager():
        names = python_state(prepared.model, prepared.example)
    if names:
        why = f"A file cannot keep {', '.join(names)}, which the model reads and changes in Python at every call."
        refuse(prepared, why, "Keep that in a buffer of one shape, or pass it in and out.")
    for place in _values_read(prepared) if _traces_values(route) else ():
        if not only_raises(place):
            advice = "The file would keep the example's value. Compute with the tensor, as `torch.where` does."
            refuse(prepared, shown(place).replace(": ", " reads a tensor in Python: ", 1), advice)


def _name_the_branch(outcome: Outcome, prepared: PreparedModel) -> None:
    """If the export has failed at one on a tensor's values."""
    error: BaseException | None = outcome
    passed: set[Place] = set()
    while error := error and error.__cause__:
        passed |= {(frame.f_code.co_filename, number) for frame, number in traceback.walk_tb(error.__traceback__)}
    for place, name in _values_read(prepared).items():
        if name in _BRANCHES and place in passed:
            line = shown(place).replace(": ", " branches on a tensor's values: ", 1)
            outcome.axes = {**prepared.axes()[0], "line": line}
