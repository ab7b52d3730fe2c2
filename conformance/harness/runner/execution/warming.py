"""The work that is done once, in a process from which cases are then forked.

It runs no RNN, and of a vendor's code only the imports that its target asks for.
"""

import gc
from contextlib import suppress
from random import Random

from conformance import shims
from conformance.harness.report.editions import listed
from conformance.harness.runner.execution.jobs import Job, Replay
from conformance.harness.system.loading import import_all
from conformance.harness.system.processes import gather_pages

_SUITE, _SHIMS, _IMPORT = "(suite)", "(shims)", "(import) "
_FOR_A_CORPUS = ["conformance.harness.runner.execution.corpus_jobs", "onnxruntime"]
# A warm-up goes on from that of the target named here, or else from that of `compile`.
_BUILDS_ON = {
    "compile": _SUITE,
    "export-strict": "export",
    "export-core": "export",
    "aoti": "export-core",
    "onnx": "export-core",
}


def lineage(job: Job) -> list[str]:
    """The warm-ups that the job's process inherits, in order. They depend on that job alone, never on earlier ones."""
    own = [_IMPORT + " ".join(job.setup.preload)] if job.setup.preload else []
    if isinstance(job.task, Replay):
        return [_IMPORT + " ".join(_FOR_A_CORPUS), *own]
    names = [job.setup.warm_up or _SUITE]
    while names[0] != _SUITE:
        names.insert(0, _BUILDS_ON.get(names[0], "compile"))
    return [*names, _SHIMS, *own] if job.setup.shims else names + own


def warm_up(name: str) -> bool:
    """Returns whether a fork can still use a GPU. If a warm-up fails, the case will meet that failure and report it."""
    gc.disable()  # imports make a great many objects, and next to no garbage
    listed()  # or every result would read the editions' files again
    if name.startswith(_IMPORT):
        with suppress(Exception):
            import_all(name.removeprefix(_IMPORT).split())
        _settle()
        return True
    from conformance.harness.pytorch import compat

    with compat.without_accelerators():
        if name == _SUITE:
            _load_the_suite()
        elif name == _SHIMS:
            with suppress(Exception), shims.applied("all"):  # only to import ours; they are off again before any fork
                pass
        else:
            _exercise(name)
    _settle()
    if name == "compile":  # later ones share its pages, which gathering would copy
        gather_pages()
    return compat.forks_can_use_accelerators()


def _settle() -> None:
    gc.collect()
    gc.freeze()  # or a collection in the child would copy every page that it visits
    gc.enable()


def _load_the_suite() -> None:
    from hypothesis import find

    from conformance.harness.cases.catalog import catalog
    from conformance.harness.cases.strategies import UNHURRIED, recipes
    from conformance.harness.runner.execution import execute, needs  # noqa: F401

    catalog()
    find(recipes(), lambda recipe: True, settings=UNHURRIED, random=Random(0))


def _exercise(name: str) -> None:
    import torch

    from conformance.harness.pytorch import compat
    from conformance.harness.targets.warm_up import warm_up_route

    with suppress(Exception), torch.no_grad():
        warm_up_route(name)
    torch.compiler.reset()
    compat.prepare_for_forks()
