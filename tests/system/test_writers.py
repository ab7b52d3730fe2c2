"""Where a written file goes, and what it keeps of the one before."""

import json
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from conformance.harness.core.errors import UsageError
from conformance.harness.report.report import Shard
from conformance.harness.system.files import ensure_writable, is_stream, sole_writer, turn_to_update, write_atomically
from tests.support.reports import report, result


@pytest.fixture
def merge(tmp_path):
    for index in (1, 2):
        report(result(index), shard=Shard(index=index, count=2, plan="p", total=2)).write(tmp_path / f"{index}.json")

    def run(out, **streams):
        words = [sys.executable, "-m", "conformance", "merge", "1.json", "2.json", "--out", out]
        return subprocess.run(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True, timeout=400, **streams)

    return run


def test_a_fifo_is_written_to(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        ensure_writable(fifo)
        write_atomically(fifo, "text")
        assert reader.read() == "text" and fifo.is_fifo() and is_stream(fifo)


def test_a_device_is_written_to():
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs):
        terminal = Path(os.ttyname(theirs))
        ensure_writable(terminal)
        write_atomically(terminal, "text")
        assert screen.read(4) == b"text" and terminal.is_char_device()


def test_what_is_a_stream(tmp_path):
    (tmp_path / "1").touch()
    (tmp_path / "link").symlink_to("/dev/stdout")
    assert all(is_stream(Path(name)) for name in (os.devnull, "/dev/stdout", "/dev/fd/2", tmp_path / "link"))
    assert not any(is_stream(tmp_path / name) for name in ("1", ".", "absent", "1/below"))


@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd"])
def test_a_descriptor_is_written_at_its_place(tmp_path, folder):
    with (tmp_path / "log").open("wb", buffering=0) as log:
        log.write(b"before ")
        write_atomically(Path(folder, str(log.fileno())), "text")
        log.write(b" after")
    assert (tmp_path / "log").read_text() == "before text after"


def test_a_descriptor_that_takes_no_writing_is_named(tmp_path):
    (tmp_path / "input").write_text("old")
    with (tmp_path / "input").open() as file, pytest.raises(UsageError, match="Cannot write /dev/fd/"):
        write_atomically(Path(f"/dev/fd/{file.fileno()}"), "text")
    assert (tmp_path / "input").read_text() == "old"


def test_merge_pipes_json_alone(merge):
    done = merge("/dev/stdout", stdout=subprocess.PIPE)
    assert done.returncode == 0 and len(json.loads(done.stdout)["results"]) == 2 and "2 verdicts" in done.stderr


@pytest.mark.parametrize(("mode", "kept"), [("w", ""), ("a", "earlier\n")])
def test_merge_follows_a_redirection(merge, tmp_path, mode, kept):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open(mode) as stream:
        assert merge("/dev/stdout", stdout=stream).returncode == 0
    assert log.read_text().startswith(kept) and len(json.loads(log.read_text().removeprefix(kept))["results"]) == 2


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755, 0o444], ids=oct)
def test_a_rewritten_file_keeps_its_mode_and_its_links(tmp_path, mode):
    (file := tmp_path / ("n" * 250)).write_text("old")
    file.chmod(mode)
    (link := tmp_path / "link").symlink_to(file.name)
    write_atomically(link, "new")
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode), link.is_symlink()) == ("new", mode, True)


def test_a_loop_of_links_is_named(tmp_path):
    (loop := tmp_path / "loop").symlink_to("loop")
    with pytest.raises(UsageError, match="symbolic links"):
        ensure_writable(loop)


def test_updaters_take_turns_and_leave_no_lock_file(tmp_path):
    (file := tmp_path / "count").write_text("0")

    def add_one(_):
        with turn_to_update(file):
            write_atomically(file, str(int(file.read_text()) + 1))

    with sole_writer(tmp_path), ThreadPoolExecutor(4) as threads:
        list(threads.map(add_one, range(100)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["100"]
