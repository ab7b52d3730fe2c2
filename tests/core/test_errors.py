"""A result's message names the cause."""

import subprocess

import pytest

from conformance.harness.core.errors import describe


def failed_command(output, stderr=None):
    error = RuntimeError("C++ compile error")
    error.__cause__ = subprocess.CalledProcessError(1, ["/usr/bin/g++", *["-DLONG"] * 100], output, stderr)
    return error


@pytest.mark.parametrize("stream", ["output", "stderr"])
@pytest.mark.parametrize("encode", [str, str.encode])
def test_a_failed_compiler_is_told_by_its_errors_not_its_command_line(stream, encode):
    text = (
        "a.h:1:1: warning: unused\n" * 9 + f"/{'cache/' * 60}a.cpp:7:10: error: conflicting declaration\n  7 | auto b\n"
    )
    message = describe(failed_command(**{"output": None, stream: encode(text)}))
    assert message == "CalledProcessError: g++ exited with status 1.\nerror: conflicting declaration"


def test_a_command_that_names_no_error_is_told_by_its_last_lines():
    assert describe(failed_command("step\n" * 9 + "No space left on device\n")).endswith("No space left on device")
    assert describe(failed_command(None)) == "CalledProcessError: g++ exited with status 1."
