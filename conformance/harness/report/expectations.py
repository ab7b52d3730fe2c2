"""Known failures of the built-in targets, and the versions and CPUs under which each holds."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from conformance.harness.core.devices import device_type
from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.report.editions import PROGRAMS, profile_of
from conformance.harness.report.globs import check_glob, matches
from conformance.harness.report.report import Environment, KnownFailure, Result
from conformance.harness.system.files import FIXTURES, read_toml, validated

SHIPPED = FIXTURES / "expectations"

Words = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Value = bool | int | float | str
Values = Annotated[list[Value], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Globs = Annotated[Words, AfterValidator(lambda globs: [_checked(glob) for glob in globs])]
Specifier = Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))]
Pattern = Annotated[str, AfterValidator(lambda text: _compiled(text).pattern)]
Release = Annotated[str, AfterValidator(lambda text: str(Version(text)))]


def _checked(glob: str) -> str:
    try:
        return check_glob(glob)
    except UsageError as error:  # as a ValueError, it gets the file's name and the entry's number
        raise ValueError(str(error).rstrip(".")) from error


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"it is not a regular expression: {error}") from error


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _lower_keys(cls, data: Any) -> Any:
        return {key.lower(): value for key, value in data.items()} if isinstance(data, dict) else data


class Expectation(_Table):
    case: Globs = Field(min_length=1)
    target: Globs = Field(min_length=1)
    verdict: Verdict
    stage: Stage
    reason: str = Field(min_length=1)
    link: str | None = None
    versions: dict[str, Specifier] = {}
    cpu: Words = Field(default=[], description="Features that the CPU must have, or with a leading ! must lack.")
    shim: str | None = Field(default=None, description="A shim that must be on, or with a leading ! must be off.")
    build: str | None = Field(default=None, description="The build of torch: cpu, cuda or rocm.")
    device: Words = Field(default=[], description="Types of device: one of those named, and none with a leading !.")
    axes: dict[str, Values] = Field(default={}, description="For each of these axes, the values that a case may have.")
    # Every shipped `error` has one, so that a new exception inherits no old reason.
    message: Pattern | None = Field(default=None, description="A regular expression that the message must contain.")
    sometimes: str | None = Field(default=None, description="A case that shows a fault which only some of these do.")

    @property
    def expected(self) -> KnownFailure:
        return KnownFailure(**self.model_dump(include=set(KnownFailure.model_fields)))

    def covers(self, case: str, target: str, axes: Mapping[str, Any]) -> bool:
        suits = all(
            str(axes.get(name.lower())).lower() in (str(value).lower() for value in values)
            for name, values in self.axes.items()
        )
        return matches(target, *self.target) and matches(case, *self.case) and suits

    def holds(self, versions: dict[str, Version], environment: Environment, shims: Sequence[str]) -> bool:
        conditions = [
            self.shim is None or _met(self.shim, shims),
            self.build is None or self.build.lower() == environment.torch_build,
            self._suits(device_type(environment.device)),
            *(_met(word, environment.cpu_features) for word in self.cpu),
            *(
                name.lower() in versions and SpecifierSet(specifier).contains(versions[name.lower()], prereleases=True)
                for name, specifier in self.versions.items()
            ),
        ]
        return all(conditions)

    def _suits(self, device: str) -> bool:
        named = [word for word in self.device if not word.startswith("!")]
        excluded = [word for word in self.device if word.startswith("!")]
        return all(_met(word, [device]) for word in excluded) and (not named or any(_met(w, [device]) for w in named))


def _met(word: str, present: Sequence[str]) -> bool:
    return (word.lower().lstrip("!") in present) != word.startswith("!")


class ExpectationFile(_Table):
    format: Literal[1] = 1
    recorded: dict[str, Annotated[list[Release], Field(min_length=1)]] = {}
    expect: list[Expectation] = []


class Expectations(BaseModel):
    """The entries that hold in one environment. The first entry that matches a case applies."""

    entries: list[Expectation]
    notes: list[str]

    @classmethod
    def load(cls, path: Path, environment: Environment, shims: Sequence[str] = ()) -> "Expectations":
        paths = sorted(p for p in path.iterdir() if p.suffix.lower() == ".toml") if path.is_dir() else [path]
        if not paths:
            raise UsageError(f"The expectations folder {path} holds no .toml file.")
        files = [validated(ExpectationFile, read_toml(file), file) for file in paths]
        versions = {name: _release(text) for name, text in environment.packages.items()}
        notes = []
        for name, recorded in (item for file in files for item in file.recorded.items()):
            if name in versions and (known := nearest(versions[name], recorded)) != versions[name]:
                notes.append(
                    f"No expectations were recorded for {name} {environment.packages[name]}; "
                    f"those of the nearest version, {known}, apply."
                )
                versions[name] = known
        device, words = device_type(environment.device), [w for f in files for e in f.expect for w in e.device]
        if device != "cpu" and device not in map(str.lower, words):
            notes.append(f"No expectations were recorded on {device}; those that hold on any device apply.")
        entries = [e for file in files for e in file.expect if e.holds(versions, environment, shims)]
        return cls(entries=entries, notes=notes)

    def lookup(self, case: str, target: str, axes: Mapping[str, Any]) -> list[KnownFailure]:
        """The first entry that matches. If it goes by axes, so do all such: any fault of a program may show first."""
        found = [entry for entry in self.entries if not entry.sometimes and entry.covers(case, target, axes)]
        found = [entry for entry in found if entry.axes] if found and found[0].axes else found[:1]
        return [entry.expected for entry in found]

    def _occasional(self, result: Result) -> list[KnownFailure]:
        """None for a scored case, which is always the same program, and so has one verdict to record."""
        entries = [] if profile_of(result.case) else self.entries
        return [e.expected for e in entries if e.sometimes and e.covers(result.case, result.target, result.axes)]

    def explaining(self, result: Result, route: str, parts: Sequence[Mapping[str, Any]]) -> Expectation | None:
        """The known fault of that built-in route behind a failure of a user's model, whose RNNs have these axes.

        The entries for generated programs go by axes alone, and so hold for any model. They come second. An
        entry for a fault that shows only sometimes is too loose to name the cause.
        """
        blocked, added = result.verdict == Verdict.BLOCKED, {"drops": result.axes.get("drops")}
        for entry in sorted(self.entries, key=lambda entry: not matches(result.case, *entry.case)):
            same = entry.stage == result.stage and (entry.verdict == result.verdict or blocked)
            cases = [result.case, PROGRAMS + "any"] if entry.axes else [result.case]
            covers = any(entry.covers(case, route, {**axes, **added}) for case in cases for axes in parts)
            if same and covers and not entry.sometimes and re.search(entry.message or "", result.message):
                return entry
        return None

    def judge(self, result: Result, must_pass: bool = False) -> Result:
        """The result with what was expected of it, and whether it differs. A skipped case tells nothing."""
        possible = [] if must_pass else self.lookup(result.case, result.target, result.axes)
        met = [
            each
            for each in ([] if must_pass else possible + self._occasional(result))
            if (each.verdict, each.stage) == (result.verdict, result.stage)
            and re.search(each.message or "", result.message)
        ]
        expected = next(iter(met or possible), None)
        differs = not met and (bool(possible) or result.verdict not in (Verdict.PASS, Verdict.BLOCKED))
        differs = differs and result.verdict != Verdict.SKIPPED
        return result.model_copy(update={"expected": expected, "differs": differs})


def nearest(version: Version, recorded: list[str]) -> Version:
    """The recorded version closest in major, then minor, then patch number; the older one in a tie."""

    def distance(other: Version) -> tuple[int, ...]:
        major = other.major - version.major
        if major:
            return (abs(major), other.minor if major > 0 else -other.minor, 0)
        return (0, abs(other.minor - version.minor), abs(other.micro - version.micro))

    return min(sorted(map(Version, recorded)), key=distance)


def _release(text: str) -> Version:
    """A version without its build label (`+cpu`). Pre-releases keep their mark, so they count as unknown."""
    try:
        return Version(Version(text).public)
    except InvalidVersion:
        return Version("0")
