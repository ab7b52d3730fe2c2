"""A build, and the builds between two ends that are given as dates or versions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from packaging.version import InvalidVersion, Version

from conformance.harness.core.errors import UsageError, suggestion

End = date | Version
_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?|\d{8}")
_DAYS_AHEAD = 3  # today's nightly may not be out yet


@dataclass(frozen=True)
class Build:
    name: str  # its version, with the interpreter's path where the version alone is not enough
    version: Version | None  # None for an interpreter that lacks the package
    url: str | None = None  # of a wheel
    python: str | None = None  # or an interpreter that has it
    sha256: str | None = None
    stamp: str = ""  # changes when a local build is replaced
    yanked: str | None = None  # in words, if the index has withdrawn it

    @property
    def day(self) -> date | None:
        return day_of(self.version) if self.version else None


def day_of(end: End) -> date | None:
    """A date itself, or the one in a version such as 2.14.0.dev20260105."""
    if isinstance(end, date):
        return end
    try:
        return date.fromisoformat(str(end.dev)[:8]) if len(str(end.dev)) >= 8 else None
    except ValueError:
        return None


def parse_end(text: str, flag: str) -> End:
    text = text.strip()
    try:
        if not _DATE.fullmatch(text):
            return Version(text)
        return date.fromisoformat(text) if text.isdecimal() else date(*map(int, re.split("[-/]", text)))
    except (InvalidVersion, ValueError) as error:
        raise UsageError(f"{flag} '{text}' is neither a date like 2026-01-31 nor a version like 2.13.0.") from error


def refuse_reversed(old: End | None, new: End | None) -> None:
    if old is None or new is None:
        return
    first, last = day_of(old), day_of(new)
    if first > last if first and last else isinstance(old, Version) and isinstance(new, Version) and old > new:
        raise UsageError(f"--old {old} is later than --new {new}. Swap them: --old is the earlier one, even for a fix.")


def in_order(builds: Sequence[Build], old: End | None, new: End | None, releases_only: bool) -> list[Build]:
    """Nightlies go by date, since their base version changes, and has gone down as well as up."""
    ends = [end for end in (old, new) if end is not None]
    dated = [build for build in builds if build.day]
    if dated and (len(dated) == len(builds) or (len(ends) == 2 and all(map(day_of, ends)))):
        return sorted(dated, key=lambda build: (build.day, build.version))
    if releases_only and all(isinstance(end, Version) and not end.is_prerelease for end in ends):
        builds = [build for build in builds if build.version and not build.version.is_prerelease] or builds
    return sorted(builds, key=lambda build: build.version or Version("0"))


def between(builds: Sequence[Build], old: End | None, new: End | None, source: str) -> list[Build]:
    """The builds from one end to the other. An end that is not given is the first or the last build."""
    first = 0 if old is None else _positions(builds, old, "--old", source)[0]
    last = len(builds) - 1 if new is None else _positions(builds, new, "--new", source)[-1]
    if first > last:
        raise UsageError(f"--old, {builds[first].name}, comes after --new, {builds[last].name}. Swap them.")
    if first == last:
        raise UsageError(f"--old and --new are the same build, {builds[first].name}. Give two different builds.")
    return list(builds[first : last + 1])


def _positions(builds: Sequence[Build], end: End, flag: str, source: str) -> list[int]:
    if isinstance(end, date):
        return _on_day(builds, end, flag, source)
    for spell in (str, lambda version: version.public, lambda version: version.base_version):
        if found := [i for i, build in enumerate(builds) if build.version and Version(spell(build.version)) == end]:
            return found
    if day := day_of(end):
        _on_day(builds, day, flag, source)  # says so if it has left the index
    names = [build.name for build in builds]
    raise UsageError(
        f"{flag} {end} is not among the builds for this Python in {source}.{suggestion(str(end), names)} "
        f"Choose one from {names[0]} to {names[-1]}."
    )


def _on_day(builds: Sequence[Build], day: date, flag: str, source: str) -> list[int]:
    """On a day with no build, or a yanked one, the range grows to the next, so that it still holds the change."""
    days = sorted({build.day for build in builds if build.day and not build.yanked})
    if not days:
        raise UsageError(f"No build in {source} has a date in its version. Give {flag} as a version.")
    if day < days[0]:
        raise UsageError(
            f"{flag} {day} is older than the oldest nightly that {source} keeps, of {days[0]}. Use that date or a "
            "later one, bisect releases by version, or give older wheels with --wheel-dir or --index-url."
        )
    if day > days[-1] + timedelta(_DAYS_AHEAD):
        raise UsageError(f"{flag} {day} is later than the newest nightly in {source}. Use {days[-1]} or earlier.")
    if flag == "--old":
        chosen = max(other for other in days if other <= day)
    else:
        chosen = min((other for other in days if other >= day), default=days[-1])
    return [position for position, build in enumerate(builds) if build.day == chosen and not build.yanked]


def missing_days(builds: Sequence[Build]) -> list[date]:
    """The days between the first and the last of these nightlies that have no build."""
    first, last, present = builds[0].day, builds[-1].day, {build.day for build in builds}
    if not first or not last:
        return []
    return [day for offset in range((last - first).days) if (day := first + timedelta(offset)) not in present]
