"""Sizes that are declared dynamic."""

import torch
from torch import Tensor

from conformance.kit import KINDS, Holder, Need, Oracle, cases, check_step, check_values, each_kind, with_grad

RERUNS = {"length": (2, 9, 1), "batch": (3, 17, 1)}


class ReadsShape(Holder):
    output_names = ("mean", "flat", "ramped")

    def forward(self, x: Tensor):
        output = self.rnn(x)[0]
        length, batch = output.shape[0], output.shape[1]
        ramp = torch.arange(length, device=x.device).to(output.dtype)
        return output.sum(0) / length, output.reshape(length * batch, -1), output * ramp[:, None, None]


def dims(config, axes):
    sequence = {"length": config.time_axis, "batch": 1 - config.time_axis}
    states = [{1: "batch"} if "batch" in axes else {} for _ in config.state_sizes if config.given_state]
    return [{sequence[name]: name for name in axes}, *states]


def reruns(case, axes):
    """Inputs that are smaller, larger, and of size 1."""
    return [case.inputs(**{name: RERUNS[name][turn] for name in axes}) for turn in range(3)]


@cases(
    each_kind(
        "length", main=KINDS, variants=["lstm", "gru"], native=["tanh"], smoke=["gru"], arguments={"axes": ["length"]}
    ),
    each_kind("batch", main=["gru"], length=2, arguments={"axes": ["batch"]}),
    each_kind(
        "both",
        main=["relu"],
        bidirectional=True,
        layers=2,
        batch_first=True,
        given_state=False,
        arguments={"axes": ["length", "batch"]},
    ),
    needs=Need.DYNAMIC,
)
def test_dynamic(case, target, axes):
    """A length or batch that was declared dynamic may be smaller, larger or 1 in a later call."""
    check_values(target, case.model(), case.inputs(), *reruns(case, axes), dynamic=dims(case.config, axes))


@cases(each_kind(main=["lstm"], given_state=False), needs=Need.DYNAMIC)
def test_shape_reader(case, target):
    """Operators after the RNN see its output's true length, not the example's."""
    model = ReadsShape(case.rnn()).eval()
    check_values(target, model, case.inputs(), *reruns(case, ["length"]), dynamic=dims(case.config, ["length"]))


@cases(each_kind(main=["gru"]), needs=Need.DYNAMIC | Need.GRADIENTS)
def test_gradients(case, target):
    """The backward pass follows a dynamic length too."""
    model = case.model().train()
    oracle = Oracle(model)
    built = target.build(model, with_grad(case.inputs()), dims(case.config, ["length"]))
    for length in RERUNS["length"]:
        check_step(case, built, oracle, lambda length=length: with_grad(case.inputs(length=length)))


@cases(each_kind(main=["gru", "lstm"], length=2), needs=Need.DYNAMIC)
def test_second_build(case, target):
    """A dynamic build stays dynamic after a static build of the same RNN type in the same process."""
    check_values(target, case.model(), case.inputs(), case.inputs())
    judged = reruns(case, ["length"])[1:]
    check_values(target, case.model(), case.inputs(length=3), *judged, dynamic=dims(case.config, ["length"]))
