"""Installing into a probe's environment with uv, and nowhere else."""

import os
from collections.abc import Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from conformance.harness.errors import Unavailable
from conformance.harness.workflows.bisect.cache import Cache
from conformance.harness.workflows.bisect.configuration import certificates, configured_indexes
from conformance.harness.workflows.bisect.processes import Finished, run
from conformance.harness.workflows.bisect.sources import Range


def requirements_of(distribution: Distribution, extras: Sequence[str] = ()) -> list[Requirement]:
    try:
        listed = [Requirement(text) for text in distribution.requires or []]
    except InvalidRequirement as error:
        raise Unavailable(f"its metadata is not valid: {error}") from error
    return [r for r in listed if not r.marker or any(r.marker.evaluate({"extra": extra}) for extra in ("", *extras))]


class Installer:
    def __init__(self, found: Range, cache: Cache) -> None:
        self._range, self._cache = found, cache

    def wheel(self, python: str, wheel: Path) -> None:
        finished = _uv(["--python", python, "--no-deps", "--no-index", "--no-cache", str(wheel)])
        if finished.status != 0:
            raise Unavailable(f"it cannot be installed: {finished.tail}")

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
                self.requirements(["--python", python, "--no-deps"], [str(wanted)])
                present = next(iter(distributions(name=wanted.name, path=path)))
            elif not suits:
                notes.append(f"{wanted.name} stays at {present.version}, though it asks for {wanted.specifier}")
                continue
            elif not wanted.extras:
                continue
            pending += requirements_of(present, sorted(wanted.extras))
        return notes

    def requirements(self, options: list[str], wanted: list[str]) -> None:
        """From the builds' own source if it has them, and otherwise from the first configured index that does."""
        options = [*options, "--cache-dir", str(self._cache.entry("dependencies"))]
        places: list[tuple[list[str], str | None]] = []
        if self._range.folder:
            places.append((["--no-index", "--find-links", str(self._range.folder)], None))
        places += [([], url) for url in dict.fromkeys([self._range.index, *configured_indexes()]) if url]
        failures = []
        for flags, url in places:
            if (finished := _uv([*options, *flags, "--", *wanted], url)).status == 0:
                return
            failures.append(finished.tail)
        raise Unavailable(f"it needs {', '.join(wanted)}, which cannot be installed: {failures[0]}")


def _uv(arguments: list[str], index: str | None = None) -> Finished:
    """The index goes by a variable, since a command line shows its credentials to every user of the machine."""
    kept = ("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_HTTP_", "UV_INSECURE_HOST", "UV_KEYRING_PROVIDER", "UV_LINK_MODE")
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith("UV_") or name.startswith(kept)
    }
    variables |= {name: text for name, text in (("UV_DEFAULT_INDEX", index), ("SSL_CERT_FILE", certificates())) if text}
    variables["PYTHONDONTWRITEBYTECODE"] = "1"
    return run([find_uv_bin(), "pip", "install", "--quiet", "--no-config", "--color=never", *arguments], variables)
