"""Code that changes under one version changes its digest."""

import os

import pytest

from conformance.harness.runner.planning.digests import code_digests
from conformance.harness.runner.planning.installed import file_hash


def install(site, name, files):
    """As pip does, with the record last."""
    for path, text in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)
    (site / f"{name}-1.0.dist-info").mkdir(exist_ok=True)
    rows = [f"{path},{file_hash(site / path)},{len(text)}\n" for path, text in files.items()]
    (site / f"{name}-1.0.dist-info" / "RECORD").write_text("".join(rows))


def project(folder, monkeypatch):
    install(site := folder / "site-packages", "acmert", {"acmert/__init__.py": "x = 1", "acmert/kernels.so": "1"})
    install(site, "acmecore", {"acmecore.py": "y = 1"})
    (folder / "libacme.so").write_text("1")
    (folder / "acme.py").write_text("def load(path):\n    import acmert\n    ctypes.CDLL('libacme.so')\n")
    monkeypatch.syspath_prepend(site)
    return folder / "acme.py"


def overwrite(file, text):
    file.write_text(text)
    os.utime(file, (later := file.stat().st_mtime + 5, later))


@pytest.mark.parametrize(
    ("change", "part", "name"),
    [
        (
            lambda at: overwrite(at / "site-packages/acmert/__init__.py", "x = 2"),
            "source",
            "the installed package acmert",
        ),
        (
            lambda at: overwrite(at / "site-packages/acmert/kernels.so", "2"),
            "built",
            "the build of the installed package acmert",
        ),
        (
            lambda at: install(at / "site-packages", "acmecore", {"acmecore.py": "y = 2"}),
            "local",
            "the installed package acmecore",
        ),
        (lambda at: overwrite(at / "libacme.so", "2"), "built", "libacme.so"),
        (lambda at: overwrite(at / "acme.py", (at / "acme.py").read_text() + "\n"), "source", "acme.py"),
    ],
)
def test_a_rebuilt_library_or_an_edited_adapter_is_noticed(tmp_path, monkeypatch, change, part, name):
    adapter = project(tmp_path, monkeypatch)
    before = code_digests(adapter)
    change(tmp_path)
    assert getattr(code_digests(adapter), part)[name] != getattr(before, part)[name]


def test_the_same_code_in_another_place_or_of_another_date_is_the_same(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        first = code_digests(project(tmp_path / "one", patch))
    adapter = project(tmp_path / "two", monkeypatch)
    overwrite(tmp_path / "two/site-packages/acmert/__init__.py", "x = 1")
    second = code_digests(adapter)
    assert (second.source, second.built) == (first.source, first.built)
