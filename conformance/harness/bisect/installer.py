"""Installing into a probe's environment with uv, and nowhere else."""

import os
import re
from collections.abc import Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from conformance.harness.bisect import indexes
from conformance.harness.bisect.cache import Cache
from conformance.harness.bisect.configuration import certificates, configured_indexes
from conformance.harness.bisect.disk import from_full_disk, stop_if_full, stop_if_too_large
from conformance.harness.bisect.downloads import Downloads
from conformance.harness.bisect.network import Network, Outage
from conformance.harness.bisect.sources import Range
from conformance.harness.core.errors import Unavailable, UsageError
from conformance.harness.system.children import Finished, run_child

_KEPT = ("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_HTTP_", "UV_INSECURE_HOST", "UV_KEYRING_PROVIDER", "UV_LINK_MODE")
# For what only uv fetches. These words can stop a search, but never decide its answer.
_OUTAGE = re.compile(
    r"\((401|407|408|429|5\d\d) [A-Z][^)]*\)|error sending request|error decoding response body|network timeout"
)


def requirements_of(distribution: Distribution, extras: Sequence[str] = ()) -> list[Requirement]:
    try:
        listed = [Requirement(text) for text in distribution.requires or []]
    except InvalidRequirement as error:
        raise Unavailable(f"the wheel's metadata is not valid: {error}") from error
    return [r for r in listed if not r.marker or any(r.marker.evaluate({"extra": extra}) for extra in ("", *extras))]


class Installer:
    def __init__(self, found: Range, network: Network, downloads: Downloads, cache: Cache, scratch: Path) -> None:
        self._range, self._network, self._downloads = found, network, downloads
        self._cache, self._scratch = cache, scratch

    def wheel(self, python: str, wheel: Path) -> None:
        finished = self._uv(["--python", python, "--no-deps", "--no-index", "--no-cache", str(wheel)])
        if finished.status != 0:
            stop_if_too_large(wheel, self._scratch)
            raise Unavailable(f"the wheel cannot be installed: {finished.tail}")

    def dependencies(self, python: str, path: list[str], package: str) -> list[str]:
        """Add what the build needs and `path` lacks, and return a note on each version that it would not have chosen.

        `path` starts with the environment's own folder. Only torch may replace what is there already, since it
        pins its CUDA libraries and Triton. For any other package, the rest stays as it is.
        """
        name, notes, seen = canonicalize_name(package), [], set()
        pending = [r for found in distributions(name=name, path=path[:1]) for r in requirements_of(found)]
        while pending:
            wanted = pending.pop()
            key = canonicalize_name(wanted.name), frozenset(wanted.extras)
            if key in seen or key[0] == name:
                continue
            seen.add(key)
            present = next(iter(distributions(name=wanted.name, path=path)), None)
            suits = present is not None and wanted.specifier.contains(present.version, prereleases=True)
            if present is None or (name == "torch" and not suits):
                wanted.marker = None
                self.requirements(python, [wanted])
                present = next(iter(distributions(name=wanted.name, path=path)))
            elif not suits:
                notes.append(f"{wanted.name} stays at {present.version}, though it asks for {wanted.specifier}")
                continue
            elif not wanted.extras:
                continue
            pending += requirements_of(present, sorted(wanted.extras))
        return notes

    def requirements(self, python: str, wanted: list[Requirement], target: Path | None = None) -> None:
        """Into that interpreter's environment, or with all that they need into the folder `target`.

        They come from the builds' own source if it has them, and otherwise from the first configured index that does.
        """
        own, names = self._range.folder or self._range.index, ", ".join(map(str, wanted))
        failures: list[UsageError] = []
        for place in dict.fromkeys(filter(None, [own, *configured_indexes()])):
            try:
                return self._take(place, python, wanted, target)
            except UsageError as error:
                if from_full_disk(error):
                    raise
                failures.append(error)
                if place == own and not isinstance(error, Unavailable):
                    break
        if outages := [error for error in failures if not isinstance(error, Unavailable)]:
            raise Outage(f"Cannot install {names}. {outages[0]}")
        raise Unavailable(f"the build needs {names}, which cannot be installed: {failures[0]}")

    def _take(self, place: Path | str, python: str, wanted: list[Requirement], target: Path | None) -> None:
        """uv knows no Retry-After, and takes a login page for an empty one. So where it fails, we ask for ourselves."""
        options = ["--python", python, "--cache-dir", str(self._cache.entry("dependencies"))]
        options += ["--target", str(target)] if target else ["--no-deps"]
        options += ["--no-index", "--find-links", str(place)] if isinstance(place, Path) else []
        finished = self._uv([*options, "--", *map(str, wanted)], None if isinstance(place, Path) else place)
        if finished.status == 0:
            return
        if isinstance(place, Path):
            files = indexes.read_folder(place)
        else:  # an index on S3, as PyTorch's is, answers 403 for a page that it lacks
            files = indexes.read_index(self._network, self._network.admit(place), wanted[0].name, (403, 404)) or []
        if not target and not wanted[0].url and (build := indexes.newest(files, wanted[0])):
            self.wheel(python, self._downloads.wheel(build, self._scratch))
        elif (files or target or wanted[0].url) and (sign := _OUTAGE.search(finished.output)):
            raise Outage(f"uv could not fetch from {place}: {sign[0].strip('()')}. Try again later.")
        else:
            raise Unavailable(finished.tail)

    def _uv(self, arguments: list[str], index: str | None = None) -> Finished:
        """The index goes by a variable, since a command line shows its credentials to every user of the machine."""
        variables = {
            name: text for name, text in os.environ.items() if not name.startswith("UV_") or name.startswith(_KEPT)
        }
        variables |= {
            name: text for name, text in (("UV_DEFAULT_INDEX", index), ("SSL_CERT_FILE", certificates())) if text
        }
        variables |= {"PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": str(self._scratch)}
        if "--no-deps" in arguments:  # we try again ourselves, when the index allows it
            variables.setdefault("UV_HTTP_RETRIES", "0")
        command = [find_uv_bin(), "pip", "install", "--quiet", "--no-config", "--color=never", *arguments]
        if (finished := run_child(command, env=variables)).status != 0:
            stop_if_full(self._scratch)
        return finished
