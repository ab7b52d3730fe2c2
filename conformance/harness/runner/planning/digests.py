"""Digests of the code that verdicts depend on, so that no run is finished, or merged, from other code than began it."""

import ast
import hashlib
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

import psutil
from pydantic import BaseModel

from conformance.harness.runner.planning.installed import LIBRARY, file_hash, installed_files
from conformance.harness.system.files import PACKAGE
from conformance.harness.system.loading import is_installed


class Digests(BaseModel):
    """Each by a name that a message can use."""

    source: dict[str, str] = {}  # the same on any machine that has the same code
    built: dict[str, str] = {}  # compiled code, of which two builds of one source may differ
    local: dict[str, str] = {}  # whatever may differ between machines

    def all(self) -> dict[str, str]:
        return {**self.local, **self.source, **self.built}


def code_digests(*more: Path, modules: Iterable[str] = ()) -> Digests:
    """Of what is installed, and of each other file that is imported, now or by a case. So are these `modules`."""
    places = [*sys.path, *(str(file.resolve().parent) for file in more)]
    names = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    loaded = [Path(name) for name in names if isinstance(name, str)]
    own = [file for file in loaded if not is_installed(file) and not file.is_relative_to(PACKAGE)]
    own += [*(file.resolve() for file in more), *(file for name in modules for file in _files_of(name, places))]
    reached = _reached_from(own, places)
    folders = dict.fromkeys(map(Path, [*site.getsitepackages(), site.getusersitepackages(), *sys.path]))
    packages = installed_files(folders, in_use=[*loaded, *reached])
    found = Digests()
    found.local["the set of installed packages"] = _digest(d.name for f in folders for d in f.glob("*.dist-info"))
    found.local["rnn-conformance's own code"] = _digest(map(file_hash, PACKAGE.rglob("*.py")))
    for package, files in packages.items():
        if not any(file.is_relative_to(package) for file in reached):
            found.local[f"the installed package {package.stem}"] = _digest(files.values())
            continue
        sources = [value for name, value in files.items() if name.endswith(".py")]
        found.source[f"the installed package {package.stem}"] = _digest(sources)
        found.built[f"the build of the installed package {package.stem}"] = _digest(files.values())
    for file in (file for file in reached if not is_installed(file)):
        found.local[str(file)] = file_hash(file)
        group = found.source if file.suffix == ".py" else found.built
        group[file.name] = _digest([group.get(file.name, ""), found.local[str(file)]])
    for library in _mapped_libraries():
        found.local.setdefault(str(library), f"{library.stat().st_size} {library.stat().st_mtime_ns}")
    return found


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(repr(sorted(parts)).encode()).hexdigest()[:16]


def _mapped_libraries() -> list[Path]:
    """Those from outside Python's packages, however they were loaded. macOS does not tell."""
    paths = {Path(part.path) for part in getattr(psutil.Process(), "memory_maps", list)()}
    return sorted(path for path in paths if LIBRARY.search(path.name) and path.is_file() and not is_installed(path))


def _reached_from(files: list[Path], places: list[str]) -> list[Path]:
    """These files and all that they name, as far as the first file of each further installed package."""
    reached: set[Path] = set()
    first = set(files)
    while files:
        if (file := files.pop()) not in reached and file.is_file() and not file.is_relative_to(PACKAGE):
            reached.add(file)
            files += (
                _named_by(file, places) if file.suffix == ".py" and (file in first or not is_installed(file)) else []
            )
    return sorted(reached)


def _named_by(file: Path, places: list[str]) -> Iterator[Path]:
    """The files that its import statements name, those inside functions too, and libraries that it names in quotes."""
    with suppress(SyntaxError, ValueError, IndexError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from _files_of(alias.name, places)
            elif isinstance(node, ast.ImportFrom):
                folders = [str(file.parents[node.level - 1])] if node.level else places
                for alias in node.names:
                    yield from _files_of(f"{node.module or ''}.{alias.name}".lstrip("."), folders)
            elif isinstance(node, ast.Constant) and isinstance(name := node.value, str) and LIBRARY.search(name):
                yield from (folder / name for folder in (file.parent, Path.cwd()) if len(name) < 250)


def _files_of(module: str, folders: list[str]) -> Iterator[Path]:
    for part in module.split("."):
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return
        if spec.origin:
            yield Path(spec.origin)
        folders = [str(Path(folder, part)) for folder in folders]
