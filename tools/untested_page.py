"""docs/untested.md: what the suite does not test, worked out from its cases, routes and grammar."""

from collections import Counter

from conformance.harness.cases.catalog import catalog
from conformance.harness.cases.grammar import AXES, RULES
from conformance.harness.core.adapter import (
    compile_target,
    export_target,
    kernel_target,
    onnx_target,
    torchscript_target,
)
from conformance.harness.core.verdicts import Level
from conformance.harness.report.editions import profile_of
from conformance.harness.report.markdown import table
from conformance.harness.report.profiles import PROFILES
from conformance.harness.runner.planning.selection import level_pairs
from conformance.harness.targets.routes.builtin import BUILTIN, as_target

INTRODUCTION = """# What the suite does not test

A pass says nothing about what is on this page. Its tables are generated from the cases.

- Speed and memory. No verdict but `timeout` depends on them.
- Any device but an x86-64 CPU. `--device` takes others, and no case has been run on a GPU.
- Calls from several threads, and distributed training.
- Trained weights. The cases imitate them; [`try`](models.md) takes your own.
- Quantization-aware training, and weights of fewer than 8 bits.
"""
SIZES = """## Larger sizes

No listed case goes beyond these, and none is this large in every way. [Any configuration](formats.md#case-ids) can be
run by its id.
"""
ROUTES = """## Cases that a target does not get

A route is not given what it cannot express, such as gradients in an ONNX file. At the standard level the slower
built-in targets also get only a sample; `--level full` gives them the rest.
"""
COMBINATIONS = """## Features that never meet

No [generated program](programs.md) has these values together. Most would let rounding fail a right kernel, or make a
program that PyTorch refuses.
"""
_SIZES = {"layers": "Layers", "length": "Steps", "batch": "Batch", "input_size": "Input", "hidden_size": "Hidden"}


def _routes() -> list[str]:
    factories = (kernel_target, compile_target, export_target, onnx_target, torchscript_target)
    targets = {factory.__name__: as_target(factory("any", lambda *given: print)) for factory in factories} | BUILTIN
    pairs, rows = level_pairs(targets, Level.STANDARD), []
    for name in targets:
        profiles = Counter(profile_of(case.id) for case, target in pairs if target == name)
        lacking = [profile for profile in PROFILES if not profiles[profile]]
        rows.append([name, str(len(catalog()) - profiles.total()), ", ".join(lacking)])
    return table(
        ["Target", f"Of {len(catalog())} cases, it does not get", "Profiles of which it gets no case"], rows, escape=str
    )


def _spelled(axis: str, values: tuple[object, ...]) -> str:
    if "custom" in values:  # which a rule lists only where it excludes all but a few
        return f"`{axis}` other than {', '.join(str(value) for value in AXES[axis] if value not in values)}"
    return f"`{axis}` {', '.join(map(str, values))}"


def _rules() -> list[str]:
    """The rules that have one reason and begin alike share a row."""
    rows: dict[tuple[str, str], list[str]] = {}
    for reason, rule in RULES:
        *given, last = (_spelled(axis, values) for axis, values in rule.items())
        rows.setdefault(("; ".join(given), reason), []).append(last)
    cells = [[given, "; or ".join(last), reason] for (given, reason), last in rows.items()]
    return table(["A program with", "Never has", "Why"], cells, escape=str)


def untested() -> str:
    largest = [max(int(case.axes.get(axis, 0)) for case in catalog().values()) for axis in _SIZES]
    sizes = table(list(_SIZES.values()), [list(map(str, largest))])
    return "\n".join([INTRODUCTION, SIZES, *sizes, ROUTES, *_routes(), COMBINATIONS, *_rules()])
