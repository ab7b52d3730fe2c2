"""Real delegates. Run by `tox -e executorch`, since they need that package."""

import pytest
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.backend.partitioner import Partitioner, PartitionResult

from conformance import export_target
from conformance.evidence import Delegate


class TakesNothing(Partitioner):
    def partition(self, exported_program):
        return PartitionResult(exported_program, {})


def all_but_tanh():
    from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS, TanhConfig

    return [XnnpackPartitioner(configs=[config for config in ALL_PARTITIONER_CONFIGS if config is not TanhConfig])]


def target(name, partitioner):
    delegate = Delegate(partitioner)
    return export_target(name, delegate.lower, evidence=delegate.evidence)


nothing, partial = target("nothing", TakesNothing), target("partial", all_but_tanh)


@pytest.mark.parametrize(
    ("case", "reference", "verdict", "words"),
    [
        ("rnn/values/gru-uni-l1-f32", "executorch", "pass", ""),
        ("rnn/values/gru-uni-l1-f32", "executorch-xnnpack", "pass", ""),
        ("rnn/values/gru-uni-l1-f32", f"{__file__}:nothing", "fallback", "mul, sigmoid, sub, tanh, outside"),
        ("rnn/values/gru-uni-l1-f32", f"{__file__}:partial", "fallback", "the RNN's tanh, outside"),
    ],
)
def test_verdict(judge, case, reference, verdict, words):
    result = judge(case, reference)
    assert result.verdict == verdict and words in result.message, result.message
