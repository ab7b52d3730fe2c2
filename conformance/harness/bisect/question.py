"""What is asked of each build, and what a build answers."""

import hashlib
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.saved_case import SavedCase
from conformance.harness.report.try_record import case_id
from conformance.harness.runner.planning.settings import Settings


class Question(BaseModel):
    """Cases on a target, or a script."""

    package: str = "torch"
    target: str | None = None
    cases: list[str] = []
    models: list[str] = []
    script: str | None = None
    shims: list[str] = []
    options: list[str] = []
    level: str | None = None
    device: str | None = None
    seed: int | None = None
    timeout: float | None = None

    @classmethod
    def from_options(cls, given: Mapping[str, Any]) -> "Question":
        """From the parameters of `bisect` or `check`, where a repeatable option is named in the singular."""
        lists = {f"{name}s": given.get(name) or [] for name in ("case", "model", "shim", "option")}
        return cls.model_validate({**given, **lists})

    def checked(self) -> "Question":
        """Find the mistakes that need no torch to be found."""
        if self.script and (self.target or self.cases or self.models or self.shims or self.options):
            raise UsageError("--script cannot be used with --target, --case, --model, --shim or --option.")
        if not self.script and not (self.target and (self.cases or self.models)):
            raise UsageError("Give --target and --case or --model, or a script of your own with --script.")
        _ = Settings.parse(**self.settings(self.cases)).option_texts
        if missing := [file for file in self._files() if not file.is_file()]:
            raise UsageError(f"There is no file {missing[0]}.")
        if (
            self.script
            and Path(self.script).suffix.lower() not in (".py", ".sh")
            and not os.access(self.script, os.X_OK)
        ):
            raise UsageError(f"The script {self.script} is not executable, and ends in neither .py nor .sh.")
        return self

    def settings(self, cases: list[str]) -> dict[str, Any]:
        chosen = {
            "target": [self.target] if self.target else [],
            "case": cases,
            "model": self.models,
            "shim": self.shims,
        }
        return {**chosen, "option": self.options, **self.model_dump(include={"level", "device", "seed", "timeout"})}

    def _files(self) -> list[Path]:
        sources = [reference.rpartition(":")[0] for reference in (self.target or "", *self.models, *self.shims)]
        names = [name for name in sources if name.endswith(".py")] + [
            c for c in self.cases if c.lower().endswith(".json")
        ]
        return [Path(name) for name in (*names, self.script) if name]

    def file_digests(self) -> dict[str, str]:
        """Of the user's files and the Python files beside them, which those may import."""
        files = {found for file in self._files() for found in (file, *file.parent.glob("*.py")) if found.is_file()}
        return {str(file.resolve()): hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(files)}

    def command(self, case: str) -> str:
        """This question about one case, as a shell command that works from any folder."""
        words = ["rnn-conformance", "check"]
        if self.script:
            words += ["--script", os.path.abspath(self.script)]
        else:
            words += ["--target", _anchored(self.target or ""), "--case", self._saved_file(case) or case]
        words += [
            word
            for model in self.models
            if case.startswith(case_id(model, ""))
            for word in ("--model", _anchored(model))
        ]
        if self.package != "torch":
            words += ["--package", self.package]
        words += [word for shim in self.shims for word in ("--shim", _anchored(shim))]
        words += [f"--option={option}" for option in self.options]
        others = self.model_dump(include={"device", "seed", "timeout"}, exclude_none=True)
        command = shlex.join([*words, *(f"--{name}={value}" for name, value in others.items())])
        if any(map(_is_module_here, (self.target or "", *self.models, *self.shims))):
            return f'env PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{shlex.quote(os.getcwd())} {command}'
        return command

    def _saved_file(self, case: str) -> str | None:
        """The file that holds this case, and so its seed."""
        saved = [name for name in self.cases if name.lower().endswith(".json")]
        if len(self.cases) > 1:
            saved = [name for name in saved if SavedCase.read(Path(name)).case == case]
        return os.path.abspath(saved[-1]) if saved else None


def _anchored(reference: str) -> str:
    source, _, attribute = reference.rpartition(":")
    return f"{os.path.abspath(source)}:{attribute}" if source.endswith(".py") else reference


def _is_module_here(reference: str) -> bool:
    """Whether a `module:attr` is found through the working folder."""
    source = reference.rpartition(":")[0]
    path = source.replace(".", os.sep)
    return bool(source) and any(map(os.path.isfile, (f"{path}.py", os.path.join(path, "__init__.py"))))


class Reading(BaseModel):
    """What one probe says of one case."""

    verdict: Verdict
    message: str = ""


class Observation(BaseModel):
    """One probe of one build."""

    readings: dict[str, Reading] = {}  # by case
    commit: str | None = None
    untestable: str | None = None
    notes: list[str] = []

    def reading(self, case: str) -> Reading:
        return self.readings.get(case) or Reading(
            verdict=Verdict.SKIPPED, message=self.untestable or "this build has no such case"
        )
