"""A folder of its own for each search, cut off from the configured indexes."""

import json
import os

import pytest

from conformance.harness.bisect import network
from tests.bisect.builds import SCRIPT


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setattr(network, "FIRST_PAUSE", 0)
    monkeypatch.setenv("RNN_CONFORMANCE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "no-index").as_uri())
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_CONFIG_FILE", os.devnull)
    for name in ("PIP_EXTRA_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (tmp_path / "test.py").write_text(SCRIPT)


@pytest.fixture
def bisect(in_process):
    return lambda *arguments: in_process("bisect", "--script", "test.py", *arguments)


@pytest.fixture
def answer(tmp_path):
    return lambda: json.loads((tmp_path / "rnn-results" / "bisect.json").read_text())
