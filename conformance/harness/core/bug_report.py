"""What `repro.py` runs: the trace in its folder, on the target that failed."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial, reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from conformance.evidence import load_in_onnx_runtime, watching_sessions
from conformance.harness.core.adapter import Adapter, adapted, onnx_target
from conformance.harness.core.failure import Outcome, attempt, left_to_pytorch
from conformance.harness.core.player import OnArrays, Player, require_evidence
from conformance.harness.core.saved_trace import saved_steps
from conformance.harness.core.trace import Backward, Call, Check, Load
from conformance.harness.core.verdicts import Stage

#: If this variable names a file, it gets the failure as JSON, or `null`.
ANSWER = "RNN_CONFORMANCE_FAILURE"
in_onnx_runtime = onnx_target("onnx", load_in_onnx_runtime)  # the built-in ONNX targets, without their exporter


def show_failure(target: str, **facts: Any) -> None:
    """`target` is `module:attribute`. Exits 1 on a failure."""
    failure = None
    try:
        with watching_sessions() as lost_provider:
            module, _, attribute = target.partition(":")
            with attempt(Stage.CAPTURE):
                adapter = adapted(reduce(getattr, attribute.split("."), import_module(module)))
            _play(adapter, lost_provider, **facts)
    except Outcome as outcome:
        failure = outcome.failure
        if outcome.__cause__:
            traceback.print_exception(outcome.__cause__)
    if answer := os.environ.get(ANSWER):
        Path(answer).write_text(json.dumps(failure and asdict(failure)), encoding="utf-8")
    if failure:
        sys.exit(f"FAILED: {failure.message}")
    print("No failure was seen.")


def _play(
    adapter: Adapter,
    lost_provider: Callable[[], object],
    options: Mapping[str, Any],
    operators: Sequence[str] = (),
    model: Sequence[str] | None = None,
) -> None:
    """`operators` are those of a fallback, and `model` tells where a user's own model is defined."""

    def load(step: Load) -> Any:
        if step.artifact.endswith(".onnx"):
            step.artifact = os.path.abspath(step.artifact)
            return OnArrays.load(adapter, step, options)
        return import_module("conformance.harness.targets.routes.saved").load_saved(adapter, step, options, model)

    player = Player(load)
    for step, survived in saved_steps(Path.cwd()):
        try:
            if isinstance(step, Check) and step.of is None:
                player.steps.append(step)  # the requirement computed those values itself
            else:
                player.play(step)
        except Outcome:
            if not survived:
                raise
    if operators:
        _, work = import_module("conformance.harness.targets.routes.profiling").arithmetic(partial(_again, player))
        if left := sorted({name for _, name in work} & set(operators)):
            raise left_to_pytorch(left)
    require_evidence(Adapter.of(adapter).evidence, lost_provider)


def _again(player: Player) -> None:
    """The last call, with its backward pass if it had one."""
    last = max(place for place, step in enumerate(player.steps) if isinstance(step, Call))
    backward = [step for step in player.steps[last:] if isinstance(step, Backward)]
    player.play(player.steps[last])
    for step in backward[-1:]:
        player.play(Backward(len(player.steps) - 1, step.cotangents, step.sources, tied=step.tied))
