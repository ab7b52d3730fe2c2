"""What a wrong case has found out about its own failure, by trying smaller programs."""

from pydantic import BaseModel, Field

Value = bool | int | float | str


class Shrunk(BaseModel):
    """The features that a failure needs."""

    case: str | None = Field(description="The plainest program that fails in the same way, if any does.")
    features: dict[str, Value] = Field(description="Those of that program, or else all that the case itself has.")
    complete: bool = Field(description="Whether the failure went away without each of those features.")
    diagnosis: str | None = None
