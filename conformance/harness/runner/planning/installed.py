"""The code of the installed packages, by its content. A version does not tell two builds apart."""

import base64
import csv
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd)$")


def file_hash(file: Path) -> str:
    """As a wheel's RECORD spells it."""
    with file.open("rb") as stream:
        return "sha256=" + base64.urlsafe_b64encode(hashlib.file_digest(stream, "sha256").digest()).decode().rstrip("=")


def installed_files(folders: Iterable[Path], in_use: list[Path]) -> dict[Path, dict[str, str]]:
    """For each top-level package or module, the hash of each file of code.

    The installer's record serves, which spares reading gigabytes. In a package that holds a file `in_use`, the files
    that were written since are read.
    """
    packages: dict[Path, dict[str, str]] = {}
    for folder in (folder for folder in folders if any(folder.glob("*.dist-info"))):
        recorded: dict[str, dict[str, tuple[str, str, float]]] = defaultdict(dict)
        for record in folder.glob("*.dist-info/RECORD"):
            when = record.stat().st_mtime
            for row in csv.reader(record.read_text(encoding="utf-8", errors="replace").splitlines()):
                if len(row) == 3 and _is_code(row[0]) and not row[0].startswith(".."):
                    recorded[row[0].partition("/")[0]][row[0]] = row[1], row[2], when
        start = os.path.join(folder, "")
        used = {name.removeprefix(start).partition(os.sep)[0] for name in map(str, in_use) if name.startswith(start)}
        for top in {*recorded, *used}:
            known = recorded[top]
            hashes = _on_disk(folder, top, known) if top in used else {name: row[0] for name, row in known.items()}
            packages.setdefault(folder / top, hashes)
    return packages


def _is_code(name: str) -> bool:
    return name.endswith(".py") or bool(LIBRARY.search(name))


def _on_disk(folder: Path, top: str, known: dict[str, tuple[str, str, float]]) -> dict[str, str]:
    paths = [os.path.join(at, name) for at, _, names in os.walk(folder / top) for name in names] or [str(folder / top)]
    hashes = {}
    for path in filter(os.path.isfile, filter(_is_code, paths)):
        name, now = path[len(str(folder)) + 1 :].replace(os.sep, "/"), os.stat(path)
        recorded, size, when = known.get(name, ("", "", 0))
        hashes[name] = recorded if size == str(now.st_size) and now.st_mtime <= when else file_hash(Path(path))
    return hashes
