"""The built-in compile targets with `torch.compile`'s settings as they come: no `allow_rnn`, and no `fullgraph`."""

from typing import Any

from conformance.harness.core.adapter import Run
from conformance.harness.targets.routes.base import Program
from conformance.harness.targets.routes.compile import CompileTarget, Recorder


class OnDefaults(CompileTarget):
    runs_on_torch = True

    def compile(self, model: Run, recorder: Recorder, **settings: Any) -> Program:
        return super().compile(model, recorder, allow_rnn=False, fullgraph=False, evidence=False)


compile = OnDefaults("compile-defaults", "aot_eager")
inductor = OnDefaults("inductor-defaults", "inductor")
