"""A corpus while it is written, in a hidden folder that takes the place of the old one only when it is whole."""

import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from conformance.harness.core.errors import UsageError
from conformance.harness.corpus.manifest import MANIFEST, Included, LeftOut, Manifest, verify
from conformance.harness.system.files import write_atomically

_SETTINGS = ("version", "edition", "seed", "exporter", "opset", "shims")


def workplace_of(out: Path) -> Path:
    return out.with_name(f".{out.name}.unfinished")


def refuse_to_lose_files(out: Path) -> None:
    """Only an empty folder or an earlier corpus is replaced."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is not a folder.")
    if Path.cwd().is_relative_to(out):
        raise UsageError(f"{out} holds the current folder, and a corpus needs one of its own.")
    cases = Manifest.read(out).cases if (out / MANIFEST).is_file() else []
    ours = {MANIFEST, *(name for entry in cases for name in entry.files)}
    for path in out.rglob("*"):
        if (path.is_symlink() or not path.is_dir()) and path.relative_to(out).as_posix() not in ours:
            raise UsageError(f"{path} is no part of a corpus, and would be lost. Choose another folder.")


class Draft:
    """Its manifest is on disk after each addition, so that a stop loses little. Equal files are hard links to one."""

    def __init__(self, out: Path, manifest: Manifest) -> None:
        """`manifest` has the settings, and no cases."""
        self._out, self.manifest = out, manifest
        self.folder, self._old = workplace_of(out) / "new", workplace_of(out) / "old"
        self._stored: dict[str, Path] = {}  # by checksum

    @property
    def case_ids(self) -> set[str]:
        return {entry.case for entry in self.manifest.entries}

    def begin(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    def resume(self, keeps: Callable[[str], bool]) -> None:
        """Begin with those cases of the stopped run, or else of the earlier corpus, that it `keeps`."""
        source = next((folder for folder in (self.folder, self._out) if (folder / MANIFEST).is_file()), None)
        if source is None:
            raise UsageError(f"There is no corpus in {self._out}, whole or unfinished. Leave out --resume.")
        earlier = Manifest.read(source)
        _refuse_other_settings(earlier, self.manifest)
        entries = [entry for entry in earlier.entries if keeps(entry.case)]
        names = [name for entry in entries if isinstance(entry, Included) for name in entry.files]
        for entry in entries:
            if isinstance(entry, Included):
                verify(source, entry)
        if source == self.folder:
            for folder in {path for path in source.iterdir() if path.is_dir()} - {_top(source, name) for name in names}:
                shutil.rmtree(folder)
        else:
            self.begin()
            for name in names:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, self.folder / name)
        self.add(entries)

    def add(self, entries: Iterable[Included | LeftOut]) -> None:
        """Their files are in `folder` already."""
        for entry in entries:
            if isinstance(entry, LeftOut):
                self.manifest.left_out.append(entry)
                continue
            self.manifest.cases.append(entry)
            for name, digest in entry.files.items():
                _link(self._stored.setdefault(digest, self.folder / name), self.folder / name)
        write_atomically(self.folder / MANIFEST, self.manifest.model_dump_json(indent=1) + "\n")

    def publish(self, filtered: bool) -> None:
        self.manifest.filtered = filtered
        self.add([])
        refuse_to_lose_files(self._out)
        shutil.rmtree(self._old, ignore_errors=True)
        if self._out.exists():
            self._out.rename(self._old)
        self.folder.rename(self._out)
        shutil.rmtree(self._old, ignore_errors=True)


def _top(corpus: Path, name: str) -> Path:
    return corpus / name.partition("/")[0]


def _link(first: Path, equal: Path) -> None:
    if not first.samefile(equal):
        with suppress(OSError):  # a file system without hard links keeps the copy
            os.link(first, link := equal.with_name(f"{equal.name}.link"))
            link.replace(equal)


def _refuse_other_settings(earlier: Manifest, now: Manifest) -> None:
    before, after = (
        {f"the {name}": getattr(manifest, name) for name in _SETTINGS}
        | {f"the version of {name}": version for name, version in manifest.environment.packages.items()}
        for manifest in (earlier, now)
    )
    if earlier.level.rank > now.level.rank:
        before["the level"], after["the level"] = earlier.level, now.level
    for name in before | after:
        if before.get(name) != after.get(name):
            raise UsageError(
                f"Cannot add to that corpus, as {name} has changed from {before.get(name)} to {after.get(name)}. "
                "Change it back, or write it anew without --resume."
            )
