"""One case on one target, and its reply, as they travel between processes."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from conformance.harness.core.failure import Failure, Kind
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.report.editions import profile_of
from conformance.harness.report.report import Result
from conformance.harness.report.try_record import CaseFacts
from conformance.harness.targets.routes.forms import Handed

Key = tuple[str, str]  # a case and a target


class Run(BaseModel):
    """Give the case its verdict."""

    do: Literal["run"] = "run"


class Settled(BaseModel):
    """Nothing runs: the target is unavailable, has declared that it lacks this, or the corpus has left it out."""

    do: Literal["settled"] = "settled"
    verdict: Verdict
    failure: Failure

    @classmethod
    def by(cls, kind: Kind, stage: Stage, reason: str) -> "Settled":
        return cls(verdict=kind.verdict, failure=Failure(kind, stage, reason))


class Record(BaseModel):
    """Run the case, and save its trace for a bug report."""

    do: Literal["record"] = "record"
    folder: str


class WriteCorpus(BaseModel):
    do: Literal["write"] = "write"
    folder: str  # for the case's first model


class Replay(BaseModel):
    """Play the case from a corpus, without torch. `results` that were made elsewhere take the place of a runtime."""

    do: Literal["replay"] = "replay"
    corpus: str
    results: str | None = None
    repaired: bool = False  # whether to play the case's second set of files


class Ask(BaseModel):
    """Find out about a user's model. Its facts or its culprit go into the file `answer`.

    For a second export, and for one that is saved, `answer` is a folder.
    """

    do: Literal["facts", "culprit", "without-rnns", "second-export", "save"]
    answer: str = ""


Task = Annotated[Run | Settled | Record | WriteCorpus | Replay | Ask, Field(discriminator="do")]


class Setup(BaseModel):
    """How a process gets the target ready. The jobs of one target share it."""

    reference: str
    vendor: bool = False  # whether that is any but a built-in target or a control
    plug_ins: bool = False  # whether the installed device plug-ins are loaded
    warm_up: str | None = None  # the built-in target whose warm-up serves this one
    preload: list[str] = []  # the vendor's modules that are imported after that
    opset: int | None = None  # in which an ONNX target and its controls export
    controls: list[str] = []
    repairable: bool = False  # whether a vendor gets an artifact that the shims bear on
    options: dict[str, Any] = {}
    shims: list[str] = []
    device: str = "cpu"

    @property
    def sees_gpus(self) -> bool:
        """A vendor's runtime may use one whatever the device of the tensors."""
        return self.vendor or self.device != "cpu"


class Job(BaseModel):
    case: str
    target: str
    setup: Setup
    task: Task = Run()
    repair: Task | None = None  # what to do under the shims, if stock PyTorch's artifact leaves the case open
    seed: int = 0
    timeout: float = 300
    cost: float = 0
    axes: dict[str, Any] = {}
    scored: bool = True
    shrinks: bool = False  # whether a wrong result is followed by smaller programs, which tell what it needs
    claimed: bool = False  # whether one of the shims promises a pass
    program: str | None = None  # the source of a generated one
    model: str | None = None  # the user's function, for one of its cases
    facts: CaseFacts | None = None  # about that case

    @property
    def key(self) -> Key:
        return self.case, self.target

    @property
    def route(self) -> str:
        """The built-in target, or for a vendor's the one that shares PyTorch's half with it."""
        if not self.setup.vendor:
            return self.target
        return "export" if self.setup.warm_up == "export-core" else self.setup.warm_up or self.target

    @property
    def repaired(self) -> bool:
        return self.setup.repairable and bool(self.setup.shims)

    @property
    def unavailable(self) -> str | None:
        """Why it is skipped without being run, if it is."""
        task = self.task
        return task.failure.text if isinstance(task, Settled) and task.verdict == Verdict.SKIPPED else None

    def but(self, **changes: Any) -> "Job":
        """With other values for fields of the job or of its setup. Naming its shims leaves it one artifact."""
        if "shims" in changes:
            changes.setdefault("repair", None)
        setup = {name: changes.pop(name) for name in Setup.model_fields if name in changes}
        if unknown := changes.keys() - Job.model_fields.keys():
            raise TypeError(f"a job has no {', '.join(unknown)}")
        return self.model_copy(update={"setup": self.setup.model_copy(update=setup), **changes})

    def result(self, failure: Failure | None, seconds: float = 0, **more: Any) -> Result:
        """Without a failure, a pass."""
        facts: dict[str, Any] = {"verdict": Verdict.PASS, "stage": Stage.COMPARE, "message": ""}
        if failure:
            facts = {name: getattr(failure, name) for name in ("verdict", "stage", "message", "error", "limit")}
            facts["program"] = (
                self.program if failure.verdict.counts_against and failure.kind != Kind.DECLARED else None
            )
        own = self.model_dump(include={"case", "target", "scored", "seed", "axes"})
        own["repaired"] = self.repaired and not isinstance(self.task, Settled)
        return Result(**own, **facts | more, failure=failure, profile=profile_of(self.case), seconds=round(seconds, 3))

    def static_result(self) -> Result | None:
        """Its result, if that is known without running it."""
        return self.result(self.task.failure, verdict=self.task.verdict) if isinstance(self.task, Settled) else None


class Attempt(BaseModel):
    """How one process ended a job, with all that is needed to tell whether another one met the same fault."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    result: Result
    handed: Handed = Handed()
    target_ran: bool = True  # whether anything but PyTorch's exporter had been called by then
    values: bytes | None = None  # the wrong ones, pickled, since the processes between here and the run have no NumPy
    printed: list[str] = []  # the last lines, but for those of PyTorch's exporter

    def after(self, handed: Handed) -> "Attempt":
        """With what the target had been handed by its end."""
        result = self.result.model_copy(update={"form": handed.form})
        return self.model_copy(update={"result": result, "handed": handed})


class Request(BaseModel):
    ticket: int
    job: Job


class Reply(BaseModel):
    """An attempt, or the fault in the harness that kept the case from having one."""

    ticket: int = 0  # that of the request
    attempt: Attempt | None = None
    broken: str | None = None
    disk_full: bool = False
