"""Fetching from package indexes, with retries. Credentials go to the host that they were given for, and no further."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import sleep
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import url2pathname

import requests
from requests.auth import HTTPBasicAuth
from tenacity import Retrying, retry_if_exception, stop_after_attempt
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from conformance import __version__
from conformance.harness.bisect.configuration import certificates
from conformance.harness.core.errors import UsageError

TRIES = 3
FIRST_PAUSE = 0.5  # seconds before a retry, unless the server asks for more. The next pause is four times as long
LONGEST_WAIT = 300  # seconds that a server may ask for at a time
_TIMEOUT = (15, 120)  # seconds to connect, and between bytes
_NO_ANSWER = (
    "Check the URL, your network and your proxy, or give a mirror with --index-url, or local builds with --wheel-dir "
    "or --python"
)
_Result = TypeVar("_Result")


class Outage(UsageError):
    """An index gives nothing for now. That says nothing of any build, so the search stops."""


class Refused(Exception):
    """The server will not give this one file."""

    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status


class LoginPage(Exception):
    """A page for people came in place of what was asked for."""


class _Temporary(Exception):
    """A failure that may be over after a wait."""

    def __init__(self, message: str, wait: int = 0) -> None:
        super().__init__(message)
        self.wait = wait


class Damaged(_Temporary):
    """An answer came, but is not what was promised."""


def redacted(text: str) -> str:
    """`text` without the credentials and queries of its URLs."""
    return re.sub(r"(://[^\s?]*)\?\S+", r"\1", re.sub(r"(?<=://)\S*@", "", text))


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(url2pathname(parts.path)) if parts.scheme == "file" else None


class Network:
    def __init__(self, tell: Callable[[str], None] = lambda line: None) -> None:
        self._tell = tell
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
        """What `read` makes of the response. A broken connection, a busy server and damage are tried again.

        `Refused` and `Damaged` concern this file alone. Any other failure is an `Outage`.
        """
        retrying = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, _Temporary) and error.wait <= LONGEST_WAIT),
            stop=stop_after_attempt(TRIES),
            wait=_pause,
            before_sleep=self._announce,
            sleep=sleep,
            reraise=True,
        )
        try:
            return retrying(self._once, url, read, accept)
        except LoginPage:
            raise Outage(
                f"{redacted(url)} gave a login page, or some other web page. Check the URL, sign in to "
                "your network or proxy, or put user:password@ in the index's URL."
            ) from None
        except Damaged:
            raise
        except _Temporary as error:
            raise Outage(f"Cannot reach the index at {redacted(url)}: {error}") from None

    def _announce(self, state: Any) -> None:
        if wait := state.outcome.exception().wait:
            self._tell(f"  the index is busy: waiting {wait} s, as it asks")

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
                status, wait = response.status_code, _seconds(response.headers.get("Retry-After", ""))
                if status >= 500 or status in (408, 429) or (status == 403 and wait):
                    raise _Temporary(f"HTTP {status}. Try again {f'in {wait} s' if wait else 'later'}.", wait)
                if status in (401, 407):
                    raise Outage(f"{redacted(url)} gave HTTP {status}. Check your credentials, which may have expired.")
                if not response.ok:
                    raise Refused(status)
                return read(response)
        except requests.RequestException as error:  # its own text quotes the query, which may hold a token
            raise _Temporary(f"{_cause(error)}. {_NO_ANSWER}.") from None


def _pause(state: Any) -> float:
    return max(FIRST_PAUSE * 4 ** (state.attempt_number - 1), state.outcome.exception().wait)


def _seconds(retry_after: str) -> int:
    """The header holds seconds or a date. Anything else asks for no wait."""
    with suppress(InvalidHeader, ValueError, OverflowError):
        return math.ceil(Retry().parse_retry_after(retry_after))
    return 0


def _cause(error: requests.RequestException) -> str:
    causes = {
        requests.exceptions.SSLError: "its certificate was not accepted",
        requests.exceptions.ProxyError: "the proxy failed",
        requests.TooManyRedirects: "it redirects without end, as a login page may",
        requests.Timeout: "it did not answer in time",
        requests.ConnectionError: "the connection failed",
    }
    return next((words for kind, words in causes.items() if isinstance(error, kind)), "the answer was cut short")
