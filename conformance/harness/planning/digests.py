"""Digests of the code that verdicts depend on, so that a run is never finished by other code than began it."""

import ast
import hashlib
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from conformance.harness.files import PACKAGE
from conformance.harness.loading import is_installed


def code_digests(*more: Path) -> dict[str, str]:
    """Of the names and versions of what is installed, and of each other file that is imported, now or by a case."""
    folders = [*site.getsitepackages(), site.getusersitepackages(), *sys.path]
    installed = sorted({found.name for folder in folders for found in Path(folder).glob("*.dist-info")})
    contents = {"the set of installed packages": repr(installed).encode()}
    names = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    pending = [*(Path(name) for name in names if isinstance(name, str)), *PACKAGE.rglob("*.py")]
    pending += [file.resolve() for file in more]
    places = [*sys.path, *(str(file.resolve().parent) for file in more)]
    while pending:
        file = pending.pop()
        if str(file) not in contents and not is_installed(file) and file.is_file():
            contents[str(file)] = file.read_bytes()
            if file.suffix == ".py" and not file.is_relative_to(PACKAGE):
                pending += _imported_by(file, places)
    return {name: hashlib.sha256(data).hexdigest()[:16] for name, data in sorted(contents.items())}


def _imported_by(file: Path, places: list[str]) -> Iterator[Path]:
    """The files that its import statements name, those inside functions too. None of them is run."""
    with suppress(SyntaxError, ValueError, IndexError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from _files_of(alias.name, places)
            elif isinstance(node, ast.ImportFrom):
                folders = [str(file.parents[node.level - 1])] if node.level else places
                for alias in node.names:
                    yield from _files_of(f"{node.module or ''}.{alias.name}".lstrip("."), folders)


def _files_of(module: str, folders: list[str]) -> Iterator[Path]:
    for part in module.split("."):
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return
        if spec.origin:
            yield Path(spec.origin)
        folders = [str(Path(folder, part)) for folder in folders]
