"""manifest.json, each case's script, and reading a corpus that may be damaged."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, model_validator

from conformance.harness.core.compare import OwnScale
from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Level, Stage, Verdict
from conformance.harness.report import editions
from conformance.harness.report.report import Environment
from conformance.harness.system.files import MAX_BYTES, read_json, validated

MANIFEST, SCRIPT, MODEL = "manifest.json", "case.json", "model.onnx"
EXACT, REMAINDER, MISTAKEN = "exact.npy", "remainder.npy", "mistaken.npy"
Name = Annotated[str, Field(pattern=r"^[a-z0-9][\w.+-]*$", max_length=255)]
Count = Annotated[int, Field(ge=0, le=1000)]
Float = Literal["float64", "float32", "float16", "bfloat16"]


class Output(BaseModel):
    name: str
    dtype: str
    shape: list[NonNegativeInt]
    growth: PositiveInt = 1
    own_scales: list[OwnScale] = []
    terms: PositiveInt = Field(default=1, description="Of the longest sum behind it, for a float16 accumulator.")


class Model(BaseModel):
    folder: Name
    inputs: Count
    native: bool
    mistakes: list[str] = Field(default=[], description="The rows of its first data set's mistaken.npy.")


class DataSet(BaseModel):
    model: Count
    data_set: Count
    dtype: Float
    precision: Float | None = Field(default=None, description="A coarser dtype that the case itself allows.")
    outputs: list[Output]
    truth: Literal["outputs", "remainder", "exact"] = Field(
        default="exact", description="The oracle's values are the outputs, those plus remainder.npy, or exact.npy."
    )

    @property
    def truth_files(self) -> list[str]:
        outputs = [f"output_{place}.pb" for place in range(len(self.outputs))]
        return {"outputs": outputs, "remainder": [*outputs, REMAINDER], "exact": [EXACT]}[self.truth]

    def folder(self, script: "Script") -> str:
        return f"{script.models[self.model].folder}/test_data_set_{self.data_set}"


class Action(BaseModel):
    do: Literal["load", "call", "check", "edit"]
    of: Count = Field(description="The model to load, or else the call.")
    place: Count = Field(default=0, description="The result to edit.")


class Script(BaseModel):
    """A trace as `case.json` holds it."""

    format: Literal[1] = 1
    models: list[Model] = []
    calls: list[DataSet] = []
    steps: list[Action] = []
    guards_inputs: bool = Field(default=False, description="Whether a call that writes to its inputs is wrong.")
    operators: list[str] = Field(default=[], description="The kinds of RNN node that its files hold.")
    lacking: list[str] = Field(default=[], description="Those that they could hold for layers which are unrolled.")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        """Each model is loaded and each call is made, in turn, and no call goes unchecked."""
        loaded, made, checked = 0, 0, set()
        for step in self.steps:
            if step.do == "load":
                possible, loaded = step.of == loaded < len(self.models), loaded + 1
            elif step.do == "call":
                possible, made = step.of == made < len(self.calls) and self.calls[made].model < loaded, made + 1
            else:
                possible = step.of < made and step.place < len(self.calls[step.of].outputs)
                checked |= {step.of} if step.do == "check" else set()
            if not possible:
                raise ValueError(f"it cannot {step.do} number {step.of} at that point")
        if not checked or len(checked) < len(self.calls):
            raise ValueError("it leaves a call unchecked")
        return self

    @classmethod
    def read(cls, file: Path) -> "Script":
        return validated(cls, read_json(file), file)

    def files(self) -> Iterator[str]:
        """Those that replaying it reads."""
        for model in self.models:
            yield from (f"{model.folder}/{name}" for name in (MODEL, *(f"example_{n}.pb" for n in range(model.inputs))))
            if model.mistakes:
                yield f"{model.folder}/test_data_set_0/{MISTAKEN}"
        for call in self.calls:
            names = [*call.truth_files, *(f"input_{number}.pb" for number in range(self.models[call.model].inputs))]
            yield from (f"{call.folder(self)}/{name}" for name in names)


class Entry(BaseModel):
    """What is known of a case before it runs."""

    case: str = Field(pattern=r"^[a-z0-9][\w.+-]*(/[\w.+-]+)+$", max_length=240)
    axes: dict[str, bool | int | float | str]
    scored: bool
    smoke: bool
    dtype: Float
    dynamic: bool
    steps: NonNegativeInt = Field(description="Of the RNN, by which its time limit grows.")
    program: str | None = None


class Refusal(BaseModel):
    verdict: Verdict = Field(description="`skipped`, or what PyTorch's export earned.")
    stage: Stage
    reason: str

    @model_validator(mode="after")
    def _no_pass(self) -> Self:
        if self.verdict == Verdict.PASS:
            raise ValueError("a case that is left out cannot pass")
        return self


class Included(Entry):
    repaired: bool = Field(default=False, description="Whether it has files that the shims made.")
    unexported: Refusal | None = Field(default=None, description="Why it has only those, if it has.")
    native: dict[Name, bool] = Field(description="For each of its folders, whether the file holds RNN nodes.")
    files: dict[str, str] = Field(description="The SHA-256 of each of its files, by its path.")

    @property
    def folders(self) -> list[str]:
        """Those that hold a script."""
        stock = [] if self.unexported else [folder_of(self.case)]
        return [*stock, folder_of(self.case, repaired=True)] if self.repaired else stock


class LeftOut(Refusal, Entry):
    pass


class Manifest(BaseModel):
    format: Literal[1] = 1
    version: str
    edition: PositiveInt
    level: Level
    filtered: bool
    seed: int
    exporter: Literal["dynamo", "legacy"]
    opset: int | None
    shims: list[str]
    environment: Environment
    cases: list[Included]
    left_out: list[LeftOut]

    @property
    def entries(self) -> list[Included | LeftOut]:
        return [*self.cases, *self.left_out]

    @classmethod
    def read(cls, corpus: Path) -> "Manifest":
        if not (file := corpus / MANIFEST).is_file():
            raise UsageError(f"{corpus} is no corpus, as it has no {MANIFEST}. 'rnn-conformance corpus' writes one.")
        manifest = validated(cls, read_json(file), file)
        if manifest.edition > editions.CURRENT:
            raise UsageError(f"{file} is of edition {manifest.edition}, which is newer. Upgrade rnn-conformance.")
        names = [entry.case for entry in manifest.entries]
        if len(set(names)) < len(names):
            raise UsageError(f"{file} lists a case twice.")
        for name in (name for entry in manifest.cases for name in entry.files):
            if Path(name).is_absolute() or ".." in Path(name).parts or "\0" in name:
                raise UsageError(f"{file} has the path {name!r}, which leaves its folder.")
        return manifest


def folder_of(case: str, repaired: bool = False) -> str:
    """ONNX's runner takes no other start."""
    return f"test_{case.replace('/', '_')}{'.repaired' if repaired else ''}"


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def verify(corpus: Path, entry: Included) -> None:
    """Raises unless every file that the case reads is in the corpus, as it was written."""
    root = corpus.resolve()
    for name, expected in entry.files.items():
        try:
            if not (file := (root / name).resolve()).is_relative_to(root):
                fault = "leads out of the corpus"
            elif not file.is_file():
                fault = "is missing"
            elif file.stat().st_size > MAX_BYTES:
                fault = f"is larger than the limit of {MAX_BYTES // 2**20} MiB"
            else:
                fault = "does not match its checksum" if checksum(file) != expected else ""
        except (OSError, RuntimeError, ValueError) as error:
            fault = f"cannot be read: {error}"
        if fault:
            raise UsageError(f"The corpus {corpus} is damaged: {name} {fault}.")
    for script in (f"{folder}/{SCRIPT}" for folder in entry.folders):
        needed = Script.read(root / script).files() if script in entry.files else [script]
        if unlisted := next((name for name in needed if name not in entry.files), None):
            raise UsageError(f"The corpus {corpus} is damaged: its manifest has no checksum for {unlisted}.")
