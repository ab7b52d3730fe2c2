"""The wheels that an index page or a folder offers to this interpreter."""

import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import sys_tags
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from pypi_simple import ACCEPT_JSON_PREFERRED, DistributionPackage, ProjectPage, UnsupportedRepoVersionError

from conformance.harness.bisect.builds import Build
from conformance.harness.bisect.network import LoginPage, Network, Refused, local_path, redacted
from conformance.harness.core.errors import UsageError

_VARIANT = re.compile(r"cpu[\w.]*|cu\d+[\w.]*|rocm[\d.]+|xpu")
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tar.bz2", ".egg")
_OF_AN_INDEX = re.compile(rb"links for|pypi:repository-version", re.IGNORECASE)
_FOR_PEOPLE = re.compile(rb"<form|<input|<script|http-equiv=.?refresh|(log|sign)[ -]?(in|on)\b", re.IGNORECASE)


def file_name(url: str) -> str:
    return re.split(r"[/\\]", unquote(urlsplit(url).path))[-1]


def page_url(index: str, package: str) -> str:
    """The package's page, also when that is what the user gave as the index."""
    parts, name = urlsplit(index), canonicalize_name(package)
    return parts._replace(path=f"{parts.path.rstrip('/').removesuffix(f'/{name}')}/{name}/").geturl()


def read_index(network: Network, index: str, package: str, absent: tuple[int, ...] = (404,)) -> list[Build] | None:
    """A build for each file on the package's page, or None if there is no such page."""
    url = page_url(index, package)
    try:
        if folder := local_path(url):
            if not (folder / "index.html").is_file():
                return read_folder(folder) if folder.is_dir() else None
            page = ProjectPage.from_html(package, (folder / "index.html").read_bytes(), url)
        else:
            page = network.fetch(url, partial(_page, package), ACCEPT_JSON_PREFERRED)
    except Refused as error:
        if error.status in absent:
            return None
        raise UsageError(
            f"The index page {redacted(url)} was refused: {error}. Check the URL, the variant and your credentials."
        ) from None
    except (ValueError, OSError, UnsupportedRepoVersionError) as error:
        raise UsageError(f"{redacted(url)} is not the page of a package index. Check the URL.") from error
    return builds_of(page, remote=folder is None)


def _page(package: str, response: requests.Response) -> ProjectPage:
    """A login page reads as an index's page that has no files."""
    page = ProjectPage.from_response(response, package)
    has_files = any(file_name(file.url).endswith(_ARCHIVES) for file in page.packages)
    if has_files or page.repository_version or _OF_AN_INDEX.search(response.content):
        return page
    elsewhere = canonicalize_name(package) not in canonicalize_name(urlsplit(response.url).path)
    if elsewhere or _FOR_PEOPLE.search(response.content):
        raise LoginPage
    return page


def builds_of(page: ProjectPage, remote: bool) -> list[Build]:
    """Links are taken as they resolve, since files may lie on another host. A remote page cannot name a local file."""
    schemes = ("http:", "https:") if remote else ("http:", "https:", "file:")
    return [
        Build(file_name(file.url), None, file.url, sha256=file.digests.get("sha256"), yanked=_yanked(file))
        for file in page.packages
        if _suits_this_python(file) and file.url.lower().startswith(schemes)
    ]


def _yanked(file: DistributionPackage) -> str | None:
    return f"the index has yanked this build: {file.yanked_reason or 'no reason given'}" if file.is_yanked else None


def _suits_this_python(file: DistributionPackage) -> bool:
    with suppress(InvalidSpecifier):
        return SpecifierSet(file.requires_python or "").contains(platform.python_version(), prereleases=True)
    return True


def read_folder(folder: Path) -> list[Build]:
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.")
    files = [(file, file.stat()) for file in sorted(folder.resolve().rglob("*.whl")) if file.is_file()]
    return [Build(file.name, None, file.as_uri(), stamp=f"{stat.st_size} {stat.st_mtime_ns}") for file, stat in files]


def _ranked(files: Iterable[Build], package: str) -> list[tuple[int, Version, Build]]:
    """The package's wheels that this interpreter can install. A lower rank suits it better."""
    ranks = {tag: rank for rank, tag in reversed(list(enumerate(sys_tags())))}
    ranked: list[tuple[int, Version, Build]] = []
    for file in files:
        with suppress(ValueError):  # not a wheel's name, or none of its tags suits
            name, version, _, tags = parse_wheel_filename(file.name)
            if name == canonicalize_name(package):
                ranked.append((min(ranks[tag] for tag in tags if tag in ranks), version, file))
    return ranked


def newest(files: Iterable[Build], wanted: Requirement) -> Build | None:
    """The wheel that an installer would take for a requirement."""
    ranked = [item for item in _ranked(files, wanted.name) if not item[2].yanked]
    allowed = set(wanted.specifier.filter(version for _, version, _ in ranked))
    best = max((item for item in ranked if item[1] in allowed), key=lambda item: (item[1], -item[0]), default=None)
    return best[2] if best else None


def installable(files: Iterable[Build], package: str, variant: str | None) -> list[Build]:
    """For each version, the wheel that suits this interpreter best, named by that version."""
    ranked = _ranked(files, package)
    variants = {label for _, version, file in ranked if not file.yanked and (label := _variant(version))}
    wanted = variant or ("cpu" if len(variants) != 1 else min(variants))
    if variants and wanted not in variants:
        raise UsageError(f"There is no {wanted} build of {package}. Choose --variant {' or '.join(sorted(variants))}.")
    best: dict[Version, Build] = {}
    for _, version, file in sorted(ranked, key=lambda item: (bool(item[2].yanked), _variant(item[1]) is None, item[0])):
        if _variant(version) in (wanted, None):
            key = Version(version.public) if _variant(version) else version
            best.setdefault(key, replace(file, name=str(version), version=version))
    return list(best.values())


def is_variant(label: str) -> bool:
    """Whether a local version label names the hardware, rather than a commit, say."""
    return bool(_VARIANT.fullmatch(label))


def _variant(version: Version) -> str | None:
    return version.local if is_variant(version.local or "") else None
