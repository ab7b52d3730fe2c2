"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Targets = Annotated[
    list[str] | None,
    Option("--target", metavar="T", help="A built-in name, an entry point, file.py:attr or module:attr. Repeatable."),
]
_ONE_TARGET = Option("--target", metavar="T", help="A built-in name, an entry point, file.py:attr or module:attr.")
OneTarget = Annotated[str, _ONE_TARGET]
OptionalTarget = Annotated[str | None, _ONE_TARGET]
Script = Annotated[
    str | None, Option(metavar="FILE", help="Your own test, in place of a case: exit 0 to pass, 125 to skip.")
]
Package = Annotated[str, Option(metavar="P", help="The package whose builds differ.")]
Shims = Annotated[
    list[str] | None,
    Option("--shim", metavar="S", help="A name, all, an entry point, file.py:attr or module:attr. Repeatable."),
]
BackendOptions = Annotated[
    list[str] | None, Option("--option", metavar="NAME=VALUE", help="An option for the back end. Repeatable.")
]
Cases = Annotated[
    list[str] | None, Option("--case", metavar="GLOB", help="Case ids, or a case file from fuzz. Repeatable.")
]
Models = Annotated[
    list[str] | None, Option("--model", metavar="FILE.py:FUNCTION", help="The cases of your own model. Repeatable.")
]
Profiles = Annotated[
    list[str] | None, Option("--profile", metavar="P", help="Only the cases of this profile. Repeatable.")
]
Baseline = Annotated[Path | None, Option(metavar="FILE", help="Known failures to hold the run to.")]
UpdateBaseline = Annotated[bool, Option("--update-baseline", help="Record the verdicts in that file.")]
LevelName = Annotated[str | None, Option("--level", metavar="LEVEL", help="smoke, standard (the default) or full.")]
Workers = Annotated[str, Option("-n", metavar="N", help="Worker processes: a number, or auto for one a core.")]
Timeout = Annotated[
    float | None, Option(metavar="SECONDS", help="The time limit for each case (default 300, more for long cases).")
]
Device = Annotated[str | None, Option(metavar="D", help="The torch device for models and inputs (default cpu).")]
Seed = Annotated[int | None, Option(metavar="N", help="Draw other weights and inputs than the default ones.")]
OutFolder = Annotated[Path | None, Option("--out", metavar="DIR", help="Where to write (default rnn-results).")]
