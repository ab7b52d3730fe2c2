"""Real builds of torch from conda-forge. Too slow for CI, so only `tox -e old-torch` names this file."""

import json
import subprocess

import pytest

RELEASES = ["2.6.0", "2.7.1", "2.8.0", "2.9.1", "2.10.0", "2.12.1", "2.13.0"]  # conda-forge has no 2.11


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conda")
    for release in RELEASES:
        packages = ["python=3.11", f"pytorch={release}=cpu*"]
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", folder / release, "-c", "conda-forge", *packages], check=True
        )
    return [f"--python={folder / release}" for release in RELEASES]


def test_the_shape_of_decomposed_lstm_states_was_fixed_in_2_13(in_process, pythons, tmp_path):
    question = ["--target", "export-core", "--case", "rnn/values/lstm-uni-l1-f32"]
    status, output = in_process("bisect", *pythons, *question, "--old", "2.6", "--new", "2.13", "--cache-dir", tmp_path)
    assert status == 0, output
    answer = json.loads((tmp_path / "rnn-results" / "bisect.json").read_text())
    assert (answer["last_old"], answer["first_new"], answer["untested"]) == ("2.12.1", "2.13.0", [])
