"""Giving a studied model to a target."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from conformance.harness.cases.case import Case
from conformance.harness.cases.check import check_result
from conformance.harness.cases.config import DTYPES
from conformance.harness.cases.reference_model import duplicate
from conformance.harness.core.adapter import DTYPE_NAMES
from conformance.harness.core.failure import Kind, failed, in_target
from conformance.harness.core.values import leaves
from conformance.harness.core.verdicts import Stage
from conformance.harness.targets.built import Built
from conformance.harness.targets.routes.base import Inputs
from conformance.harness.targets.routes.graphs import expecting_rnn
from conformance.harness.targets.subject import Subject
from conformance.harness.usermodel.oracle import ModelOracle
from conformance.harness.usermodel.prepared import PreparedModel


@contextmanager
def building(case: Case, target: Subject, prepared: PreparedModel) -> Iterator[tuple[Built, ModelOracle]]:
    """The build, and a new oracle. The block ends with the evidence of who ran it."""
    for name in (name for name, dtype in DTYPES.items() if dtype in prepared.dtypes):
        with in_target(Stage.LOWER):
            if reason := target.target.unsupported(DTYPE_NAMES[name], case.needs):
                raise failed(Kind.DECLARED, Stage.LOWER, reason)
    model = duplicate(prepared.model).to(case.device)
    with expecting_rnn(prepared.seen.has_rnn_operator):
        built = target.build(model, placed(case, prepared.example), prepared.dims)
        if prepared.keeps_state:
            _put_back(model, duplicate(prepared.model).to(case.device))
        yield built, prepared.oracle()
        target.demand_evidence()


def check_call(case: Case, built: Built, oracle: ModelOracle, inputs: Inputs, context: str) -> tuple[Inputs, Any]:
    """Returns what the target was given, and its results."""
    __tracebackhide__ = True
    inputs = placed(case, inputs)
    truth, results = oracle(*inputs), built(*inputs)
    check_result(results, truth, context)
    return inputs, results


def check_values(case: Case, target: Subject, prepared: PreparedModel) -> None:
    __tracebackhide__ = True
    with building(case, target, prepared) as (built, oracle):
        for number, inputs in enumerate(prepared.calls, 1):
            check_call(case, built, oracle, inputs, f"call {number}")


def placed(case: Case, inputs: Inputs) -> Inputs:
    """Copies on the case's device. Vectors of integers stay on the CPU, where packing needs its lengths."""
    devices = [case.device if x.is_floating_point() or x.dim() != 1 else "cpu" for x in inputs]
    pairs = zip(inputs, devices, strict=True)
    return tuple(x.detach().to(device, copy=True).requires_grad_(x.requires_grad) for x, device in pairs)


def _put_back(model: nn.Module, fresh: nn.Module) -> None:
    """Building may run the model, and so advance a state that it keeps in plain attributes, or in new buffers.

    A state inside a scripted module is not put back.
    """
    for module, before in zip(model.modules(), fresh.modules(), strict=False):
        if not isinstance(module, nn.RNNBase):
            for name in [name for name, value in vars(module).items() if _is_data(value)]:
                del vars(module)[name]
            vars(module).update({name: value for name, value in vars(before).items() if _is_data(value)})
            for name, buffer in list(module.named_buffers(recurse=False)):
                if getattr(old := getattr(before, name, None), "shape", None) != buffer.shape:
                    setattr(module, name, old)


def _is_data(value: Any) -> bool:
    parts = leaves(value)
    return not any(isinstance(x, nn.Parameter) for x in parts) and all(
        isinstance(x, Tensor | int | None) for x in parts
    )
