"""`bisect` on an index that is busy, out, or behind a login."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from conformance.harness.bisect import network
from tests.bisect.builds import ENDS, boundary, nightly, version
from tests.support.nightlies import HANG_UP, Index, Reply, save, wheel

LOGIN = b'<!DOCTYPE html><form><input type="password"></form><a href="/help">Help</a>'
TO_PORTAL = Reply(302, {"Location": "/whl/nightly/cpu/portal"})
HELPER = wheel("helper", "1.0")
INNER = nightly(5, source="import helper\nWORKS = True", requires=["helper"])
THREE = dict([nightly(1), INNER, nightly(16), HELPER, ("portal", b"<html><div id=app></div></html>")])
PLACES = {"build": INNER[0], "page": "torch/", "dependency": HELPER[0], "dependency's page": "helper/"}
OUTAGES = {
    "429": (429, "HTTP 429"),
    "503": (503, "HTTP 503"),
    "401": (401, "HTTP 401"),
    "hang-up": (HANG_UP, "the connection failed"),
    "long wait": (Reply(429, {"Retry-After": "3600"}), "3600 s"),
    "login": (LOGIN, "login page"),
    "redirect": (TO_PORTAL, "login page"),
}


@pytest.fixture
def waits(monkeypatch):
    asked = []
    monkeypatch.setattr(network, "sleep", asked.append)
    return asked


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_stops_the_search(bisect, tmp_path, waits, place, outage):
    reply, words = OUTAGES[outage]
    with Index(THREE | {PLACES[place]: reply}) as index:
        status, output = bisect("--index-url", index.url, *ENDS)
    assert status == 2 and words in output and "resumes" in output and "skipped:" not in output, output
    assert not any(waits) and not (tmp_path / "rnn-results" / "bisect.json").exists()


def test_the_search_resumes_after_an_outage(bisect, answer):
    with Index(THREE | {INNER[0]: 502}) as index:
        assert bisect("--index-url", index.url, *ENDS)[0] == 2
        index.files = THREE
        status, output = bisect("--index-url", index.url, *ENDS)
    assert (status, output.count("(cached)"), boundary(answer())) == (0, 2, (version(5), version(16), []))


@pytest.mark.parametrize("place", PLACES)
def test_a_busy_index_is_waited_for(bisect, answer, waits, place):
    busy = Reply(429, {"Retry-After": "42"})
    with Index(THREE | {PLACES[place]: [busy, busy, THREE.get(PLACES[place])]}) as index:
        status, output = bisect("--index-url", index.url, *ENDS)
    assert (status, set(waits), boundary(answer())) == (0, {42}, (version(5), version(16), [])), output
    assert "waiting 42 s" in output


@pytest.mark.parametrize(("header", "least", "most"), [(200, 100, 200), (-200, 0, 0), ("soon", 0, 0), ("-5", 0, 0)])
def test_retry_after_as_a_date_or_as_nonsense(bisect, waits, header, least, most):
    if isinstance(header, int):
        header = format_datetime(datetime.now(UTC) + timedelta(seconds=header), usegmt=True)
    with Index(THREE | {"torch/": [Reply(503, {"Retry-After": header}), None]}) as index:
        assert bisect("--index-url", index.url, *ENDS, "--dry-run")[0] == 0
    assert len(waits) == 1 and least <= waits[0] <= most


@pytest.mark.parametrize(
    "files", [{INNER[0]: 404}, {HELPER[0]: 403}, {"helper/": 403}, {"helper/": b"<h1>Links for helper</h1><form>"}]
)
def test_one_file_that_is_not_to_be_had_leaves_its_build_untested(bisect, answer, files):
    with Index(THREE | files) as index:
        status, output = bisect("--index-url", index.url, *ENDS)
    assert status == 0 and answer()["untested"] == [version(5)], output


def test_a_configured_index_that_is_out_matters_only_if_no_other_has_the_dependency(bisect, monkeypatch, tmp_path):
    folder = save(tmp_path / "w", nightly(1), INNER, nightly(16))
    with Index({"helper/": 503}) as out, Index([HELPER]) as extra:
        monkeypatch.setenv("PIP_INDEX_URL", out.url)
        status, output = bisect("--wheel-dir", folder)
        assert status == 2 and "HTTP 503" in output
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.url)
        status, output = bisect("--wheel-dir", folder)
    assert status == 0 and "untested" not in output
