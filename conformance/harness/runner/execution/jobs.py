"""One case on one target, and its reply, as they travel between processes."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.report.editions import profile_of
from conformance.harness.report.report import Result
from conformance.harness.report.try_record import CaseFacts

Key = tuple[str, str]  # a case and a target


class Job(BaseModel):
    case: str
    target: str
    reference: str  # how another process finds the target
    vendor: bool = False  # whether that is any but a built-in target or a control
    plug_ins: bool = False  # whether the installed device plug-ins are loaded
    warm_up: str | None = None  # the built-in target whose warm-up serves this one
    preload: list[str] = []  # the vendor's modules that are imported after that
    opset: int | None = None  # in which an ONNX target and its controls export
    axes: dict[str, Any] = {}
    program: str | None = None  # the source of a generated one
    scored: bool = True
    cost: float = 0
    unavailable: str | None = None
    unsupported: str | None = None
    settled: tuple[Verdict, Stage, str] | None = None  # how it ends, if its corpus has left it out
    record: str | None = None  # a folder in which to save the model and its calls
    transcribe: str | None = None  # a corpus to write the case into, in place of running it
    corpus: str | None = None  # a corpus to replay it from, without torch
    supplied: str | None = None  # results for that corpus, which take the place of a runtime
    model: str | None = None  # the user's function, for one of its cases
    facts: CaseFacts | None = None  # about that case
    inquiry: Literal["facts", "culprit", "stand-ins"] | None = None  # what is asked of the model, if not its verdict
    answer: str | None = None  # the file for that
    controls: list[str] = []
    options: dict[str, Any] = {}
    shims: list[str] = []
    claimed: bool = False  # whether one of those shims promises a pass
    device: str = "cpu"
    seed: int = 0
    timeout: float = 300

    @property
    def key(self) -> Key:
        return self.case, self.target

    @property
    def route(self) -> str:
        """The built-in target, or for a vendor's the one that shares PyTorch's half with it."""
        if not self.vendor:
            return self.target
        return "export" if self.warm_up == "export-core" else self.warm_up or self.target

    @property
    def sees_gpus(self) -> bool:
        """A vendor's runtime may use one whatever the device of the tensors."""
        return self.vendor or self.device != "cpu"

    def but(self, **changes: Any) -> "Job":
        return self.model_copy(update=changes)

    def result(self, verdict: Verdict, stage: Stage, message: str, seconds: float = 0, **measured: Any) -> Result:
        return Result(
            **self.model_dump(include={"case", "target", "scored", "seed", "axes"}),
            profile=profile_of(self.case),
            verdict=verdict,
            stage=stage,
            message=message.encode(errors="backslashreplace").decode(),
            seconds=round(seconds, 3),
            program=self.program if Verdict(verdict).counts_against and not self.unsupported else None,
            **measured,
        )

    def static_result(self) -> Result | None:
        """Its result, if that is known without running it."""
        if self.unavailable:
            return self.result(Verdict.SKIPPED, Stage.CAPTURE, self.unavailable)
        if self.unsupported:
            return self.result(Verdict.ERROR, Stage.LOWER, self.unsupported)
        return self.result(*self.settled) if self.settled else None


class WrongValues(BaseModel):
    """The results that failed a comparison, and the tolerance that they were held to."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    arrays: list[tuple[str, bytes]]  # each dtype's name, with the values in NumPy's file format
    growths: dict[int, int] = {}  # the factor on the limit, by place
    own_scales: list[list[tuple[float, float, float]]] = []
    eps: float
    limit: int


class Attempt(BaseModel):
    """How one process ended a job, with all that is needed to tell whether another one met the same fault."""

    result: Result
    step: int = 0  # the build, call or backward pass at which it ended
    target_ran: bool = True  # whether anything but PyTorch's exporter had been called by then
    values: WrongValues | None = None
    printed: list[str] = []  # the last lines, but for those of PyTorch's exporter


class Request(BaseModel):
    ticket: int
    job: Job


class Reply(BaseModel):
    """An attempt, or the fault in the harness that kept the case from having one."""

    ticket: int = 0  # that of the request
    attempt: Attempt | None = None
    broken: str | None = None
    disk_full: bool = False
