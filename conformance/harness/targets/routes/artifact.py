"""Routes that are split at an artifact: PyTorch exports it, and the target loads it."""

from pathlib import Path
from typing import Generic, Protocol, TypeVar

from torch import nn

from conformance.harness.core.failure import stages
from conformance.harness.core.verdicts import Stage
from conformance.harness.targets.routes.base import Dims, Inputs, Program, Run, Target


class Artifact(Protocol):
    def save(self, folder: Path) -> None:
        """Leave a copy there, for a bug report."""


Made = TypeVar("Made", bound=Artifact)


class ArtifactRoute(Target, Generic[Made]):
    """`load` takes an artifact from anywhere, any number of times, and what it returns serves any number of calls."""

    first_stage = Stage.EXPORT

    def export(self, model: nn.Module, inputs: Inputs, dims: Dims) -> Made:
        """PyTorch's half. No code of a vendor runs here."""
        raise NotImplementedError

    def load(self, artifact: Made) -> Program:
        raise NotImplementedError

    def build(self, model: nn.Module, inputs: Inputs) -> Run:
        return self.build_dynamic(model, inputs, ())

    def build_dynamic(self, model: nn.Module, inputs: Inputs, dims: Dims) -> Run:
        stages.enter(Stage.EXPORT)
        artifact = self.export(model, inputs, dims)
        if self.artifacts:
            artifact.save(self.artifacts)
        return self.load(artifact)
