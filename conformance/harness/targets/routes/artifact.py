"""Routes that are split at an artifact: PyTorch exports it, and the target loads it."""

from collections.abc import Callable
from typing import Generic, TypeVar

from torch import nn

from conformance.harness.core.adapter import Target
from conformance.harness.core.failure import stages
from conformance.harness.core.verdicts import Stage
from conformance.harness.targets.routes.base import Dims, Inputs, Program

Made = TypeVar("Made")


class ArtifactRoute(Target, Generic[Made]):
    """`load` takes an artifact from anywhere, any number of times, and what it returns serves any number of calls."""

    first_stage = Stage.EXPORT

    def export(self, model: nn.Module, inputs: Inputs, dims: Dims) -> Made:
        """PyTorch's half. No code of a vendor runs here."""
        raise NotImplementedError

    def load(self, artifact: Made) -> Program:
        raise NotImplementedError

    def build(self, model: nn.Module, inputs: Inputs) -> Program:
        return self.build_dynamic(model, inputs, ())

    def build_dynamic(
        self, model: nn.Module, inputs: Inputs, dims: Dims, exported: Callable[[Made], object] = lambda artifact: None
    ) -> Program:
        stages.enter(Stage.EXPORT)
        exported(artifact := self.export(model, inputs, dims))
        return self.load(artifact)
