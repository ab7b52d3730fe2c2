"""A target as a requirement sees it. It turns what the requirement does into steps for the player."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from conformance.harness.cases.check import Comparisons, comparing
from conformance.harness.cases.mistakes import mistaken_results
from conformance.harness.cases.oracle import Expected
from conformance.harness.core.adapter import Adapter, Run, Target
from conformance.harness.core.diagnosis import diagnose
from conformance.harness.core.errors import HarnessError
from conformance.harness.core.failure import Mismatch, in_target, left_to_pytorch, stages
from conformance.harness.core.player import Player, require_evidence
from conformance.harness.core.trace import Load
from conformance.harness.core.verdicts import Stage
from conformance.harness.targets.built import Built, MadeCall
from conformance.harness.targets.fallback_check import operators_left_to_pytorch
from conformance.harness.targets.routes.base import Dims, Inputs
from conformance.harness.targets.routes.compile import CompileTarget, Recorder
from conformance.harness.targets.routes.loaded import Loaded, load
from conformance.harness.targets.routes.onnx import OnnxFile


@dataclass
class Compiler:
    """One `torch.compile` back end in use. Models compiled through the same one can share their graphs."""

    subject: "Subject"
    recorder: Recorder
    settings: dict[str, bool]

    def __call__(self, model: Run) -> Built:
        return self.subject.play(Load(model, settings=self.settings), self.recorder)


class Subject:
    """The `target` argument of a requirement."""

    def __init__(self, target: Target) -> None:
        self.target, self.player = target, Player(self._load)
        self.used = False
        self.builds: list[Built] = []
        self._recorder: Recorder | None = None
        self._judged: MadeCall | None = None  # the call whose results were compared last, if they were a call's

    def judging(self) -> AbstractContextManager[None]:
        """Inside it, each check is a step of this player, and has the limits that this target has declared."""
        return comparing(Comparisons(Adapter.of(self.target), self.player, self.note_comparison))

    def build(self, model: nn.Module, inputs: Inputs, dynamic: Dims = ()) -> Built:
        """Build on copies of `inputs`. Building may run the model, so its buffers are put back afterwards."""
        return self.play(Load(model, inputs, dynamic, torch.is_grad_enabled()))

    def load(self, file: OnnxFile) -> Built:
        """For cases that need `Need.ONNX_FILE`, and so have no model."""
        return self.play(Load(file, file.example))

    def compiler(self, **settings: bool) -> Compiler:
        """For cases that need Dynamo. The settings are those of `CompileTarget.compile`."""
        if not isinstance(self.target, CompileTarget):
            raise HarnessError("Only a torch.compile back end can express a case with Need.DYNAMO.")
        with in_target(Stage.LOWER):
            return Compiler(self, self.target.recorder(), settings)

    def play(self, step: Load, recorder: Recorder | None = None) -> Built:
        __tracebackhide__ = True
        self._recorder = recorder
        self.builds.append(Built(self.player, self.player.play(step)))
        self.used = True
        return self.builds[-1]

    def _load(self, step: Load) -> Loaded:
        """Once PyTorch has exported the model, that artifact takes the model's place in the trace."""
        place = len(self.player.steps) - 1
        return load(
            self.target, step, self._recorder, lambda made: self.player.listener(place, replace(step, artifact=made))
        )

    def start_again(self) -> None:
        """For the next of the programs that a property draws."""
        self.builds.clear()
        self.player.forget()

    def note_comparison(self, results: Any, truth: Expected) -> None:
        """Remember which oracle a call's results were held to, so that it can judge the calls that give evidence."""
        calls = [call for built in self.builds for call in built.calls if call.results is results]
        self._judged = calls[-1] if calls and truth.oracle else None
        if self._judged:
            self._judged.oracle = truth.oracle

    def diagnosed(self, mismatch: Mismatch) -> str | None:
        call = self._judged
        return diagnose(mismatch, mistaken_results(call.oracle, call.inputs) if call and call.oracle else {})

    def close(self) -> None:
        """Called once the case has passed."""

    def demand_evidence(self) -> None:
        """The verdict is `fallback` unless the target ran the RNN of everything that it built."""
        builds, self.builds = self.builds, []
        stages.step += 1  # a failure from here on is not one of the requirement's last call
        for built in builds:
            require_evidence(built.program.missing_evidence)
            if self._is_profiled(built) and (operators := operators_left_to_pytorch(built)):
                raise left_to_pytorch(operators)
        require_evidence(Adapter.of(self.target).evidence)

    def _is_profiled(self, built: Built) -> bool:
        return not self.target.runs_on_torch
