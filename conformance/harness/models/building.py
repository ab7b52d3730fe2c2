"""Giving a studied model to a target."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from conformance.harness.models.oracle import ModelOracle
from conformance.harness.models.study import Study
from conformance.harness.results.outcome import Outcome, in_target
from conformance.harness.results.verdicts import Stage, Verdict
from conformance.harness.spec.case import Case
from conformance.harness.spec.config import DTYPES
from conformance.harness.spec.trees import leaves
from conformance.harness.spec.twin import duplicate
from conformance.harness.targets.base import Inputs
from conformance.harness.targets.built import Built
from conformance.harness.targets.graphs import expecting_rnn
from conformance.harness.targets.subject import Subject


@contextmanager
def building(case: Case, target: Subject, study: Study) -> Iterator[tuple[Built, ModelOracle]]:
    """The build, and a new oracle. The block ends with the evidence of who ran it."""
    for name in (name for name, dtype in DTYPES.items() if dtype in study.dtypes):
        with in_target(Stage.LOWER):
            if reason := target.target.unsupported(case.but(config=case.config.but(precision=name))):
                raise Outcome(Verdict.ERROR, Stage.LOWER, str(reason))
    model = duplicate(study.model).to(case.device)
    with expecting_rnn(study.seen.has_rnn_operator):
        built = target.build(model, placed(case, study.example), study.dims)
        if study.keeps_state:
            _put_back(model, duplicate(study.model).to(case.device))
        yield built, study.oracle()
        target.demand_evidence()


def placed(case: Case, inputs: Inputs) -> Inputs:
    """Copies on the case's device. Vectors of integers stay on the CPU, where packing needs its lengths."""
    devices = [case.device if x.is_floating_point() or x.dim() != 1 else "cpu" for x in inputs]
    pairs = zip(inputs, devices, strict=True)
    return tuple(x.detach().to(device, copy=True).requires_grad_(x.requires_grad) for x, device in pairs)


def _put_back(model: nn.Module, fresh: nn.Module) -> None:
    """Building may run the model, and so advance a state that it keeps in plain attributes, or in new buffers."""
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
