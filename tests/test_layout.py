"""The tests of the layers that need no torch import none."""

from tests.conftest import ROOT

WITHOUT_TORCH = ("core", "system", "report", "bisect")


def test_they_are_collected_where_torch_cannot_be_imported(python):
    script = "import sys, pytest; sys.modules['torch'] = None; sys.exit(pytest.main(sys.argv[1:]))"
    done = python("-c", script, "--collect-only", "-q", *(ROOT / "tests" / name for name in WITHOUT_TORCH))
    assert done.status == 0, done.output
