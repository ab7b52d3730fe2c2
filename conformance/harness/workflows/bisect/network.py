"""Fetching from package indexes, with retries. Credentials go to the host that they were given for, and no further."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import url2pathname

import requests
from requests.auth import HTTPBasicAuth

from conformance import __version__
from conformance.harness.errors import UsageError
from conformance.harness.workflows.bisect.configuration import certificates

PAUSES = (0.5, 2.0)  # seconds before each retry
_TIMEOUT = (15, 120)  # seconds to connect, and between bytes
_Result = TypeVar("_Result")


class Refused(Exception):
    """The server answered, but not with the file."""

    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status


class Unreachable(Exception):
    """No whole answer came."""


class Damaged(Exception):
    """An answer came, but is not what was promised."""


def redacted(text: str) -> str:
    """`text` without the credentials and queries of its URLs."""
    return re.sub(r"(://[^\s?]*)\?\S+", r"\1", re.sub(r"(?<=://)\S*@", "", text))


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(url2pathname(parts.path)) if parts.scheme == "file" else None


class Network:
    def __init__(self) -> None:
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"rnn-conformance/{__version__}"
        self._credentials: dict[tuple[str, str], HTTPBasicAuth] = {}

    def admit(self, url: str) -> str:
        """An index's URL without its credentials, which are kept for requests to the same origin."""
        url = url.strip()
        if "://" not in url and Path(url).is_dir():
            return Path(url).resolve().as_uri()
        try:
            parts = urlsplit(url)
            valid = parts.scheme == "file" or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0)
        except ValueError:
            valid = False
        if not valid:  # not shown, since its password cannot be told from the rest
            raise UsageError(
                "An index URL is not valid. It must start with https://, http:// or file://, and any of / ? # @ in "
                "a password must be percent-encoded."
            )
        user, _, host = parts.netloc.rpartition("@")
        if user:
            name, _, password = user.partition(":")
            self._credentials[parts.scheme, host.lower()] = HTTPBasicAuth(*map(unquote_to_bytes, (name, password)))
        return parts._replace(netloc=host).geturl()

    def fetch(self, url: str, read: Callable[[requests.Response], _Result], accept: str = "*/*") -> _Result:
        """What `read` makes of the response. A broken connection, a server's error and damage are tried again."""
        for pause in PAUSES:
            try:
                return self._once(url, read, accept)
            except (Refused, Unreachable, Damaged) as error:
                if isinstance(error, Refused) and error.status < 500 and error.status not in (408, 429):
                    raise
                time.sleep(pause)
        return self._once(url, read, accept)

    def _once(self, url: str, read: Callable[[requests.Response], _Result], accept: str) -> _Result:
        parts = urlsplit(url)
        try:
            with self._session.get(
                url,
                auth=self._credentials.get((parts.scheme, parts.netloc.lower())),
                headers={"Accept": accept},
                stream=True,
                timeout=_TIMEOUT,
                verify=certificates() or True,
            ) as response:
                if not response.ok:
                    raise Refused(response.status_code)
                return read(response)
        except requests.RequestException as error:  # its own text quotes the query, which may hold a token
            raise Unreachable(_cause(error)) from None


def _cause(error: requests.RequestException) -> str:
    causes = {
        requests.exceptions.SSLError: "its certificate was not accepted",
        requests.exceptions.ProxyError: "the proxy failed",
        requests.Timeout: "it did not answer in time",
        requests.ConnectionError: "the connection failed",
    }
    return next((words for kind, words in causes.items() if isinstance(error, kind)), "the answer was cut short")
