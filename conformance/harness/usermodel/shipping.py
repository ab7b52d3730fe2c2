"""The last check of `try`'s advice: an export that is not the process's first, and the file that is kept of it."""

import pickle
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from conformance.harness.cases.case import Case
from conformance.harness.cases.reference_model import duplicate
from conformance.harness.core.adapter import Run, Target
from conformance.harness.core.errors import last_lines
from conformance.harness.core.failure import Kind, failed, skip, stages
from conformance.harness.core.verdicts import Stage
from conformance.harness.report.try_record import RANGE, SCRIPT
from conformance.harness.system.children import Child, start_child
from conformance.harness.targets.requirement import call_requirement
from conformance.harness.targets.routes.arrays import flat_results, to_array
from conformance.harness.targets.routes.artifact import ArtifactRoute
from conformance.harness.targets.routes.base import Dims, Inputs, Program
from conformance.harness.targets.routes.onnx import OnnxTarget
from conformance.harness.targets.subject import Subject
from conformance.harness.usermodel.building import check_values, placed
from conformance.harness.usermodel.cases import PREPARATIONS
from conformance.harness.usermodel.dynamic import PreparedForSizes
from conformance.harness.usermodel.model_files import WITH_A_FILE, write_files
from conformance.harness.usermodel.other_sizes import SizeCheck
from conformance.harness.usermodel.prepared import PreparedModel
from conformance.harness.usermodel.user_model import UserModel
from conformance.harness.usermodel.wrapper import flat_model

_SERVER = Path(__file__).with_name("file_server.py")


def ship(case: Case, route: Target, folder: Path, save: bool) -> None:
    """Raises the verdict of the case `values` or `dynamic`. `folder` gets the range, and to `save`, the files."""
    if not isinstance(route, WITH_A_FILE):
        raise skip(f"{route.name} makes no file")
    folder.mkdir(parents=True, exist_ok=True)

    def requirement(case: Case, target: Subject, given: UserModel) -> None:
        prepared = PREPARATIONS[case.name](given, case.generator)
        with ExitStack() as stack:
            if save:
                target.target = _SavedFile(route, prepared, folder, stack)
            if not isinstance(prepared, PreparedForSizes):
                return check_values(case, target, prepared)
            # An RNN's operator remembers how it was first traced, which can fix the length of a later export.
            if isinstance(route, ArtifactRoute) and prepared.seen.has_rnn_operator:
                with suppress(Exception):
                    route.export(duplicate(prepared.model).to(case.device), placed(case, prepared.example), ())
            (folder / RANGE).write_text(SizeCheck(case, target, prepared, route).run(), "utf-8", "backslashreplace")

    call_requirement(case.but(requirement=requirement), Subject(route), vendor=False)


class _SavedFile(Target):
    """Writes a route's files, and calls them by their own script in a process that cannot import this package."""

    runs_on_torch, first_stage = True, Stage.EXPORT

    def __init__(self, route: Target, prepared: PreparedModel, folder: Path, stack: ExitStack) -> None:
        super().__init__(route.name)
        self._route, self._prepared, self._folder, self._stack = route, prepared, folder, stack

    def build(self, model: nn.Module, inputs: Inputs) -> Run:
        return self.build_dynamic(model, inputs, ())

    def build_dynamic(self, model: nn.Module, inputs: Inputs, dims: Dims) -> Run:
        """The file has the results that cannot be compared too."""
        given, results = self._prepared.given, self._prepared.results
        whole = flat_model(given, model.get_submodule("model"), results)
        feeds_state = write_files(self._route, whole, inputs, dims, list(given.tensors), self._folder)
        stages.enter(Stage.LOWER)
        command = [sys.executable, "-P", str(_SERVER), str(self._folder.resolve() / SCRIPT)]
        server = self._stack.enter_context(start_child(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        _answer(server)

        def ask(*tensors: Tensor) -> list[Any]:
            assert server.process.stdin
            pickle.dump(
                [to_array(x) if isinstance(self._route, OnnxTarget) else x for x in tensors], server.process.stdin
            )
            server.process.stdin.flush()
            return _answer(server)

        def run(*tensors: Tensor) -> Any:
            named = dict(zip(results, ask(*tensors), strict=True))
            return flat_results([named[path] for path in vars(model)["output_names"]])

        return Program(run, restart=ask if feeds_state else None)


def _answer(server: Child) -> list[Any]:
    assert server.process.stdout
    try:
        answer = pickle.load(server.process.stdout)
    except (EOFError, pickle.UnpicklingError):
        text = "\n".join(["the process that runs the file has ended", *last_lines(server.output())])
        raise failed(Kind.CRASH, stages.current, text) from None
    if isinstance(answer, str):
        raise RuntimeError(f"without this package, the file raises {answer}")
    return answer
