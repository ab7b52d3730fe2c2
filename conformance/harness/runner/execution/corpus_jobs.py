"""Running one job of a corpus in this process, which imports no torch unless the adapter does."""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from conformance.evidence import load_in_onnx_runtime, watching_sessions
from conformance.harness.core.failure import Outcome, in_target, stages
from conformance.harness.core.runtimes import load_with
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.corpus.adapters import Runtime, find_runtime
from conformance.harness.corpus.manifest import MODEL, SCRIPT, Script, folder_of
from conformance.harness.corpus.replay import Replay, Run
from conformance.harness.corpus.supplied import load_supplied
from conformance.harness.corpus.tensors import read_tensor
from conformance.harness.runner.execution.attempts import attempted
from conformance.harness.runner.execution.blocked import CONTROLS
from conformance.harness.runner.execution.evaluator import load_in_evaluator
from conformance.harness.runner.execution.jobs import Attempt, Job


def replay(job: Job) -> tuple[Attempt, Outcome | None]:
    return attempted(job, _run)


def _run(job: Job) -> tuple[float, int] | None:
    corpus = Path(str(job.corpus)).resolve()
    script = Script.read(corpus / folder_of(job.case) / SCRIPT)
    if job.supplied:
        (played := Replay(corpus, script, partial(load_supplied, corpus, Path(job.supplied), script), None)).play()
        return played.closest
    with watching_sessions() as lost_provider, tempfile.TemporaryDirectory() as scratch:
        runtime = _runtime(job.reference)

        def load(number: int) -> Run:
            """From a copy, since a runtime may write beside its file."""
            model = script.models[number]
            (folder := Path(scratch, str(number))).mkdir()
            path = shutil.copyfile(corpus / model.folder / MODEL, folder / MODEL)
            example = [corpus / model.folder / f"example_{place}.pb" for place in range(model.inputs)]
            return load_with(runtime.load, path, runtime.options | job.options, lambda: [*map(read_tensor, example)])

        (played := Replay(corpus, script, load, runtime.precision, runtime.accumulator)).play()
        stages.step += 1
        with in_target(Stage.RUN):
            reason = _left_to_pytorch(runtime, played) or (runtime.evidence and runtime.evidence()) or lost_provider()
        if reason:
            raise Outcome(Verdict.FALLBACK, Stage.RUN, str(reason))
    return played.closest


def _runtime(reference: str) -> Runtime:
    if reference.startswith(CONTROLS):
        return Runtime("control", load_in_onnx_runtime if reference.endswith("_in_runtime") else load_in_evaluator)
    return find_runtime(reference)


def _left_to_pytorch(runtime: Runtime, played: Replay) -> str | None:
    """With no model to tell an RNN's arithmetic from the rest, PyTorch may do none."""
    if runtime.runs_on_torch or not sys.modules.get("torch"):
        return None
    from conformance.harness.targets.routes.profiling import arithmetic

    names = sorted(name for _, name in arithmetic(lambda: played.call(0))[1])
    return f"PyTorch still ran {', '.join(names)}" if names else None
