"""Finding shims, and the shims that they need."""

import importlib
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from conformance.harness.core.errors import Unavailable, UsageError, describe, suggestion
from conformance.harness.system.loading import advertised, load_object
from conformance.shims.mechanism.shim import Shim

ENTRY_POINTS = "rnn_conformance.shims"
_FILES = sorted(file.stem for file in Path(__file__).parent.parent.glob("[!_]*.py"))
BUILTIN = [name.replace("_", "-") for name in sorted([*_FILES, "python_loops"])]
ALIASES = {"rolled": ["loop", "autocast", "inductor-loops", "glue"]}  # all that keeps an RNN one loop
_entered: list[Shim] = []


def available() -> list[str]:
    """The names of our shims, and of those that other packages advertise. `all` means ours alone."""
    return [*BUILTIN, *advertised(ENTRY_POINTS)]


@cache
def load(reference: str) -> Shim:
    if reference.lower() in BUILTIN:
        try:
            return importlib.import_module(f"conformance.shims.{reference.lower().replace('-', '_')}").shim
        except Exception as error:  # shims reach into torch's private API
            raise Unavailable(f"The shim {reference} does not load with this torch: {describe(error)}") from error
    if ":" not in reference and reference not in available():
        known = ["all", *ALIASES, *available()]
        raise UsageError(
            f"Unknown shim '{reference}'.{suggestion(reference, known)} "
            f"Choose from {', '.join(known)}, or give file.py:attr."
        )
    shim = load_object(advertised(ENTRY_POINTS).get(reference, reference))
    if not isinstance(shim, Shim):
        raise UsageError(f"{reference} is a {type(shim).__name__}, not a conformance.shims.Shim.")
    if (name := shim.name.lower()) in ["all", *ALIASES] or (name in BUILTIN and load(name) is not shim):
        raise UsageError(f"The shim {reference} is named '{shim.name}', like a built-in one. Rename it.")
    return shim


def entered(shim: Shim) -> ExitStack:
    """Its patch, which is on until the stack is closed."""
    stack = ExitStack()
    try:
        stack.enter_context(shim.patch())
    except (AttributeError, ImportError, KeyError) as error:  # a private name has moved
        raise Unavailable(f"The shim {shim.name} does not fit this torch: {describe(error)}") from error
    _entered.append(shim)
    stack.callback(_entered.remove, shim)
    return stack


def fitting(reference: str) -> Shim:
    """Loads a shim. One of ours is also tried on, since it may patch a name that this torch lacks."""
    shim = load(reference)
    if shim.name in BUILTIN and shim not in _entered:
        entered(shim).close()
    return shim


def left_out() -> dict[str, str]:
    """Our shims that this torch cannot take, and those that need them, each with the reason."""

    @cache
    def obstacle(name: str) -> str | None:
        try:
            shim = fitting(name)
        except Unavailable as error:
            return str(error)
        return next((f"The shim {name} needs {need}." for need in shim.needs if obstacle(need)), None)

    return {name: reason for name in BUILTIN if (reason := obstacle(name))}


def notes_on_all() -> dict[str, str]:
    """What to tell whoever asks for `all`, by the shim that it leaves out."""
    return {name: f"`all` leaves out {name}. {reason}" for name, reason in left_out().items()}


def resolve(*references: str | Shim, among: Sequence[Shim] = ()) -> list[Shim]:
    """The shims for names, `all`, `file.py:attr` or `module:attr`, each after those that it needs.

    A need is looked for among these shims and `among` first, then like any other reference.
    """
    wanted = [
        shim for reference in references for shim in ([reference] if isinstance(reference, Shim) else expand(reference))
    ]
    by_name: dict[str, Shim] = {}
    for shim in [*wanted, *among]:
        if by_name.setdefault(shim.name, shim) is not shim:
            raise UsageError(f"Two shims are named '{shim.name}'. Rename one.")
    # Depth first, since `static_order` goes level by level, and would part a shim from what it needs.
    ordered: list[Shim] = []
    reached_by: dict[Shim, list[str]] = {}
    graph: TopologicalSorter[str] = TopologicalSorter()

    def visit(shim: Shim, path: list[str]) -> None:
        graph.add(shim.name, *path[-1:])
        if shim not in reached_by:
            reached_by[shim] = path
            for need in shim.needs:
                for other in [by_name[need]] if need in by_name else expand(need):
                    visit(other, [*path, shim.name])
            ordered.append(shim)

    for shim in wanted:
        visit(shim, [])
    try:
        graph.prepare()
    except CycleError as error:
        cycle = error.args[1]
        lead = next(path for shim, path in reached_by.items() if shim.name == cycle[0])
        raise UsageError(f"These shims need each other: {' -> '.join([*lead, *cycle])}.") from None
    return ordered


def expand(reference: str) -> list[Shim]:
    if reference.lower() != "all":
        return [fitting(name) for name in ALIASES.get(reference.lower(), [reference])]
    for note in (notes := notes_on_all()).values():
        warnings.warn(note, RuntimeWarning, stacklevel=2)
    return [load(name) for name in BUILTIN if name not in notes]
