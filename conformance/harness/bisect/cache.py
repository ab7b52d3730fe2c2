"""The cache folder: downloads under a size limit, verdicts, and each search's own scratch space."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout
from pydantic import ByteSize, TypeAdapter

from conformance.harness.core.errors import UsageError
from conformance.harness.system.files import ensure_writable


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def parse_size(text: str) -> int:
    """Bytes, from the likes of 500MB and 2.5g. A bare number is in GB, and GiB is taken as GB."""
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])i?b?|(b))?", text.strip().lower()):
        with suppress(ValueError, OverflowError):
            return TypeAdapter(ByteSize).validate_python(match[1] + (match[2] or match[3] or "g"))
    raise UsageError(f"--cache-limit '{text}' is not a size like 500MB or 10GB.")


class Cache:
    def __init__(self, folder: Path | None, limit: str) -> None:
        self.folder = (folder or platformdirs.user_cache_path("rnn-conformance", False)).resolve()
        self.limit = parse_size(limit)
        # Named so that nothing of the user's is ever trimmed, whichever folder they chose.
        self.downloads, self.verdicts, self._work = (
            self.folder / f"bisect-{name}" for name in ("downloads", "verdicts", "work")
        )

    def entry(self, name: str) -> Path:
        """A folder among the downloads, which is kept or removed as a whole. Asking for it counts as a use."""
        folder = self.downloads / name
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        return folder

    def trim(self) -> None:
        """Remove the downloads that were used longest ago, until the rest is within the limit."""
        entries = []
        for entry in self.downloads.glob("*"):
            with suppress(OSError):  # another search may be trimming too
                size = sum(file.lstat().st_size for file in entry.rglob("*") if not file.is_dir())
                entries.append((entry.stat().st_mtime_ns, size, entry))
        total = sum(size for _, size, _ in entries)
        for _, size, entry in sorted(entries):
            if total > self.limit:
                shutil.rmtree(entry, ignore_errors=True)
                total -= size

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for one search's environments. Those of searches that were killed are removed first."""
        ensure_writable(self._work / "lock")
        with FileLock(self._work / "lock"):
            for abandoned in self._work.glob("search-*"):
                with suppress(Timeout, OSError), FileLock(abandoned / "lock", timeout=0):
                    shutil.rmtree(abandoned, ignore_errors=True)
            folder = Path(tempfile.mkdtemp(prefix="search-", dir=self._work))
            held = FileLock(folder / "lock")
            held.acquire()
        try:
            yield folder
        finally:
            held.release()
            shutil.rmtree(folder, ignore_errors=True)
            self.trim()
