"""Where the builds come from: an index, a folder of wheels, or interpreters."""

import os
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from conformance.harness.bisect import indexes
from conformance.harness.bisect.builds import (
    Build,
    End,
    between,
    day_of,
    in_order,
    parse_end,
    refuse_reversed,
)
from conformance.harness.bisect.configuration import configured_indexes
from conformance.harness.bisect.network import Network, redacted
from conformance.harness.bisect.processes import survey
from conformance.harness.core.errors import UsageError

PYTORCH_WHEELS = "https://download.pytorch.org/whl"


@dataclass
class Source:
    """As the command line gives it."""

    package: str = "torch"
    index_url: str | None = None
    variant: str | None = None
    wheel_dir: Path | None = None
    pythons: list[str] = field(default_factory=list)


@dataclass
class Range:
    builds: list[Build]  # from the old end to the new one
    origin: str  # in words, without credentials
    index: str | None = None  # with credentials; where a build's dependencies are looked for first
    folder: Path | None = None


def find_range(source: Source, old_text: str | None, new_text: str | None, network: Network) -> Range:
    if sum(map(bool, (source.index_url, source.wheel_dir, source.pythons))) > 1:
        raise UsageError("Give only one of --index-url, --wheel-dir and --python.")
    old, new = (parse_end(text, flag) if text else None for text, flag in ((old_text, "--old"), (new_text, "--new")))
    refuse_reversed(old, new)
    if source.pythons:
        found = Range(_interpreters(source), "the given interpreters")
    else:
        found = _wheels(source, old, new, network)
    return replace(found, builds=between(found.builds, old, new, found.origin))


def _wheels(source: Source, old: End | None, new: End | None, network: Network) -> Range:
    labels = [end.local for end in (old, new) if isinstance(end, Version) and end.local]
    variant = source.variant.strip().lower() if source.variant else next(filter(indexes.is_variant, labels), None)
    if source.wheel_dir:
        found = Range(indexes.read_folder(source.wheel_dir), f"the folder {source.wheel_dir}", folder=source.wheel_dir)
    elif old is None or new is None:
        raise UsageError("Give both --old and --new, as dates like 2026-01-31 or as versions.")
    else:
        found = _on_indexes(source, _index_urls(source, variant, old, new), variant, network)
    builds = indexes.installable(found.builds, source.package, variant)
    if not builds:
        raise UsageError(
            f"No wheel of {source.package} in {found.origin} suits this Python and platform. "
            "Check --package, or run the command with another Python."
        )
    return replace(found, builds=in_order(builds, old, new, releases_only=not source.wheel_dir))


def _index_urls(source: Source, variant: str | None, old: End, new: End) -> list[str]:
    nightly = day_of(old) or day_of(new)
    if source.index_url:
        return [source.index_url]
    if variant or (nightly and canonicalize_name(source.package) == "torch"):
        return [f"{PYTORCH_WHEELS}/{'nightly/' if nightly else ''}{variant or 'cpu'}"]
    return configured_indexes()


def _on_indexes(source: Source, urls: list[str], variant: str | None, network: Network) -> Range:
    pages = {url: indexes.read_index(network, network.admit(url), source.package) for url in urls}
    if source.index_url and pages[source.index_url] is None:  # the root of a mirror, above the variants
        below = f"{source.index_url.rstrip('/')}/{variant or 'cpu'}"
        pages[below] = indexes.read_index(network, network.admit(below), source.package)
    offering = [url for url, files in pages.items() if files is not None]
    shown = " and ".join(redacted(network.admit(url)) for url in offering or urls)
    if not offering:
        raise UsageError(f"There is no page for {source.package} at {shown}. Check --package and the index's URL.")
    root = offering[0].rstrip("/").removesuffix(f"/{canonicalize_name(source.package)}")
    return Range([file for url in offering for file in pages[url] or []], shown, root)


def _interpreters(source: Source) -> list[Build]:
    """By version if no two share one, and otherwise in the order given. One without the package keeps its place."""
    builds = [_interpreter(python, source.package) for python in dict.fromkeys(source.pythons)]
    if len(builds) < 2:
        raise UsageError("Give --python at least twice: one interpreter for each build.")
    uses = Counter(build.version for build in builds)
    known = [build for build in builds if build.version]
    if all(uses[build.version] == 1 for build in known):
        ordered = iter(in_order(known, None, None, releases_only=False))
        builds = [next(ordered) if build.version else build for build in builds]
    return [
        replace(build, name=f"{build.name} ({build.python})") if build.version and uses[build.version] > 1 else build
        for build in builds
    ]


def _interpreter(python: str, package: str) -> Build:
    inside = [os.path.join(python, folder) for folder in ("bin", "Scripts")] if os.path.isdir(python) else []
    found = shutil.which("python", path=os.pathsep.join(inside)) if inside else shutil.which(python)
    if not found:
        raise UsageError(f"--python {python} is not a program. Give the path of an interpreter.")
    path = os.path.abspath(found)  # not resolved: a virtual environment's interpreter is a link
    facts = survey(path, package)
    with suppress(InvalidVersion):
        version = Version(facts.version or "")
        return Build(str(version), version, python=path, stamp=facts.stamp)
    return Build(path, None, python=path)
