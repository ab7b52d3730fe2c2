"""A case that `fuzz` found, as a file that `run --case FILE.json` replays."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from conformance.harness.system.files import read_json, validated, write_atomically


class SavedCase(BaseModel):
    format: Literal[1] = 1
    case: str
    seed: int
    target: str = ""
    verdict: str = ""
    message: str = ""

    @classmethod
    def read(cls, path: Path) -> "SavedCase":
        return validated(cls, read_json(path), path)

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1) + "\n")
