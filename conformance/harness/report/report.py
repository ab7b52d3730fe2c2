"""report.json: the one record of a run. Its JSON Schema is fixtures/report.schema.json."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from conformance.harness.core.failure import Failure
from conformance.harness.core.verdicts import Level, Score, Stage, Verdict
from conformance.harness.report.editions import MODELS
from conformance.harness.report.shrunk import Shrunk
from conformance.harness.report.try_record import case_id
from conformance.harness.system.files import read_json, validated, write_atomically

OPERATORS = "operators/"
REPAIRS_SINCE = 3  # the first edition in which a vendor gets a repaired artifact unasked


class KnownFailure(BaseModel):
    """What a run was held to for one case, where that was something other than a pass."""

    verdict: Verdict
    stage: Stage | None
    reason: str
    link: str | None = None
    message: str | None = Field(default=None, description="A regular expression that the message must contain.")
    from_baseline: bool = False


class Result(BaseModel):
    """The verdict on one case for one target."""

    case: str
    target: str
    verdict: Verdict
    stage: Stage
    message: str
    seconds: float = Field(allow_inf_nan=False)
    scored: bool = Field(default=True, description="False for drawn cases and open questions, which stand apart.")
    seed: int = 0
    expected: KnownFailure | None = None
    differs: bool = Field(default=False, description="Whether this result made the run fail.")
    new: bool = Field(default=False, description="Whether its case, or its artifact, is newer than the baseline.")
    axes: dict[str, bool | int | float | str] = Field(default={}, description="What sets the case apart.")
    error: float | None = Field(
        default=None,
        allow_inf_nan=False,
        description="In eps, that of the comparison which failed, or else which came closest to its limit.",
    )
    limit: int | None = Field(default=None, description="The limit of that comparison, in eps.")
    profile: str | None = Field(default=None, description="The profile of a scored case.")
    diagnosis: str | None = Field(default=None, description="The known mistake whose results these wrong ones are.")
    first_wrong: dict[Literal["layer", "direction", "step"], int | str] | None = Field(
        default=None, description="Where the values first go wrong, from 0, by the keys that are known."
    )
    shrunk: Shrunk | None = Field(default=None, description="What a wrong result was found to need.")
    program: str | None = Field(default=None, description="A generated program that failed, as PyTorch source.")
    form: Literal["native", "unrolled"] | None = Field(
        default=None, description="Whether the target was handed whole RNN operators, or their steps."
    )
    repaired: bool = Field(default=False, description="Whether the verdict comes from an artifact that the shims made.")
    failure: Failure | None = Field(default=None, description="The target's own failure, which `message` tells.")

    @property
    def topic(self) -> str:
        return self.case.rpartition("/")[0]

    @property
    def of_model(self) -> bool:
        return self.case.startswith(MODELS)

    def is_first_repair(self, edition: int, verdict: Verdict | None) -> bool:
        """Whether a repaired artifact alone explains that it differs from the verdict of a run without shims.

        Such an artifact runs only after a pass or a block. Any other verdict of that edition has really changed.
        """
        return self.repaired and edition < REPAIRS_SINCE and verdict in (None, Verdict.BLOCKED)


class Cause(BaseModel):
    """Results of one target that have one verdict, other than a pass, and something in common."""

    target: str
    verdict: Verdict
    summary: str
    cases: list[str]
    smallest: str = Field(description="The case to start from.")
    command: str = Field(description="What gives that case's verdict again.")


class Environment(BaseModel):
    """What the verdicts were measured on."""

    python: str
    platform: str
    packages: dict[str, str]
    torch_commit: str
    torch_build: str = Field(default="cpu", description="cpu, cuda or rocm, whether or not there is a GPU.")
    cpu_features: list[str]
    device: str
    options: dict[str, str] = {}


class TargetInfo(BaseModel):
    name: str
    reference: str = Field(description="What to pass to --target.")
    builtin: bool
    declared: list[str] = Field(default=[], description="What eases its verdicts, such as a reduced precision.")
    narrowed: str | None = Field(default=None, description="How it has fewer cases than its route can take.")


class Shard(BaseModel):
    index: int
    count: int
    plan: str = Field(description="A digest of the cases of all shards together.")
    total: int = Field(description="The number of those cases.")
    source: dict[str, str] = Field(default={}, description="Digests of the adapters' code and of the corpus.")
    built: dict[str, str] = Field(default={}, description="Digests of the compiled code that the adapters use.")

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


class Report(BaseModel):
    """The record of one run of rnn-conformance."""

    format: Literal[1] = 1
    complete: bool = Field(description="Whether every selected case got a verdict.")
    version: str = Field(description="The version of the suite.")
    edition: int = Field(default=1, description="The edition of the suite's cases.")
    level: Level
    filtered: bool = Field(default=False, description="Whether only a part of the level was selected.")
    shard: Shard | None = None
    seed: int = 0
    environment: Environment
    targets: list[TargetInfo] = []
    shims: list[str] = []
    shim_references: list[str] = Field(default=[], description="What to pass to --shim.")
    models: list[str] = Field(default=[], description="What to pass to --model.")
    corpus: str | None = Field(default=None, description="The folder that the cases were replayed from.")
    supplied: str | None = Field(default=None, description="The folder of results, if they were made elsewhere.")
    notes: list[str] = []
    causes: list[Cause] = []
    results: list[Result]

    @classmethod
    def read(cls, path: Path) -> "Report":
        return validated(cls, read_json(path), path)

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1) + "\n")

    def by_target(self) -> dict[str, list[Result]]:
        groups: dict[str, list[Result]] = {info.name: [] for info in self.targets}
        for result in self.results:
            groups.setdefault(result.target, []).append(result)
        return {name: results for name, results in groups.items() if results}

    def score_of(self, target: str) -> Score:
        """The figure that every page leads with. A built-in target's is PyTorch's alone, without ONNX's operators."""
        results = [result for result in self.results if result.target == target]
        builtin = any(info.builtin for info in self.targets if info.name == target)
        return score(results) if builtin else Score.of(result.verdict for result in results if result.scored)

    def silently_wrong(self, target: str) -> int:
        """Unscored cases count too, but for those to which ONNX's specification gives no one answer."""
        wrong = [result for result in self.results if result.target == target and result.verdict == Verdict.WRONG]
        return sum(result.scored or not result.case.startswith(OPERATORS) for result in wrong)

    def shown_score(self, total: Score) -> str:
        """A run that stopped early has none."""
        return total.percent if self.complete else "incomplete"

    def why_partial(self) -> str | None:
        if not self.complete:
            return "the run was interrupted, or some cases got no verdict"
        if self.shard is not None and self.shard.count > 1:
            return f"it is only shard {self.shard}. Merge all the shards first"
        return None

    def only_blocked(self) -> list[str]:
        """The targets that have blocked cases, and no verdict of their own."""
        scores = {name: Score.of(result.verdict for result in results) for name, results in self.by_target().items()}
        return [name for name, total in scores.items() if total.blocked and not total.counted]

    def rerun_command(self, result: Result) -> str:
        """The shell command that gives this one verdict again."""
        reference = next((info.reference for info in self.targets if info.name == result.target), result.target)
        if self.corpus and self.supplied:
            return shlex.join(
                ["rnn-conformance", "judge", self.corpus, self.supplied, "--name", result.target, "--case", result.case]
            )
        words = ["rnn-conformance", "run", "--target", reference, "--case", result.case]
        models = [model for model in self.models if result.case.startswith(case_id(model, ""))]
        words += [word for model in models for word in ("--model", model)]
        words += [word for reference in self.shim_references for word in ("--shim", reference)]
        words += [f"--option={name}={value}" for name, value in self.environment.options.items()]
        if self.corpus:
            words += ["--corpus", self.corpus]
        elif result.seed:
            words += ["--seed", str(result.seed)]
        if self.environment.device != "cpu":
            words += ["--device", self.environment.device]
        return shlex.join(words)


def score(results: Iterable[Result]) -> Score:
    """Of the cases that start in PyTorch."""
    return Score.of(result.verdict for result in results if result.scored and not result.case.startswith(OPERATORS))


def operator_score(results: Iterable[Result]) -> Score:
    return Score.of(result.verdict for result in results if result.scored and result.case.startswith(OPERATORS))
