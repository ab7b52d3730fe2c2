"""Rewrite the stale snapshots of conformance/rnn/test_graph.py with what the reference targets give.

Run it as `tox -e snapshots`, and read the diff. expecttest edits the source, so all cases run in this one process.
"""

import inspect
import os
import sys
from pathlib import Path
from unittest import mock

import torch

from conformance.harness.cases.case import Case
from conformance.harness.cases.catalog import catalog
from conformance.harness.core.adapter import Target
from conformance.harness.core.failure import Outcome
from conformance.harness.core.needs import Need
from conformance.harness.targets.routes.builtin import BUILTIN
from conformance.harness.targets.subject import Subject
from conformance.rnn import test_graph

# Stock PyTorch gives every RNN type its native operator on these. The dynamo exporter unrolls nn.RNN.
REFERENCES = {Need.ATEN_GRAPH: "export", Need.ONNX_GRAPH: "onnx-legacy"}


def holds_a_snapshot(case: Case) -> bool:
    return inspect.getmodule(case.requirement) is test_graph and "require_snapshot" in _names(case)


def _names(case: Case) -> tuple[str, ...]:
    return case.requirement.__code__.co_names if case.requirement else ()


def reference_for(case: Case) -> Target:
    names = [name for need, name in REFERENCES.items() if need in case.needs]
    if not names:
        sys.exit(f"{case.id} has no reference target. Add one to REFERENCES.")
    if reason := BUILTIN[names[0]].unavailable():
        sys.exit(f"The target {names[0]} cannot run here: {reason}.")
    return BUILTIN[names[0]]


def accept(case: Case, target: Target) -> None:
    """A graph whose values are wrong is never accepted, since a requirement checks those first."""
    assert case.requirement
    try:
        with mock.patch.dict(os.environ, EXPECTTEST_ACCEPT="1"), torch.no_grad():
            case.requirement(case, Subject(target), **case.arguments)
    except Outcome as outcome:
        sys.exit(f"{case.id} on {target.name}: {outcome.verdict}: {outcome}")


def main() -> None:
    source = Path(test_graph.__file__)
    if not source.resolve().is_relative_to(Path(__file__).resolve().parent.parent):
        sys.exit(f"The suite is imported from another place, {source.parent.parent}. Use: tox -e snapshots")
    before = source.read_bytes()
    pairs = [(case, reference_for(case)) for case in catalog().values() if holds_a_snapshot(case)]
    try:
        for case, target in pairs:
            accept(case, target)
        after = source.read_bytes()
    except BaseException:
        source.write_bytes(before)
        raise
    finally:
        source.with_name(f"{source.name}.bak").unlink(missing_ok=True)
    print(f"{len(pairs)} cases were run. {source} is {'unchanged' if after == before else 'rewritten'}.")


if __name__ == "__main__":
    main()
