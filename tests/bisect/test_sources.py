"""Which builds lie between two ends."""

import os
import re
import sys
from contextlib import suppress

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from packaging.tags import sys_tags
from pypi_simple import PYPI_SIMPLE_ENDPOINT, ProjectPage

from conformance.harness.bisect import indexes
from conformance.harness.bisect.cache import Cache, parse_size
from conformance.harness.bisect.configuration import configured_indexes
from conformance.harness.bisect.network import Network, redacted
from conformance.harness.bisect.sources import Source, find_range
from conformance.harness.core.errors import UsageError
from tests.support.nightlies import save

TAG = next(iter(sys_tags()))
PAGE = "https://index.example/whl/nightly/cpu/torch/"
NIGHTLIES = ["2.14.0.dev20260102+cpu", "2.14.0.dev20260103+cpu", "2.15.0.dev20260106+cpu", "2.14.0.dev20260107+cpu"]


def names(tmp_path, versions, old, new, **options):
    folder = save(tmp_path / "wheels", *((f"torch-{version}-{TAG}.whl", b"") for version in versions))
    return [build.name for build in find_range(Source(wheel_dir=folder, **options), old, new, Network()).builds]


def on_page(*links):
    return indexes.installable(
        indexes.builds_of(ProjectPage.from_html("torch", "".join(links), PAGE), True), "torch", None
    )


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("2026-01-02", "2026-01-07", NIGHTLIES),
        ("20260104", "2026/1/5", NIGHTLIES[1:3]),
        ("2.14.0.dev20260103", "2026-01-09", NIGHTLIES[1:]),
        ("2.15.0.DEV20260106+CPU", "2.14.0.dev20260107", NIGHTLIES[2:]),
        (None, None, NIGHTLIES),
    ],
)
def test_nightlies_go_by_date_and_a_missing_end_widens_the_range(tmp_path, old, new, expected):
    assert names(tmp_path, NIGHTLIES, old, new) == expected


def test_releases_go_by_version(tmp_path):
    assert names(tmp_path, ["2.10.0", "2.9.1", "2.8.0", "2.11.0"], "2.9.1", "v2.11") == ["2.9.1", "2.10.0", "2.11.0"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("2026-01-07", "2026-01-02", "Swap them"),
        ("2025-11-01", "2026-01-07", "older than the oldest nightly.*2026-01-02"),
        ("2.14.0.dev20251101", "2026-01-07", "older than the oldest nightly"),
        ("2026-01-02", "2026-03-01", "later than the newest"),
        ("2026-01-02", "2.99", "not among the builds"),
        ("2026-01-02", "2026-01-02", "same build"),
        ("2026-02-30", "2026-03-01", "neither a date"),
        ("yesterday", "2026-01-07", "neither a date"),
    ],
)
def test_bad_ends_say_what_to_do(tmp_path, old, new, words):
    with pytest.raises(UsageError, match=words):
        names(tmp_path, NIGHTLIES, old, new)


def test_variants_are_never_mixed(tmp_path):
    versions = ["2.9.0+cpu", "2.9.0+cu132", "2.10.0+cu132", "2.11.0+cpu", "2.11.0+cu132"]
    assert names(tmp_path, versions, None, None) == ["2.9.0+cpu", "2.11.0+cpu"]
    assert names(tmp_path, versions, None, None, variant="CU132") == versions[1:3] + versions[4:]
    with pytest.raises(UsageError, match="Choose --variant cpu or cu132"):
        names(tmp_path, versions, None, None, variant="xpu")


def test_links_are_resolved_and_filtered():
    builds = on_page(
        f'<a href="/files/torch-1.0%2Bcpu-{TAG}.whl">x</a>',
        f'<a href="https://other.example/torch-2.0-{TAG}.whl#sha256=ab">x</a>',
        f'<a href="torch-2.0-1-{TAG}.whl" data-yanked="">x</a>',
        '<a href="torch-2.0-py3-none-any.whl">a worse match</a>',
        '<a href="torch-3.0-cp27-cp27m-win32.whl">x</a><a href="torch-4.0.tar.gz">x</a>',
        f'<a href="torch-5.0-{TAG}.whl" data-yanked="">x</a>',
        f'<a href="torch-6.0-{TAG}.whl" data-requires-python="&lt;3">x</a>',
        f'<a href="file:///torch-7.0-{TAG}.whl">x</a><a href="torchvision-8.0-{TAG}.whl">x</a>',
    )
    assert [build.name for build in builds if build.yanked] == ["5.0"]
    assert {build.name: (build.url, build.sha256) for build in builds if not build.yanked} == {
        "1.0+cpu": (f"https://index.example/files/torch-1.0%2Bcpu-{TAG}.whl", None),
        "2.0": (f"https://other.example/torch-2.0-{TAG}.whl", "ab"),
    }


@seed(0)
@settings(database=None, deadline=None)
@given(
    st.lists(st.text() | st.sampled_from(['<a href="', '">', "</a>", "torch-1.0", f"-{TAG}.whl", "%2F", "../", "+cpu"]))
)
def test_any_page_gives_only_wheels_whose_names_stay_in_their_folder(pieces):
    builds = []
    with suppress(ValueError):  # which `read_index` reports as a bad page
        builds = on_page(*pieces)
    assert all(build.version and "/" not in indexes.file_name(build.url) for build in builds)


def test_the_default_source_of_dated_ends_is_the_nightly_index(monkeypatch):
    asked = []
    monkeypatch.setattr(
        indexes, "read_index", lambda network, url, package: asked.append(indexes.page_url(url, package))
    )
    for variant in (None, "cu132"):
        with pytest.raises(UsageError, match="no page for torch"):
            find_range(Source(variant=variant), "2026-01-02", "2026-01-07", Network())
    assert asked == [f"https://download.pytorch.org/whl/nightly/{variant}/torch/" for variant in ("cpu", "cu132")]


def test_the_configured_index_is_pips(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    text = "\ufeff[global]\r\nINDEX_URL = https://a.example\r\n\r\nextra-index-url =\r\n  https://b.example\r\n"
    (tmp_path / "pip.conf").write_bytes(text.encode())
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert configured_indexes()[:2] == ["https://a.example", "https://b.example"]
    monkeypatch.setenv("PIP_INDEX_URL", "https://c.example")
    assert configured_indexes()[0] == "https://c.example"


@pytest.mark.parametrize("url", ["https://me:secret@h/x", "https://me:se/c@ret@h/x", "https://h/x?token=secret"])
def test_redaction(url):
    assert redacted(f"at {url} now") == "at https://h/x now"


def test_a_url_whose_password_cannot_be_told_apart_is_not_shown():
    with pytest.raises(UsageError, match="percent-encoded") as error:
        Network().admit("https://me:top/secret@h/x")
    assert "secret" not in str(error.value)


def test_a_missing_interpreter_is_named():
    with pytest.raises(UsageError, match="no-such-python is not a program"):
        find_range(Source(package="pytest", pythons=["no-such-python", sys.executable]), None, None, Network())


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    cache = Cache(tmp_path, "2.5kB")
    for age, name in enumerate("abc"):
        (cache.entry(name) / "file").write_bytes(bytes(1000))
        os.utime(cache.downloads / name, (age, age))
    cache.entry("a")
    cache.trim()
    assert sorted(entry.name for entry in cache.downloads.iterdir()) == ["a", "c"]


def test_sizes():
    sizes = {"10": 10**10, " 10 gb": 10**10, "2.5g": 25 * 10**8, "0": 0, "7B": 7, "1KiB": 1000, "3Mi": 3e6, "1T": 1e12}
    assert {text: parse_size(text) for text in sizes} == sizes


@pytest.mark.parametrize("text", ["", "-1", "1,5GB", "10GB or so", "1e3", "ten", "9" * 400])
def test_bad_sizes(text):
    with pytest.raises(UsageError, match="not a size"):
        parse_size(text)


@pytest.mark.parametrize(
    ("system", "variable", "folder"),
    [
        ("darwin", "HOME", ".config/uv"),
        ("darwin", "XDG_CONFIG_HOME", "uv"),
        ("linux", "XDG_CONFIG_DIRS", "uv"),
        ("win32", "APPDATA", "uv"),
        ("win32", "PROGRAMDATA", "uv"),
    ],
)
def test_the_configured_index_is_uvs(monkeypatch, tmp_path, system, variable, folder):
    save(tmp_path / folder, ("uv.toml", b'[[index]]\nurl = "https://a.example"\ndefault = true\n'))
    variables = {"PIP_CONFIG_FILE": os.devnull, "HOME": str(tmp_path / "nobody"), variable: str(tmp_path)}
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", variables)
        patch.setattr(sys, "platform", system)
        assert configured_indexes() == ["https://a.example"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"user": '[pip]\nindex-url = "A"\nextra-index-url = ["B"]'}, "AB"),
        ({"user": 'index-url = "A"\nextra-index-url = ["B", "C"]'}, "ABC"),
        ({"user": 'index-url = "D"\nextra-index-url = ["C"]\n[pip]\nindex-url = "A"\nextra-index-url = ["B"]'}, "ABC"),
        ({"user": 'index-url = "D"', "system": '[pip]\nindex-url = "A"'}, "A"),
        ({"user": '[pip]\nindex-url = "D"\n[[index]]\nurl = "A"\ndefault = true'}, "A"),
        ({"user": '[pip]\nindex-url = "D"', "project": '[pip]\nindex-url = "A"'}, "A"),
        ({"user": 'index-url = "D"', "pyproject": '[tool.uv.pip]\nindex-url = "A"'}, "A"),
        ({"user": 'index-url = "A"', "pyproject": "[tool.ruff]"}, "A"),
    ],
)
def test_every_way_in_which_uvs_files_name_an_index(monkeypatch, tmp_path, files, expected):
    paths = {
        "user": "user/uv/uv.toml",
        "system": "system/uv/uv.toml",
        "project": "uv.toml",
        "pyproject": "pyproject.toml",
    }
    for level, text in files.items():
        (tmp_path / paths[level]).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / paths[level]).write_text(re.sub(r'"([A-D])"', r'"https://\1.example"', text))
    monkeypatch.chdir(tmp_path / "user")
    folders = {"XDG_CONFIG_HOME": str(tmp_path / "user"), "XDG_CONFIG_DIRS": str(tmp_path / "system")}
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", {"PIP_CONFIG_FILE": os.devnull, **folders})
        patch.setattr(sys, "platform", "linux")
        assert configured_indexes() == [f"https://{letter}.example" for letter in expected]
        os.environ["UV_NO_CONFIG"] = "1"
        assert configured_indexes() == [PYPI_SIMPLE_ENDPOINT]
