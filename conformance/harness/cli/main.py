"""The `rnn-conformance` command. Each subcommand imports what it needs when it is called."""

import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Annotated

import typer

from conformance import __version__
from conformance.harness.cli.bisect import bisect
from conformance.harness.cli.check import ABORT, check
from conformance.harness.cli.corpus import corpus, judge
from conformance.harness.cli.fuzz import fuzz
from conformance.harness.cli.list_command import list_things
from conformance.harness.cli.reports import badge, baseline, diff, merge, report
from conformance.harness.cli.repro import repro
from conformance.harness.cli.run import run
from conformance.harness.cli.streams import Lasting
from conformance.harness.cli.trying import try_model
from conformance.harness.cli.validate import validate
from conformance.harness.core.errors import HarnessError, UsageError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("try")(try_model)
app.command()(run)
app.command("list")(list_things)
for command in (report, badge, baseline, diff, merge, repro, corpus, judge, fuzz, validate, bisect, check):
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
    with redirect_stdout(Lasting(sys.stdout, "standard output")), redirect_stderr(Lasting(sys.stderr)):
        status = _status()
    # To git, a status of 2 means a bad commit.
    sys.exit(ABORT if status == 2 and "check" in sys.argv[1:2] else status)


def _status() -> int | str | None:
    try:
        try:
            return app(prog_name="rnn-conformance")
        except SystemExit as stop:
            return stop.code
        finally:
            sys.stdout.flush()
    except (UsageError, HarnessError) as error:
        from conformance.harness.report.text import printable

        print(printable(f"error: {error}"), file=sys.stderr)
    except Exception:
        sys.excepthook(*sys.exc_info())
    return 2  # Python's own status of 1 would read as "the verdicts differ"
