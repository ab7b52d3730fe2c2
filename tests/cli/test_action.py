"""The composite action's own script, as a runner would call it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from tests.conftest import ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
ADAPTER = "from conformance import kernel_target\ntarget = kernel_target('acme', print, dtypes=[])\n"


def run_action(folder, **inputs):
    step = ACTION["runs"]["steps"][-1]
    values = {name: inputs.get(name, given.get("default")) for name, given in ACTION["inputs"].items()}
    variables = {name: values[re.search(r"inputs\.(\w+)", text)[1]] for name, text in step["env"].items()}
    variables |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    variables |= {"GITHUB_STEP_SUMMARY": str(folder / "summary.md")}
    return subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=folder, env=os.environ | variables)


def test_a_red_job_has_its_pages_and_its_report_makes_it_green(tmp_path, in_process):
    (tmp_path / "my acme; $(touch x).py").write_text(ADAPTER)
    target, out = "my acme; $(touch x).py:target", tmp_path / "rnn-results"
    assert run_action(tmp_path, target=target, level="smoke").returncode == 1
    assert (out / "index.html").exists() and (out / "badges" / "acme.svg").exists()
    assert "| acme | 0% |" in (tmp_path / "summary.md").read_text() and not (tmp_path / "x").exists()
    assert in_process("baseline", out / "report.json", "--out", "known.toml")[0] == 0
    assert run_action(tmp_path, target=target, baseline="known.toml").returncode == 0
    assert json.loads((out / "report.json").read_text())["level"] == "smoke"


def test_no_input_is_pasted_into_a_script():
    assert not [step["name"] for step in ACTION["runs"]["steps"] if "${{" in step["run"]]
