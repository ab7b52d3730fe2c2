"""Reading files as people save them, and writing files so that nothing is lost."""

import errno
import json
import os
import re
import sys
import tempfile
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

from boltons.fileutils import atomic_save
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from conformance.harness.core.errors import UsageError

PACKAGE = Path(__file__).resolve().parents[2]
# The wheel holds the data inside the package; a checkout holds it beside the package.
FIXTURES = PACKAGE / "fixtures" if (PACKAGE / "fixtures").is_dir() else PACKAGE.parent / "fixtures"
SUITES = ("rnn", "guards", "meta", "operators")
LOCK, _UPDATE_LOCK = ".rnn-conformance.lock", ".rnn-conformance-update.lock"
MAX_BYTES, MAX_DEPTH = 256 * 2**20, 32
_LEAST_FREE_BYTES = 4 * 2**20
_STRINGS_AND_COMMENTS = re.compile(r"""  "(?:[^"\\\n]++|\\.)*+"?  |  '[^'\n]*+'?  |  \#.*  """, re.VERBOSE)
_BRACKETS = re.compile(r"[][{}]")
_DOTTED_KEY = re.compile(rf"(?:\.[\w \t-]*+){{{MAX_DEPTH}}}")
_DESCRIPTOR = re.compile(r"/(?:dev|proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>\d{1,9})", re.ASCII)
_MAX_LINKS = 40

Model = TypeVar("Model", bound=BaseModel)


def read_text(path: Path) -> str:
    """A file's text, without a byte order mark and with plain line ends."""
    try:
        with path.open("rb") as stream:  # a pipe has no size until it is read
            if path.stat().st_size > MAX_BYTES or len(data := stream.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise UsageError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _shallow_text(path: Path) -> str:
    """The text of a JSON or TOML file, refused before any parser sees it if brackets or dotted keys nest too deep."""
    text = read_text(path)
    bare = _STRINGS_AND_COMMENTS.sub("", text)
    depths = accumulate(1 if mark[0] in "[{" else -1 for mark in _BRACKETS.finditer(bare))
    if any(depth > MAX_DEPTH for depth in depths) or _DOTTED_KEY.search(bare):
        raise UsageError(f"{path} is nested deeper than the limit of {MAX_DEPTH} levels.")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_shallow_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(_shallow_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON, or was cut short: {error}.") from error


def validated(model: type[Model], data: Any, path: Path) -> Model:
    """`data` as a `model`, or an error that names the file and the first faulty field."""
    found, known = data.get("format") if isinstance(data, dict) else None, model.model_fields["format"].default
    if isinstance(found, int) and found > known:
        raise UsageError(f"{path} has format {found}, newer than the {known} that we read. Upgrade rnn-conformance.")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in first["loc"])
        raise UsageError(f"{path}: {place or 'top level'}: {first['msg']}.") from error


def _descriptor(path: Path) -> re.Match[str] | None:
    """The /dev/fd/N that `path` leads to, as /dev/stdout does. Resolving it would skip on to the file behind."""
    for _ in range(_MAX_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if (found := _DESCRIPTOR.fullmatch(str(path))) or not os.path.islink(path):
            return found
        path = path.parent / path.readlink()
    return None


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor: something to write to, and never to replace."""
    return bool(_descriptor(path)) or (os.path.exists(path) and not (path.is_file() or path.is_dir()))


def ensure_writable(file: Path) -> None:
    """Fail now, rather than after the long work, if `file` could not be written."""
    if is_stream(file):  # opening and closing a FIFO would end its reader
        if not os.access(file, os.W_OK):
            raise UsageError(f"Cannot write {file}: it is closed or read-only.")
        return
    if os.path.isdir(file):
        raise UsageError(f"Cannot write {file}: it is a folder.")
    folder = Path(os.path.realpath(file)).parent if os.path.islink(file) else file.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        with suppress(FileNotFoundError):
            file.stat()
    except OSError as error:
        raise UsageError(f"Cannot write to the folder {folder}: {error.strerror}.") from error


def disk_is_full(*folders: Path) -> bool:
    """Whether a few megabytes no longer fit into one of these folders. Only writing them shows a quota too."""
    for folder in folders:
        try:
            with tempfile.TemporaryFile(dir=folder) as probe:
                probe.write(bytes(_LEAST_FREE_BYTES))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return True
    return False


def write_atomically(path: Path, text: str) -> None:
    """Replace a file in one step, so that a reader sees the old text or the new, never a part. A stream is added to."""
    data = text.encode(errors="backslashreplace")
    try:
        if is_stream(path):
            _append(path, data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except BrokenPipeError:
        pass  # the reader has left, as it may when a command prints
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


def _append(path: Path, data: bytes) -> None:
    found = _descriptor(path)
    if sys.stdout:
        sys.stdout.flush()
    # Our own descriptor is not opened again: that would lose its place in a file, and fails for a socket.
    own = found and found["process"] in (None, Path(os.path.realpath("/proc/self")).name)
    with open(int(found["number"]), "wb", closefd=False) if found and own else path.open("ab") as stream:
        stream.write(data)


def _replace(file: Path, data: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with atomic_save(str(file), part_file=partial.name) as stream:
            stream.write(data)
    finally:
        partial.unlink(missing_ok=True)  # atomic_save leaves it if the last flush fails, as on a full disk


@contextmanager
def _locked(lock: Path, wait: bool) -> Iterator[None]:
    """Hold a lock that any user can take, and leave no file. A waiting filelock starts again if its file is gone."""
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        held = FileLock(lock, mode=0o666, thread_local=False).acquire(blocking=wait)
    except Timeout:
        raise UsageError(f"Another run is writing to {lock.parent}. Wait for it, or give another --out.") from None
    except OSError as error:
        raise UsageError(f"Cannot write to the folder {lock.parent}: {error.strerror}.") from error
    with held:
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def turn_to_update(path: Path) -> AbstractContextManager[None]:
    """Wait for other updaters of `path`."""
    return _locked(Path(os.path.realpath(path)).with_name(_UPDATE_LOCK), wait=True)


@contextmanager
def sole_writer(folder: Path, **files: type[BaseModel]) -> Iterator[None]:
    """Keep other commands from writing their results to this folder, and refuse to replace another tool's files.

    `files` gives the kind of each JSON file that will be replaced, by its name without the ending.
    """
    with _locked(folder / LOCK, wait=False):
        for name, kind in files.items():
            if (path := folder / f"{name}.json").is_file() and not is_stream(path) and path.stat().st_size:
                try:
                    validated(kind, read_json(path), path)
                except UsageError as error:
                    raise not_ours(path) from error
        yield


def not_ours(path: Path) -> UsageError:
    return UsageError(f"{path} would be lost: this version did not write it. Move it, or give another --out.")
