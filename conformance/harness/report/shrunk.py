"""What a wrong case has found out about its own failure, by trying smaller programs."""

from pydantic import BaseModel, Field

from conformance.harness.core.failure import Failure

Value = bool | int | float | str
_FACTOR = 50


class Shrunk(BaseModel):
    """The features that a failure needs."""

    case: str | None = Field(description="The plainest program that fails in the same way, if any does.")
    features: dict[str, Value] = Field(description="Those of that program, or else all that the case itself has.")
    complete: bool = Field(description="Whether the failure went away without each of those features.")
    diagnosis: str | None = Field(default=None, description="The known mistake that this program shows.")


def about_as_wrong(one: Failure, other: Failure) -> bool:
    """An error of quite another size is another bug's, or only rounding."""
    sizes = [each.error * each.eps for each in (one, other) if each.error and each.eps]
    return max(sizes, default=0) <= _FACTOR * min(sizes, default=0)
