import pytest

from conformance import torchscript_target

ADAPTER = """
import torch

from conformance import torchscript_target


def load(path, example_inputs, fault=0):
    module = torch.jit.load(path)
    assert all(type(each).__name__ == "ndarray" for each in example_inputs)
    return lambda x, *rest: module(torch.from_numpy(x) + fault, *map(torch.from_numpy, rest))


traced = torchscript_target("traced", load, runs_on_torch=True)
scripted = torchscript_target("scripted", load, "script", runs_on_torch=True)
undeclared = torchscript_target("undeclared", load)
"""
LSTM = "rnn/values/lstm-bi-l2-f32"


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    (file := tmp_path_factory.mktemp("torchscript") / "acme.py").write_text(ADAPTER)
    return file


@pytest.mark.parametrize("name", ["traced", "scripted"])
def test_a_right_converter_passes_and_a_wrong_one_does_not(verdict, acme, name):
    assert [verdict(LSTM, f"{acme}:{name}", option=[f"fault={n}"]).verdict for n in (0, 1)] == ["pass", "wrong"]


def test_leaving_the_file_to_pytorch_is_a_fallback(verdict, acme):
    assert verdict(LSTM, f"{acme}:undeclared").verdict == "fallback"


def test_a_fault_of_tracing_is_blocked(verdict, acme):
    assert verdict("rnn/packed/tolist-gru", f"{acme}:traced").verdict == "blocked"


def test_its_failure_has_a_repro(command, acme):
    done = command(
        "repro", "--no-shrink", "--target", f"{acme}:traced", "--option", "fault=1", "--case", LSTM, "--out", "bug"
    )
    assert done.status == 0, done.output


def test_the_method_is_checked():
    with pytest.raises(ValueError, match="method must be 'trace' or 'script', not 'export'"):
        torchscript_target("acme", print, "export")
