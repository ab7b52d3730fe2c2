"""The environment in which one build is probed."""

import importlib
import os
import shutil
import site
import sys
import sysconfig
import venv
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import distribution
from pathlib import Path

from conformance.harness.bisect.builds import Build
from conformance.harness.bisect.downloads import Downloads
from conformance.harness.bisect.installer import Installer, requirements_of
from conformance.harness.bisect.processes import survey
from conformance.harness.core.errors import Unavailable
from conformance.harness.system.files import FIXTURES, PACKAGE


@dataclass
class Interpreter:
    """A Python that has the build, and what it must be started with."""

    python: str
    home: Path | None = None  # where the package must come from, if we installed it
    suite: list[str] = field(default_factory=list)  # goes before the interpreter's own path
    borrowed: list[str] = field(default_factory=list)  # goes after it
    variables: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def own_path() -> list[str]:
    """Where this process finds packages, the standard library aside."""
    library = Path(os.__file__).parent
    standard = {library, library / "lib-dynload", Path(sys.base_prefix, "DLLs")}
    paths = dict.fromkeys(os.path.abspath(path) for path in sys.path)
    return [path for path in paths if os.path.isdir(path) and Path(path) not in standard]


def _site_folders() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages()]


def current() -> Interpreter:
    path = os.pathsep.join(folder for folder in own_path() if folder not in _site_folders())
    return Interpreter(sys.executable, borrowed=[str(PACKAGE.parent)], variables={"PYTHONPATH": path})


def _existing(python: str) -> Interpreter:
    """conda-forge's Inductor finds its headers through a variable that only activation sets."""
    prefix = next((folder for folder in Path(python).parents[:2] if (folder / "conda-meta").is_dir()), None)
    return Interpreter(python, variables={"CONDA_PREFIX": str(prefix)} if prefix else {})


class Environments:
    """A wheel gets a virtual environment that sees this one behind it. An interpreter is used as it is."""

    def __init__(self, package: str, downloads: Downloads, installer: Installer, scratch: Path) -> None:
        self._package, self._downloads, self._installer, self._scratch = package, downloads, installer, scratch

    def make(self, build: Build, folder: Path, needs_suite: bool) -> Interpreter:
        if build.yanked:
            raise Unavailable(build.yanked)
        interpreter = _existing(build.python) if build.python else self._install(build, folder)
        if needs_suite:
            interpreter.suite = [str(self._suite)]
            interpreter.borrowed = self._suite_dependencies(build.python) if build.python else []
        return interpreter

    @cached_property
    def _suite(self) -> Path:
        """A folder with this suite and nothing else, since the one that it is installed in holds a torch too."""
        folder, ignored = self._scratch / "suite", shutil.ignore_patterns("fixtures")
        shutil.copytree(PACKAGE, folder / PACKAGE.name, ignore=ignored)
        shutil.copytree(FIXTURES, folder / PACKAGE.name / "fixtures")
        return folder

    def _suite_dependencies(self, python: str) -> list[str]:
        """Ours, if that interpreter can load them. Otherwise a set is installed for it, outside it."""
        abi = survey(python, self._package).abi
        if abi == sysconfig.get_config_var("EXT_SUFFIX"):
            return own_path()
        folder = self._scratch / f"dependencies{abi}"
        if not folder.is_dir():
            wanted = [r for r in requirements_of(distribution("rnn-conformance")) if r.name != "torch"]
            partial = folder.with_name("dependencies")
            shutil.rmtree(partial, ignore_errors=True)
            self._installer.requirements(python, wanted, partial)
            partial.rename(folder)
        return [str(folder)]

    def _install(self, build: Build, folder: Path) -> Interpreter:
        wheel, root = self._downloads.wheel(build, folder), folder / "venv"
        venv.EnvBuilder(symlinks=os.name != "nt").create(root)
        paths = sysconfig.get_paths("venv", {"base": str(root), "platbase": str(root)})
        python, packages = os.path.join(paths["scripts"], "python" + sysconfig.get_config_var("EXE")), paths["purelib"]
        self._installer.wheel(python, wheel)
        importlib.invalidate_caches()
        notes = self._installer.dependencies(python, [packages, *own_path()], self._package)
        sites = _site_folders()
        lines = [
            f"import site; site.addsitedir({path!a})" if path in sites else f"import sys; sys.path.append({path!a})"
            for path in own_path()
        ]
        Path(packages, "zz-rnn-conformance.pth").write_text("\n".join(lines) + "\n", encoding="ascii")
        return Interpreter(python, root, variables={"VIRTUAL_ENV": str(root)}, notes=notes)
