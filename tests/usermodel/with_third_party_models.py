"""`try` on other people's models: tox -e models."""

import json

import pytest

from tests.conftest import adapter
from tests.support import third_party_models

NAMES = [
    name for name, value in vars(third_party_models).items() if getattr(value, "__module__", "").startswith("tests")
]
# The first is scripted. The second compares the batch with the one that it was made for, which fixes that size.
WITHOUT_A_FILE = ("silero", "ligru")


@pytest.mark.parametrize("name", NAMES)
def test_it_gives_its_files_and_no_shim_harms_it(in_process, tmp_path, capsys, name):
    status, output = in_process("try", adapter(name, "third_party_models"), "--save", "--out", ".")
    with capsys.disabled():
        print(output)
    trial = json.loads((tmp_path / "try.json").read_text())
    stock, shimmed = (
        json.loads((tmp_path / side / "report.json").read_text())["results"] for side in ("stock", "shimmed")
    )
    assert status in (0, 1) and trial["needs"]["eager"] == []
    pairs = zip(stock, shimmed, strict=True)
    assert not [new for old, new in pairs if old["verdict"] == "pass" != new["verdict"]]
    assert {"export", "onnx"} <= set(trial["unsaved" if name in WITHOUT_A_FILE else "artifacts"])
