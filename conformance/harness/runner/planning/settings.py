"""What the user asked of a run."""

import json
import os
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Level
from conformance.harness.report.editions import MODELS, profile_of
from conformance.harness.report.expectations import SHIPPED
from conformance.harness.report.globs import check_glob
from conformance.harness.report.profiles import profile_named

_SECONDS_A_STEP = 10


def _given(value: Any) -> bool:
    return value is not None and value is not False and value not in ([], ())


class Settings(BaseModel):
    """Each field is `--<field>` of the `run` command, and but for those of a corpus, `--rnn-<field>` of pytest."""

    target: list[str] = []
    shim: list[str] = []
    case: list[str] = []
    model: list[str] = []
    profile: list[str] = []
    level: Level = Level.STANDARD
    timeout: float = Field(default=300, gt=0, allow_inf_nan=False)
    device: str = "cpu"
    seed: int = 0
    isolation: Literal["fork", "fresh"] | None = None
    expectations: Path = SHIPPED
    option: list[str] = []
    shard: str | None = None
    baseline: Path | None = None
    update_baseline: bool = False
    out: Path = Path("rnn-results")
    resume: bool = False
    corpus: Path | None = None
    supplied: Path | None = None  # results for that corpus, which the one `target` names

    @field_validator("profile")
    @classmethod
    def _known_profiles(cls, words: list[str]) -> list[str]:
        return [profile_named(word) for word in words]

    @field_validator("device", "isolation", mode="before")
    @classmethod
    def _lower_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @classmethod
    def parse(cls, **options: Any) -> "Settings":
        """The one way in. None, False for a switch and an empty list stand for an option that was not given."""
        try:
            settings = cls(**{name: value for name, value in options.items() if _given(value)})
        except ValidationError as error:
            first = error.errors()[0]
            raise UsageError(f"Bad {first['loc'][0]} '{first['input']}': {first['msg']}.") from error
        _ = settings.option_texts, settings.forks, [check_glob(glob) for glob in settings.case]
        settings._check_models()
        return settings

    def _check_models(self) -> None:
        functions: dict[str, str] = {}
        for reference in self.model:
            source, _, name = reference.rpartition(":")
            if not source or not all(part.isidentifier() for part in name.split(".")):
                raise UsageError(f"'{reference}' does not name a function. Write it as FILE.py:FUNCTION.")
            if source.endswith(".py") and not os.path.isfile(source):
                raise UsageError(f"There is no file {source}.")
            if functions.setdefault(name.lower(), reference) != reference:
                raise UsageError(f"Two models' functions are named '{name}', which would give them the same cases.")
        if self.model and self.corpus:
            raise UsageError("--model cannot be given with a corpus. Give it to the command corpus.")

    def time_limit(self, steps: int) -> float:
        """The default grows with a case's steps, or the CPU's speed would decide the verdict of an unrolled RNN."""
        return self.timeout if "timeout" in self.model_fields_set else max(self.timeout, _SECONDS_A_STEP * steps)

    def in_profile(self, case_id: str) -> bool:
        return not self.profile or case_id.startswith(MODELS) or profile_of(case_id) in self.profile

    @property
    def option_texts(self) -> dict[str, str]:
        if bad := [text for text in self.option if "=" not in text[1:]]:
            raise UsageError(f"Bad option '{bad[0]}'. Write it as NAME=VALUE.")
        return dict(text.split("=", 1) for text in self.option)

    @cached_property
    def backend_options(self) -> dict[str, Any]:
        """A value is read as JSON if it can be, and is text otherwise."""
        options: dict[str, Any] = self.option_texts
        for name, text in options.items():
            with suppress(ValueError):
                options[name] = json.loads(text)
        return options

    @property
    def forks(self) -> bool:
        """A forked child cannot use an accelerator that its parent has touched, nor the system libraries of macOS."""
        if self.isolation is None:
            return sys.platform == "linux" and self.device == "cpu"
        if self.isolation == "fork" and not hasattr(os, "fork"):
            raise UsageError("This system cannot fork. Use the isolation 'fresh'.")
        return self.isolation == "fork"
