"""An unchanged script under shims: python -m conformance.shims [--shim NAME]... SCRIPT [ARGUMENT]..."""

import argparse
import runpy
import sys
from pathlib import Path

from conformance import shims
from conformance.harness.core.errors import UsageError


def main() -> None:
    parser = argparse.ArgumentParser("python -m conformance.shims", description="Run a Python script under shims.")
    parser.add_argument("--shim", action="append", metavar="NAME", help="repeatable (default: all)")
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    asked = parser.parse_args()
    if not asked.script.is_file():
        parser.error(f"there is no script {asked.script}")
    try:
        shims.install(*(asked.shim or ["all"]))
    except UsageError as error:
        parser.error(str(error))
    sys.argv[1:] = sys.argv[len(sys.argv) - len(asked.arguments) :]
    sys.path[: int(not sys.flags.safe_path)] = [str(asked.script.resolve().parent)]
    runpy.run_path(str(asked.script), run_name="__main__")


if __name__ == "__main__":
    main()
