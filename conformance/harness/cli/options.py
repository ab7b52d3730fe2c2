"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

_TARGET = "The compiler or runtime to test: a name from `list targets`, or your adapter as file.py:attr or module:attr."
Targets = Annotated[list[str] | None, Option("--target", metavar="T", help=f"{_TARGET} Repeatable.")]
OneTarget = Annotated[str, Option("--target", metavar="T", help=_TARGET)]
OptionalTarget = Annotated[str | None, Option("--target", metavar="T", help=_TARGET)]
Script = Annotated[
    str | None, Option(metavar="FILE", help="Run this script instead of a case. It exits 0 to pass and 125 to skip.")
]
Package = Annotated[str, Option(metavar="P", help="The package whose builds are compared.")]
_SHIM = "A patch for PyTorch to apply: a name from `list shims`, all, file.py:attr or module:attr. Repeatable."
Shims = Annotated[list[str] | None, Option("--shim", metavar="S", help=_SHIM)]
BackendOptions = Annotated[
    list[str] | None, Option("--option", metavar="NAME=VALUE", help="An option for the target's back end. Repeatable.")
]
_CASE = "Only cases whose ids match, such as 'rnn/values/*', or a case file that fuzz saved. Repeatable."
Cases = Annotated[list[str] | None, Option("--case", metavar="GLOB", help=_CASE)]
_MODEL = "Test your own model. The function returns (model, inputs[, dynamic_shapes]). Repeatable."
Models = Annotated[list[str] | None, Option("--model", metavar="FILE.py:FUNCTION", help=_MODEL)]
Profiles = Annotated[
    list[str] | None, Option("--profile", metavar="P", help="Only a group of cases from `list profiles`. Repeatable.")
]
Baseline = Annotated[Path | None, Option(metavar="FILE", help="Your known failures. Any change from them exits 1.")]
UpdateBaseline = Annotated[bool, Option("--update-baseline", help="Write this run's failures to the --baseline file.")]
LevelName = Annotated[
    str | None, Option("--level", metavar="LEVEL", help="How many cases: smoke, standard (the default) or full.")
]
Workers = Annotated[
    str, Option("-n", metavar="N", help="The number of worker processes, or auto for one per core, up to 8.")
]
Timeout = Annotated[
    float | None, Option(metavar="SECONDS", help="The time limit for each case (default 300, more for long cases).")
]
Device = Annotated[str | None, Option(metavar="D", help="The torch device for models and inputs (default cpu).")]
Seed = Annotated[int | None, Option(metavar="N", help="The seed for random weights and inputs (default 0).")]
OutFolder = Annotated[Path | None, Option("--out", metavar="DIR", help="The folder for results (default rnn-results).")]
