"""Adds new cases to the current edition's list, each with its profile: python -m tools.freeze_edition

A case that has a profile keeps it.
"""

from conformance.harness.cases.case import Case
from conformance.harness.cases.catalog import catalog
from conformance.harness.core.needs import Need
from conformance.harness.report import editions
from conformance.harness.report.profiles import COMBINED, PLAIN
from conformance.harness.system.files import write_atomically

_APART = {Need.ONNX_FILE: "onnx-operators", Need.KERNELS: "meta-kernels"}
_APART |= dict.fromkeys([Need.GRAPH, Need.ATEN_GRAPH, Need.ONNX_GRAPH], "graphs")


def profile_for(case: Case) -> str:
    """A feature's profile has that feature alone, so that a target which lacks another one can earn all of it."""
    if case.id.startswith("rnn/quantization/"):
        return "quantization"
    if apart := next((name for need, name in _APART.items() if need in case.needs), None):
        return apart
    axes = case.axes
    features = {
        "float16": axes.get("dtype") == "f16",
        "bfloat16": axes.get("dtype") == "bf16" or axes.get("autocast") or axes.get("quantized"),
        "float64": axes.get("dtype") == "f64",
        "dynamic-shapes": Need.DYNAMIC in case.needs,
        "packed-input": axes.get("input", "dense") != "dense",
        "training": case.needs & (Need.GRADIENTS | Need.TRAINING),
        "robustness": "watches" in axes or axes.get("values") == "nonfinite",
        "control-flow": Need.BRANCHES in case.needs or case.id.startswith("rnn/loops/"),
        "strides-and-buffers": case.needs & (Need.STRIDES | Need.MUTATION),
        "guards": case.needs & (Need.LIVE | Need.DYNAMO),
        "python-loops": case.id.startswith("rnn/recurrences/"),
    }
    present = [name for name, has in features.items() if has]
    return COMBINED if len(present) > 1 else next(iter(present), PLAIN)


def lists() -> dict[int, list[str]]:
    lines: dict[int, list[str]] = {edition: [] for edition in range(1, editions.CURRENT + 1)}
    for name, case in sorted(catalog().items()):
        entry = editions.listed().get(name, editions.Listed(editions.CURRENT))
        words = []
        if case.scored:
            words = [entry.profile or profile_for(case), entry.requirement or case.axes["requirement"]]
        lines[entry.edition].append(" ".join([name, *words]))
    return lines


if __name__ == "__main__":
    for edition, lines in lists().items():
        write_atomically(editions.FOLDER / f"{edition}.txt", "\n".join(lines) + "\n")
