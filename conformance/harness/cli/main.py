"""The `rnn-conformance` command. Each subcommand imports what it needs when it is called."""

import io
import sys
from typing import Annotated

import typer

from conformance import __version__
from conformance.harness.cli.bisect import bisect
from conformance.harness.cli.check import ABORT, check
from conformance.harness.cli.fuzz import fuzz
from conformance.harness.cli.listing import list_things
from conformance.harness.cli.reports import badge, diff, merge, report
from conformance.harness.cli.repro import repro
from conformance.harness.cli.run import run
from conformance.harness.cli.validate import validate
from conformance.harness.errors import UsageError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(run)
app.command("list")(list_things)
for command in (report, badge, diff, merge, repro, fuzz, validate, bisect, check):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rnn-conformance {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Test how compilers handle PyTorch's recurrent networks."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a vendor's text may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    # To git, a status of 2 means a bad commit.
    broken = ABORT if "check" in sys.argv[1:2] else 2
    try:
        app(prog_name="rnn-conformance")
    except SystemExit as stop:
        sys.exit(broken if stop.code == 2 else stop.code)
    except UsageError as error:
        from conformance.harness.results.text import printable

        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(broken)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(broken)  # Python's own status of 1 would read as "the verdicts differ"
