"""A target as a requirement sees it: every exception becomes a verdict, and every call is kept as evidence."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from conformance.harness.results.outcome import Outcome, attempt, require
from conformance.harness.results.verdicts import Stage, Verdict
from conformance.harness.spec.oracle import differentiate, sources
from conformance.harness.spec.trees import copies, leaves
from conformance.harness.targets import profiling
from conformance.harness.targets.base import Dims, Inputs, Program, Run, Target, checked_run
from conformance.harness.targets.compile import CompileTarget, Recorder
from conformance.harness.targets.graphs import Graph


class Built:
    """A model that a target has built."""

    def __init__(self, model: Any, program: Program) -> None:
        self._model, self._program = model, program
        self._calls: dict[str, Inputs] = {}
        self._differentiated = False
        self.before_call: Callable[[Inputs], None] = lambda inputs: None
        self.before_backward: Callable[[Inputs, Sequence[Tensor | None]], None] = lambda inputs, cotangents: None

    @property
    def module(self) -> nn.Module:
        """The module that owns the weights in use."""
        return self._program.module or self._model

    @property
    def graph(self) -> Graph:
        assert self._program.graph is not None, "the case lacks a Need for a graph"
        return self._program.graph

    def __call__(self, *inputs: Tensor) -> Any:
        kept = copies(inputs)
        self.before_call(kept)
        with attempt(Stage.RUN):
            results = self._program(*inputs)
        self._calls[repr([(tensor.shape, tensor.dtype) for tensor in kept])] = kept
        return results

    def gradients(
        self, results: Any, inputs: Inputs, cotangents: Sequence[Tensor | None], names: Sequence[str], **options: bool
    ) -> tuple[Tensor, ...]:
        """The gradients of the named inputs and weights."""
        self._differentiated = True
        self.before_backward(inputs, cotangents)
        wanted = sources(self.module, inputs)
        frozen = [name for name in names if name not in wanted]
        require(not frozen, f"no gradient can reach {', '.join(frozen)}")
        ends = [end for end, cotangent in zip(leaves(results), cotangents, strict=True) if cotangent is not None]
        require(all(end.requires_grad for end in ends), "a result is detached from the inputs and weights")
        with attempt(Stage.RUN):
            found = differentiate(results, cotangents, wanted, **options)
        # Saving a program turns a tied weight into one parameter for each of its names.
        weights = dict(self._model.named_parameters(remove_duplicate=False))
        for name, weight in weights.items():
            first = next(other for other in weights if weights[other] is weight)
            if name != first and name in found and first in found:
                found[first] = found[first] + found[name]
        return tuple(found[name] for name in names)

    def missing_evidence(self, profile: bool) -> str | None:
        """Why the calls so far do not show that the target ran the RNN."""
        reason = self._program.missing_evidence()
        if reason or not profile:
            return reason
        witnessed = [names for inputs in self._calls.values() if (names := self._profile(inputs)) is not None]
        if self._calls and not witnessed:
            return "the call could not be repeated, so no profile shows who ran the RNN"
        names = sorted({name for found in witnessed for name in found})
        return f"PyTorch still ran {', '.join(names)}" if names else None

    def _profile(self, inputs: Inputs) -> list[str] | None:
        """None if these inputs no longer suit the model, as after a change of its dtype."""
        with suppress(Exception):
            self._program(*inputs)
            results: list[Any] = []
            work = profiling.arithmetic(lambda: results.append(self._program(*inputs)))
            if not work and not self._differentiated:
                return []
            allowance = profiling.beside_the_rnn(lambda: self._model(*inputs))
            if self._differentiated and not allowance:
                work += self._profile_backward(results[0], inputs)
            return profiling.excess(work, allowance)
        return None

    def _profile_backward(self, results: Any, inputs: Inputs) -> profiling.Work:
        cotangents = [torch.ones_like(end) if end.requires_grad else None for end in leaves(results)]
        work = profiling.arithmetic(lambda: differentiate(results, cotangents, sources(self.module, inputs)))
        # Autograd itself adds up the gradients of a tensor that is used twice.
        return profiling.Work({key: count for key, count in work.items() if key[1] not in ("aten::add", "aten::add_")})


@dataclass
class Compiler:
    """One `torch.compile` back end in use. Models compiled through the same one can share their graphs."""

    subject: "Subject"
    recorder: Recorder
    settings: dict[str, bool]

    def __call__(self, model: Run) -> Built:
        assert isinstance(self.subject.target, CompileTarget)
        return self.subject.keep(model, self.subject.target.compile(model, self.recorder, **self.settings))


class Subject:
    """The `target` argument of a requirement."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.used = False
        self.builds: list[Built] = []

    def build(self, model: nn.Module, inputs: Inputs, dynamic: Dims = ()) -> Built:
        """Build on copies of `inputs`. Building may run the model, so its buffers are put back afterwards."""
        before = {name: buffer.clone() for name, buffer in model.named_buffers()}
        with attempt(Stage.LOWER):
            example = copies(inputs)
            run = self.target.build_dynamic(model, example, dynamic) if dynamic else self.target.build(model, example)
            program = run if isinstance(run, Program) else Program(checked_run(run, "build(model, inputs)"))
        with torch.no_grad():
            for name, buffer in [*model.named_buffers(), *(program.module or model).named_buffers()]:
                if name in before and not torch.equal(buffer, before[name]):
                    buffer.copy_(before[name])
        return self.keep(model, program)

    def compiler(self, **settings: bool) -> Compiler:
        """For cases that need Dynamo. The settings are those of `CompileTarget.compile`."""
        assert isinstance(self.target, CompileTarget), "the case lacks Need.DYNAMO"
        with attempt(Stage.LOWER):
            return Compiler(self, self.target.recorder(), settings)

    def keep(self, model: Any, program: Program) -> Built:
        self.used = True
        self.builds.append(Built(model, program))
        return self.builds[-1]

    def demand_evidence(self) -> None:
        """The verdict is `fallback` unless the target ran the RNN of everything that it built."""
        with attempt(Stage.RUN):
            builds, self.builds = self.builds, []
            reason = next(filter(None, (built.missing_evidence(not self.target.runs_on_torch) for built in builds)), "")
            reason = reason or (self.target.evidence and self.target.evidence()) or ""
        if reason:
            raise Outcome(Verdict.FALLBACK, Stage.RUN, str(reason))
