"""Reading files as people save them, and writing files so that nothing is lost."""

import codecs
import errno
import hashlib
import json
import os
import re
import tempfile
import tomllib
import uuid
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from conformance.harness.errors import UsageError

PACKAGE = Path(__file__).resolve().parent.parent
# The wheel holds the data inside the package; a checkout holds it beside the package.
FIXTURES = PACKAGE / "fixtures" if (PACKAGE / "fixtures").is_dir() else PACKAGE.parent / "fixtures"
SUITES = ("rnn", "guards", "meta")
MAX_BYTES, MAX_DEPTH = 256 * 2**20, 32
_LEAST_FREE_BYTES = 4 * 2**20
_STRINGS_AND_COMMENTS = re.compile(r"""  "(?:[^"\\\n]++|\\.)*+"?  |  '[^'\n]*+'?  |  \#.*  """, re.VERBOSE)
_BRACKETS = re.compile(r"[][{}]")
_DOTTED_KEY = re.compile(rf"(?:\.[\w \t-]*+){{{MAX_DEPTH}}}")

Model = TypeVar("Model", bound=BaseModel)


def read_text(path: Path) -> str:
    """A file's text, without a byte order mark and with plain line ends."""
    try:
        with path.open("rb") as stream:  # a pipe has no size until it is read
            if path.stat().st_size > MAX_BYTES or len(data := stream.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise UsageError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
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


def ensure_writable(file: Path) -> None:
    """Fail now, rather than after the long work, if `file` could not be written."""
    if file.is_dir():
        raise UsageError(f"Cannot write {file}: it is a folder.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
    except OSError as error:
        raise UsageError(f"Cannot write to the folder {file.parent}: {error.strerror}.") from error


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
    """Replace `path` in one step, so that a reader sees the old text or the new, never a part."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as stream:
                stream.write(text)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


def lock_path(path: Path) -> Path:
    """Where processes that update `path` take turns. It is not beside the file, where git would see it."""
    digest = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    return Path(tempfile.gettempdir(), f"rnn-conformance-{digest}.lock")
