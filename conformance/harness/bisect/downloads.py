"""Getting a build's wheel."""

import codecs
import hashlib
import zipfile
from functools import partial
from pathlib import Path

import requests
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from conformance.harness.bisect.builds import Build
from conformance.harness.bisect.cache import Cache, digest
from conformance.harness.bisect.indexes import file_name
from conformance.harness.bisect.network import Damaged, LoginPage, Network, Refused, local_path, redacted
from conformance.harness.core.errors import Unavailable

_CHUNK = 2**20


class Downloads:
    def __init__(self, network: Network, cache: Cache, console: Console) -> None:
        self._network, self._cache, self._console = network, cache, console

    def wheel(self, build: Build, scratch: Path) -> Path:
        """A whole wheel on this machine. Only such a one ever enters the cache."""
        assert build.url
        if path := local_path(build.url):
            return path
        path = self._cache.entry(digest(redacted(build.url), build.sha256)) / file_name(build.url)
        if path.is_file():
            return path
        partial_file = scratch / "download"
        try:
            self._network.fetch(build.url, partial(self._receive, build, partial_file))
        except (Refused, Damaged) as error:
            raise Unavailable(f"the download failed: {error}") from None
        path.parent.mkdir(parents=True, exist_ok=True)
        return partial_file.replace(path)

    def _receive(self, build: Build, path: Path, response: requests.Response) -> None:
        length = response.headers.get("Content-Length", "")
        size, checksum = int(length) if length.isdecimal() else None, hashlib.sha256()
        self._console.print(f"  downloading{f' {size / 1e6:.1f} MB' if size else ''}")
        columns = (BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
        bar = Progress(*columns, console=self._console, transient=True, disable=not self._console.is_terminal)
        with bar, path.open("wb") as file:
            task = bar.add_task("", total=size)
            for chunk in response.iter_content(_CHUNK):
                checksum.update(chunk)
                bar.advance(task, file.write(chunk))
        with path.open("rb") as received:
            if received.read(1024).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
                raise LoginPage
        if build.sha256 and checksum.hexdigest() != build.sha256.lower():
            raise Damaged("the file does not have the SHA-256 that the index gives")
        if not zipfile.is_zipfile(path):
            raise Damaged("the file is not a wheel")
