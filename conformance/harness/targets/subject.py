"""A target as a requirement sees it."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from conformance.harness.cases.case import Case
from conformance.harness.cases.mistakes import mistaken_results
from conformance.harness.cases.oracle import Expected
from conformance.harness.cases.trees import copies
from conformance.harness.core.diagnosis import diagnose
from conformance.harness.core.errors import HarnessError
from conformance.harness.core.failure import Mismatch, Outcome, in_target, stages
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.targets.built import Built, MadeCall
from conformance.harness.targets.declarations import Declarations
from conformance.harness.targets.fallback_check import left_to_pytorch
from conformance.harness.targets.routes.arrays import as_tensors
from conformance.harness.targets.routes.base import Dims, Inputs, Program, Run, Target, checked_run
from conformance.harness.targets.routes.compile import CompileTarget, Recorder
from conformance.harness.targets.routes.onnx import OnnxFile, OnnxTarget


@dataclass
class Compiler:
    """One `torch.compile` back end in use. Models compiled through the same one can share their graphs."""

    subject: "Subject"
    target: CompileTarget
    recorder: Recorder
    settings: dict[str, bool]

    def __call__(self, model: Run) -> Built:
        return self.subject.keep(model, self.target.compile(model, self.recorder, **self.settings))


class Subject:
    """The `target` argument of a requirement."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.used = False
        self.builds: list[Built] = []
        self._judged: MadeCall | None = None  # the call whose results were compared last, if they were a call's

    def build(self, model: nn.Module, inputs: Inputs, dynamic: Dims = ()) -> Built:
        """Build on copies of `inputs`. Building may run the model, so its buffers are put back afterwards."""
        before = {name: buffer.clone() for name, buffer in model.named_buffers()}
        stages.step += 1
        with in_target(self.target.first_stage):
            example = copies(inputs)
            run = self.target.build_dynamic(model, example, dynamic) if dynamic else self.target.build(model, example)
            program = run if isinstance(run, Program) else Program(checked_run(run, "build(model, inputs)"))
        if not self.target.keeps_nesting:
            program = replace(program, run=lambda *tensors, run=program.run: as_tensors(run(*tensors)))
        with torch.no_grad():
            for name, buffer in [*model.named_buffers(), *(program.module or model).named_buffers()]:
                if name in before and buffer.shape == before[name].shape and not torch.equal(buffer, before[name]):
                    buffer.copy_(before[name])
        return self.keep(model, program)

    def load(self, artifact: OnnxFile, device: str = "cpu") -> Built:
        """For cases that need `Need.ONNX_FILE`, and so have no model."""
        if not isinstance(self.target, OnnxTarget):
            raise HarnessError("Only an ONNX target can express a case with Need.ONNX_FILE.")
        stages.step += 1
        with in_target(Stage.VALIDATE):
            program = self.target.load_on(artifact, device)
        return self.keep(None, program)

    def compiler(self, **settings: bool) -> Compiler:
        """For cases that need Dynamo. The settings are those of `CompileTarget.compile`."""
        if not isinstance(self.target, CompileTarget):
            raise HarnessError("Only a torch.compile back end can express a case with Need.DYNAMO.")
        with in_target(Stage.LOWER):
            return Compiler(self, self.target, self.target.recorder(), settings)

    def keep(self, model: Any, program: Program) -> Built:
        self.used = True
        self.builds.append(Built(model, program))
        return self.builds[-1]

    def note_comparison(self, results: Any, truth: Expected) -> None:
        """Remember which oracle a call's results were held to, so that it can judge the calls that give evidence."""
        calls = [call for built in self.builds for call in built.calls if call.results is results]
        self._judged = calls[-1] if calls and truth.oracle else None
        if self._judged:
            self._judged.oracle = truth.oracle

    def diagnosed(self, mismatch: Mismatch) -> str | None:
        call = self._judged
        return diagnose(mismatch, mistaken_results(call.oracle, call.inputs) if call and call.oracle else {})

    def close(self, case: Case) -> None:
        """Called once the case has passed."""

    def demand_evidence(self) -> None:
        """The verdict is `fallback` unless the target ran the RNN of everything that it built."""
        builds, self.builds = self.builds, []
        stages.step += 1  # a failure from here on is not one of the requirement's last call
        reason = next(filter(None, map(self._missing_evidence, builds)), None)
        with in_target(Stage.RUN):
            evidence = Declarations.of(self.target).evidence
            reason = reason or str((evidence and evidence()) or "")
        if reason:
            raise Outcome(Verdict.FALLBACK, Stage.RUN, reason)

    def _missing_evidence(self, built: Built) -> str | None:
        with in_target(Stage.RUN):
            reason = built.program.missing_evidence()
        if reason or self.target.runs_on_torch:
            return reason and str(reason)
        names = left_to_pytorch(built)
        return f"PyTorch still ran {', '.join(names)}" if names else None
