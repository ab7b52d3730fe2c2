"""Running one job of a corpus in this process, which imports no torch unless the adapter does."""

import shutil
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from conformance.evidence import load_in_onnx_runtime, watching_sessions
from conformance.harness.core.adapter import Adapter, onnx_target
from conformance.harness.core.diagnosis import diagnose
from conformance.harness.core.errors import UsageError, suggestion
from conformance.harness.core.failure import Mismatch, Outcome, left_to_pytorch, stages
from conformance.harness.core.player import OnArrays, Player, require_evidence
from conformance.harness.core.trace import Call, Load
from conformance.harness.corpus.manifest import SCRIPT, Script, folder_of
from conformance.harness.corpus.steps import StoredTrace
from conformance.harness.corpus.supplied import load_supplied
from conformance.harness.runner.execution.attempts import attempted
from conformance.harness.runner.execution.blocked import CONTROLS
from conformance.harness.runner.execution.evaluator import load_in_evaluator
from conformance.harness.runner.execution.jobs import Attempt, Job, Replay
from conformance.harness.targets.adapters import by_name, find_adapter
from conformance.harness.targets.routes.forms import Handed, handovers

BUILTIN = {"onnx": "dynamo", "onnx-legacy": "legacy"}  # with their exporters


def find_runtime(reference: str) -> Adapter:
    if reference.lower() in BUILTIN:
        return onnx_target(reference.lower(), load_in_onnx_runtime, BUILTIN[reference.lower()])
    if reference.startswith(CONTROLS):
        return onnx_target("control", load_in_onnx_runtime if reference.endswith("_in_runtime") else load_in_evaluator)
    if ":" not in reference and reference not in (known := [*BUILTIN, *by_name()]):
        raise UsageError(f"'{reference}' names no ONNX target, which a corpus needs.{suggestion(reference, known)}")
    adapter = Adapter.of(find_adapter(reference, BUILTIN))
    if not adapter.route or adapter.route.kind != "onnx":
        raise UsageError(f"{reference} does not come from onnx_target, and a corpus holds only ONNX files.")
    return adapter


def replay(job: Job) -> tuple[Attempt, Outcome | None]:
    return attempted(job, _run)


def _run(job: Job) -> tuple[float, int] | None:
    assert isinstance(job.task, Replay)
    corpus = Path(job.task.corpus).resolve()
    script = Script.read(corpus / folder_of(job.case, job.task.repaired) / SCRIPT)
    # The scripts of an earlier edition say only whether a file is native.
    native = script.operators or {"any" for model in script.models if model.native}
    handovers.note(Handed.of(native, not native, script.lacking))
    with watching_sessions() as lost_provider, tempfile.TemporaryDirectory() as scratch:
        if job.task.results:
            adapter = onnx_target(job.target, partial(load_supplied, corpus, Path(job.task.results), script))
        else:
            adapter = find_runtime(job.setup.reference)

        def load(step: Load) -> OnArrays:
            """From a copy, since a runtime may write beside its file."""
            (folder := Path(scratch, step.artifact.parent.name)).mkdir()
            file = shutil.copyfile(step.artifact, folder / step.artifact.name)
            return OnArrays.load(adapter, replace(step, artifact=file), job.setup.options)

        player, stored = Player(load), StoredTrace(corpus, script, adapter)
        try:
            for step in stored.steps():
                player.play(step)
        except Mismatch as mismatch:
            mismatch.diagnosis = diagnose(mismatch, stored.mistaken())
            raise
        stages.step += 1
        if sys.modules.get("torch") and not adapter.runs_on_torch and not job.task.results:
            _require_no_arithmetic(player)
        require_evidence(adapter.evidence, lost_provider)
    return player.closest


def _require_no_arithmetic(player: Player) -> None:
    """With no model to tell an RNN's arithmetic from the rest, PyTorch may do none."""
    from conformance.harness.targets.routes.profiling import arithmetic

    first = next(step for step in player.steps if isinstance(step, Call))
    if work := arithmetic(lambda: player.play(first, counted=False))[1]:
        raise left_to_pytorch(sorted(name for _, name in work))
