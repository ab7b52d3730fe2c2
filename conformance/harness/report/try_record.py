"""What is known of a user's model, and try.json: the record of trying it."""

from typing import Literal

from pydantic import BaseModel, Field

from conformance import __version__
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.editions import MODELS

Axes = dict[str, bool | int | float | str]
# Beside a saved file: the script that calls it, how that script finds its folder, and the sizes at which it is right.
SCRIPT, OWN_FOLDER, RANGE = "call.py", "Path(__file__).parent", "range.txt"


def case_id(reference: str, name: str) -> str:
    return f"{MODELS}{reference.rpartition(':')[2].lower()}/{name}"


class CaseFacts(BaseModel):
    axes: list[Axes] = Field(description="Of each RNN, in the order of their calls.")
    steps: int
    dtype: str
    state: list[str] = Field(default=[], description="The attributes in which the model keeps one between calls.")


class ModelFacts(BaseModel):
    cases: dict[str, CaseFacts] = {}
    missing: dict[str, str] = Field(default={}, description="Why the model lacks each other case.")
    notes: list[str] = []
    refusal: str | None = None
    mistake: bool = Field(default=False, description="Whether it would be refused on any build of torch.")


class Culprit(BaseModel):
    """The first RNN that fails as the model does."""

    module: str = Field(description="Its name in the model.")
    description: str
    alone: bool = Field(default=True, description="Or else it fails only inside the model, as its one RNN.")
    layer: int | None = None
    direction: Literal["forward", "reverse"] | None = None
    similar: str | None = Field(default=None, description="The smallest case of the suite that fails in the same way.")


class Finding(BaseModel):
    """Whose one failure is."""

    target: str
    case: str
    shimmed: bool
    verdict: Verdict
    whose: Literal["known fault", "rnn", "not the rnn", "unknown"]
    summary: str
    message: str
    line: str | None = Field(default=None, description="The line of the model that fixes or limits a size.")
    culprit: Culprit | None = None
    command: str | None = Field(default=None, description="What runs the culprit's similar case.")


class Trial(BaseModel):
    format: Literal[1] = 1
    version: str = __version__
    model: str
    notes: list[str]
    needs: dict[str, list[str] | None] = Field(description="The fewest shims, by target. None if no shims suffice.")
    findings: list[Finding]
    inference_only: list[str] = Field(default=[], description="The targets whose gradients no shims make right.")
    ranges: dict[str, str] = Field(default={}, description="The sizes at which a target's file is right.")
    artifacts: dict[str, str] = Field(default={}, description="Each saved file, as a path below this one's folder.")
    unsaved: dict[str, str] = Field(default={}, description="Why each other target that makes files has none.")
