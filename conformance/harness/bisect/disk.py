"""Telling a full disk from a build's own failure: by checking, never by what a process printed."""

import errno
import shutil
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from conformance.harness.core.errors import DiskFull
from conformance.harness.system.files import disk_is_full


def stop_if_full(*folders: Path) -> None:
    """Call after a failure, before its files are removed."""
    if disk_is_full(*folders, Path(tempfile.gettempdir())):
        raise DiskFull


def stop_if_too_large(wheel: Path, folder: Path) -> None:
    """uv unpacks a wheel and may then copy it. When it fails it removes both, and the disk is no longer full."""
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(wheel) as archive:
        if 2 * sum(member.file_size for member in archive.infolist()) > shutil.disk_usage(folder).free:
            raise DiskFull


def from_full_disk(error: BaseException | None) -> bool:
    if error is None:
        return False
    no_room = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return no_room or isinstance(error, DiskFull) or from_full_disk(error.__cause__)
