"""Copying the modules that lie beside an adapter, for a bug report that must run elsewhere."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from conformance.harness.system.files import PACKAGE
from conformance.harness.system.loading import is_installed


def copy_when_imported(reference: str, folder: Path) -> None:
    """For the rest of this process. Each is copied before it runs, so that a crash loses none."""
    source = reference.rpartition(":")[0]
    adapter = Path(source).resolve() if source.endswith(".py") else None
    own = [adapter.parent] if adapter else [Path.cwd(), *(Path(path).resolve() for path in sys.path)]
    roots = sorted(own, key=lambda root: -len(root.parts))
    passed_over = {adapter}  # once: `repro` copies the adapter, but a sibling may import it by its own name too

    def copy(event: str, arguments: tuple[Any, ...]) -> None:
        name = getattr(arguments[0], "co_filename", None) if event == "exec" else event == "import" and arguments[1]
        if not name or not os.path.isfile(name):
            return
        if (file := Path(name).resolve()) in passed_over:
            passed_over.clear()
            return
        root = next((root for root in roots if file.is_relative_to(root)), None)
        if root and not is_installed(file) and not file.is_relative_to(PACKAGE):
            (folder / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / file.relative_to(root))

    sys.addaudithook(copy)
